"""Reports the gates of a run that has no episodes, which must not look as if they had passed."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from pytest_vf.plugin import options
from pytest_vf.plugin.names import CONTROLLER

if TYPE_CHECKING:
    from pytest_vf.records.summary import Summary
    from pytest_vf.run.plan import Plan


class NoEpisodes:
    def __init__(self) -> None:
        self.plan: Plan | None = None
        """Set if collection ended with no episode to play."""
        self._summary: Summary | None = None
        self._is_idle = False
        self._lines: list[str] = []

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        config = session.config
        codes = pytest.ExitCode
        is_green = session.exitstatus in (codes.OK, codes.NO_TESTS_COLLECTED)
        if self.plan and (is_green or session.exitstatus == codes.TESTS_FAILED):
            from pytest_vf.errors import ConfigError, DataError
            from pytest_vf.plugin.output import commands, results
            from pytest_vf.run.baseline_files import update_baselines
            from pytest_vf.run.gating import Gating
            from pytest_vf.run.writer import write_step_summary
            from pytest_vf.text import printable

            origin = commands.origin(config)
            try:
                gating = Gating(self.plan, origin)
                self._summary = gating.verdict([])
                if self.plan.accepting and not session.testsfailed:  # the last of its tests may be gone
                    self._lines = update_baselines({}, gating.baselines, gating.ledger, None, origin.folder)
            except (ConfigError, DataError) as error:
                self._lines = [printable(str(error))]
                session.exitstatus = codes.USAGE_ERROR
                is_green = False
        if self._summary:
            assert self.plan
            results.log_gates(config, self.plan, self._summary, failed=())
            if self._summary.gates:
                session.exitstatus = codes.TESTS_FAILED
                write_step_summary(self._summary)
        ran = config.option.collectonly or config.pluginmanager.hasplugin(CONTROLLER)
        self._is_idle = is_green and not ran and not self._lines and bool(options.gate_flags(config))
        if self._is_idle:
            session.exitstatus = codes.NO_TESTS_COLLECTED
        yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> Generator[None]:
        failed = terminalreporter.stats.get("failed", [])
        terminalreporter.stats["failed"] = [report for report in failed if not hasattr(report, "vf_gate")]
        try:
            yield
        finally:
            terminalreporter.stats["failed"] = failed
            if not failed:
                del terminalreporter.stats["failed"]
        if self._summary:
            from pytest_vf.report import verdicts

            for gate in self._summary.gates:
                terminalreporter.write_line(verdicts.headline(gate, self._summary), red=True, bold=True)
            for line in verdicts.not_judged(self._summary):
                terminalreporter.write_line(line)
        for line in self._lines:
            terminalreporter.write_line(line)
        if self._is_idle:
            flags = " and ".join(options.gate_flags(config))
            terminalreporter.write_line(f"No episode was selected, so {flags} judged nothing.", red=True)
