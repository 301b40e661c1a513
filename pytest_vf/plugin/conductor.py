"""Runs the run: starts what all workers share, grants slots, and decides when to stop."""

import threading

import pytest

from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.models.providers import split_name
from pytest_vf.plugin.plan import Plan
from pytest_vf.plugin.reporter import Reporter
from pytest_vf.plugin.slots import Need, Slots, default_sandboxes
from pytest_vf.plugin.switchboard import Message, Recipient
from pytest_vf.plugin.terminal import Terminal


class Conductor:
    """Lives in the controller, which without xdist is also the one worker."""

    def __init__(
        self, session: pytest.Session, plan: Plan, settings: Config, alone_with: Recipient | None = None
    ) -> None:
        self.plan = plan
        self.finished: set[str] = set()
        self.suspects: set[str] = set()
        """Episodes that may be what kills their worker."""
        self._session, self._settings, self._alone_with = session, settings, alone_with
        self._slots: Slots[Recipient] = Slots(settings.concurrency, settings.sandboxes or default_sandboxes())
        self._lock = threading.RLock()  # workers' messages arrive on execnet's threads
        self._windows: list[Recipient] = []
        self._local_models: dict[str, tuple[str, str]] = {}
        self._reporter = Reporter(session.config, plan, settings)
        self._terminal = Terminal(session.config, self._reporter)
        self._rerunning: set[str] = set()
        self._stopped = False
        session.config.pluginmanager.register(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        will_run = not session.testsfailed or session.config.option.continue_on_collection_errors
        if self._alone_with and will_run:
            self.welcome(self._alone_with)

    def welcome(self, window: Recipient) -> None:
        if not self._windows:
            try:
                self._begin()
            except (ConfigError, DataError) as error:
                raise pytest.UsageError(str(error)) from None
        self._windows.append(window)
        window(("stop", None) if self._stopped else ("begin", self._local_models))

    def _begin(self) -> None:
        self._reporter.check()
        self._terminal.begin()
        for model in dict.fromkeys(cell.model for cell in self.plan.cells):
            scheme, repo = split_name(model)
            if scheme == "local":
                from pytest_vf.models.local import LocalModel

                self._terminal.note(f"loading {model}")
                served = LocalModel(repo, self._settings.local)
                self._session.config.add_cleanup(served.close)
                self._local_models[model] = (served.url, served.key)
        self._reporter.begin()

    def receive(self, window: Recipient, message: Message) -> None:
        with self._lock:
            match message:
                case ("ask", nodeid) if nodeid not in self.finished:
                    need = Need.SANDBOX if self.plan.episodes[nodeid].holds_sandbox else Need.PLAIN
                    self._slots.ask(nodeid, window, Need.ALONE if nodeid in self.suspects else need)
                    self._grant()
                case ("note", text):
                    self._terminal.note(text)

    def evict(self, window: Recipient) -> tuple[list[str], list[str]]:
        """Take back a dead worker's episodes: those that it was running, and those that waited."""
        with self._lock:
            held = self._slots.evict(window)
            self._grant()
        running, waiting = ([nodeid for nodeid in ids if nodeid not in self.finished] for ids in held)
        return running, waiting

    def _grant(self) -> None:
        if not self._stopped:
            for nodeid, window in self._slots.grants():
                window(("grant", nodeid))

    def _stop(self, reason: str | None = None) -> None:
        with self._lock:
            if not self._stopped:
                self._stopped = True
                self._terminal.stop_reason = reason
                for window in self._windows:
                    window(("stop", None))

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Popped, or pytest's terminal reporter would keep every trace in memory.
        line = vars(report).pop("vf_record", None)
        if str(report.outcome) == "rerun":
            self._rerunning.add(report.nodeid)
        elif line and report.nodeid not in self.finished:
            self.finished.add(report.nodeid)
            try:
                episode = self._reporter.add(line)
            except OSError as error:
                self._stop(f"Cannot write to {self._reporter.place}: {error.strerror}.")
            else:
                self._terminal.add(report, episode)
                if getattr(report, "vf_fatal", False):
                    self._stop("Every episode would meet the error above.")
        if self._session.shouldfail or self._session.shouldstop:
            self._stop()

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if nodeid in self._rerunning:  # pytest-rerunfailures ends each attempt as a test of its own
            self._rerunning.remove(nodeid)
        elif nodeid in self.plan.episodes:
            with self._lock:
                self.finished.add(nodeid)
                self._slots.release(nodeid)
                self._grant()
                self._terminal.show_progress(len(self.finished), len(self.plan.episodes))

    def pytest_keyboard_interrupt(self) -> None:
        self._stop()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._windows:
            return
        self._stop()
        try:
            self._reporter.finish()
        except OSError as error:
            self._terminal.stop_reason = f"Cannot write to {self._reporter.place}: {error.strerror}."
        unfinished = len(self.finished) < len(self.plan.episodes)
        if session.exitstatus == pytest.ExitCode.OK and (unfinished or self._terminal.stop_reason):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
