"""Drives a `Run` from pytest's hooks, and hands its verdict back to pytest."""

import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial

import pytest

from pytest_vf.config.secrets import redact
from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.plugin.hiding import hide_secrets
from pytest_vf.plugin.names import CONTROLLER
from pytest_vf.plugin.output import commands, results
from pytest_vf.plugin.output.terminal import Terminal
from pytest_vf.records.episode import Episode
from pytest_vf.run.plan import Plan
from pytest_vf.run.protocol import Recipient
from pytest_vf.run.run import Observer, Run
from pytest_vf.text import printable


class Controller(Observer):
    """Lives in the process that the user started, which without xdist also plays the episodes."""

    def __init__(
        self,
        session: pytest.Session,
        plan: Plan,
        settings: Config,
        defer: Callable[[Callable[[], None]], None] = lambda work: work(),
    ) -> None:
        """`defer` hands work from another thread to pytest's own, where that is listening."""
        self.plan = plan
        self.run = Run(settings, self)
        self.unreported: dict[str, str] = {}
        """The status of each episode that is stored, and that pytest has not reported yet."""
        self._defer = defer
        self._session = session
        self._thread = threading.get_ident()
        self._terminal = Terminal(session.config, self.run, plan)
        self._unsettled: set[str] = set()
        self._skipped: set[str] = set()
        self._errors = 0
        self._failed: set[str] = set()
        hide_secrets(session.config)
        session.config.add_cleanup(self.run.close)
        session.config.pluginmanager.register(self, CONTROLLER)

    def attach(self, worker: Recipient) -> None:
        """Connect a worker to the run, which begins with the first one."""
        try:
            if not self.run.plan:
                self.run.begin(self.plan, commands.origin(self._session.config))
        except (ConfigError, DataError) as error:
            raise pytest.UsageError(printable(redact(str(error)))) from None
        self.run.attach(worker)

    def note(self, text: str) -> None:
        text = redact(text)
        if threading.get_ident() == self._thread:
            self._terminal.note(text)
        else:
            self._defer(partial(self._terminal.note, text))

    def episode(self, name: str, episode: Episode) -> None:
        if self.unreported.get(name, "solved") == "solved":
            self.unreported[name] = episode.status
        self._terminal.add(name, episode)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        status = getattr(report, "vf_status", None)
        if str(report.outcome) == "rerun" or status == "unplayed":
            self._unsettled.add(report.nodeid)
        elif report.failed:
            self._errors += status == "error"
            if status in ("unsolved", "solved"):
                self._failed.add(report.nodeid)
        elif report.skipped and not status:
            self._skipped.add(report.nodeid)
        if self._session.shouldfail or self._session.shouldstop:
            self.run.stop()

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self._unsettled:  # pytest-rerunfailures ends each attempt as a test of its own
            self._unsettled.remove(nodeid)
        elif nodeid in self.plan.items:
            self.run.settle(nodeid, skipped=nodeid in self._skipped)
            self.unreported.pop(nodeid, None)
            self._terminal.show_progress(nodeid)

    def pytest_keyboard_interrupt(self) -> None:
        self.run.stop()

    @pytest.hookimpl(trylast=True)
    def pytest_internalerror(self, excrepr: object) -> None:
        if self.run.plan:
            with suppress(OSError):  # the terminal may be what broke
                self._terminal.say(self.run.writer.keep_traceback(redact(str(excrepr))))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        """Reach the verdict before other plugins read the gates' results and the exit code in this hook."""
        if self.run.plan:
            summary = self.run.finish()
            results.log_gates(session.config, self.plan, summary, self._failed)
            session.exitstatus = results.exit_code(session, self._errors, self.run.passed)
        yield
