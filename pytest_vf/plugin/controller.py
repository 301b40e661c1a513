"""Runs the run: starts what all workers share, takes in the episodes, and decides when to stop."""

from collections import Counter

import pytest

from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.gates.judge import judge
from pytest_vf.models.providers import split_name
from pytest_vf.plugin.output import results
from pytest_vf.plugin.output.terminal import Terminal
from pytest_vf.plugin.xdist.bridge import CONDUCTOR, Recipient
from pytest_vf.records.episode import Cell
from pytest_vf.run.gating import Gating
from pytest_vf.run.plan import Plan
from pytest_vf.run.scheduler import Scheduler
from pytest_vf.run.writer import RunWriter


class Conductor:
    """Lives in the controller, which without xdist is also the one worker."""

    _gating: Gating

    def __init__(
        self, session: pytest.Session, plan: Plan, settings: Config, alone_with: Recipient | None = None
    ) -> None:
        self.plan = plan
        self._session, self._settings, self._alone_with = session, settings, alone_with
        self._reporter = RunWriter(session.config, plan, settings)
        self._terminal = Terminal(session.config, self._reporter)
        self.scheduler = Scheduler(plan, settings, self._terminal.note)
        self._local_models: dict[str, tuple[str, str]] = {}
        self._rerunning: set[str] = set()
        self._errors: Counter[Cell] = Counter()
        self._begun = self._failed_strictly = False
        session.config.pluginmanager.register(self, CONDUCTOR)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        will_run = not session.testsfailed or session.config.option.continue_on_collection_errors
        if self._alone_with and will_run:
            self.welcome(self._alone_with)

    def welcome(self, window: Recipient) -> None:
        try:
            if not self._begun:
                self._begin()
        except (ConfigError, DataError) as error:
            raise pytest.UsageError(str(error)) from None
        self.scheduler.welcome(window, self._local_models)

    def _begin(self) -> None:
        self._gating = Gating(self._session.config, self.plan)
        self._reporter.check()
        self._terminal.begin(self._gating.notes)
        if not self._settings.validating and len(self.plan.done) < len(self.plan.items):
            self._start_local_models()
        for episode in self._reporter.begin():
            self._gating.add(episode)
        self._begun = True
        self._end_decided_cells()

    def _start_local_models(self) -> None:
        for model in dict.fromkeys(model for cell in self.plan.cells for model in cell.live_models):
            scheme, repo = split_name(model)
            if scheme == "local":
                from pytest_vf.models.local import LocalModel

                self._terminal.note(f"loading {model}")
                served = LocalModel(repo, self._settings.local)
                self._session.config.add_cleanup(served.close)
                self._local_models[model] = (served.url, served.key)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Popped, or pytest's terminal reporter would keep every trace in memory.
        lines = vars(report).pop("vf_records", None)
        if str(report.outcome) == "rerun":
            self._rerunning.add(report.nodeid)
        elif lines and report.nodeid not in self.scheduler.finished:
            self.scheduler.finished.add(report.nodeid)
            self._take_in(report, lines)
        elif report.skipped and report.nodeid in self.plan.items and not hasattr(report, "vf_status"):
            self._gating.add_skip(self.plan.cells[self.plan.items[report.nodeid].cell].cell)
        if self._session.shouldfail or self._session.shouldstop:
            self.scheduler.stop()

    def _take_in(self, report: pytest.TestReport, lines: list[str]) -> None:
        try:
            episodes = [self._reporter.add(line) for line in lines]
        except OSError as error:
            self.scheduler.stop(self._cannot_write(error))
            return
        self._errors[episodes[0].cell] += report.failed and episodes[0].error is not None
        self._failed_strictly |= report.failed and episodes[0].error is None
        for episode in episodes:
            self._terminal.add(report, episode)
            self._gating.add(episode)
        if getattr(report, "vf_fatal", False):
            self.scheduler.stop("Every episode would meet the error above.")
        self._end_decided_cells()

    def _end_decided_cells(self) -> None:
        for number, cell in enumerate(self.plan.cells):
            if self._gating.is_decided(cell.cell):
                self.scheduler.end_cell(number)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self._rerunning:  # pytest-rerunfailures ends each attempt as a test of its own
            self._rerunning.remove(nodeid)
        elif nodeid in self.plan.items:
            self.scheduler.release(nodeid)
            self._terminal.show_progress(nodeid)

    def pytest_keyboard_interrupt(self) -> None:
        self.scheduler.stop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._begun:
            return
        self.scheduler.stop()
        unfinished = self.scheduler.has_unfinished
        reason = self.scheduler.stop_reason if unfinished or any(self._errors.values()) else None
        cases = self._gating.cases(self._reporter.summaries())
        summary = self._reporter.conclude([case.cell for case in cases], judge(cases))
        try:
            self._reporter.write(summary)
        except OSError as error:
            reason = self._cannot_write(error)
        self._terminal.stop_reason = reason
        self._terminal.is_resumable = unfinished or any(case.cell.errors for case in cases)
        results.log_gates(session.config, self.plan, summary, self._failed_strictly)
        broken = bool(unfinished or reason or not summary.cells or any(gate.fails for gate in summary.gates))
        session.exitstatus = results.exit_code(
            session, cases, self._errors, broken or self._reporter.is_broken
        )

    def _cannot_write(self, error: OSError) -> str:
        return f"Cannot write to {error.filename or self._reporter.place}: {error.strerror}."
