"""Plays items once more after pytest's own loop, when a gate needs further episodes of the whole suite.

Each item has been reported by then, so these passes report nothing. An item goes through the same hook as
before, and the runner plays only what the run asks for. Fixtures of session scope last through all passes.
"""

from collections.abc import Generator
from functools import partial
from itertools import zip_longest

import pytest

from pytest_vf.errors import describe
from pytest_vf.plugin import private
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.run.protocol import Note


class FurtherPasses:
    """The pytest plugin that asks the run for each further pass, and hands its items to the runner."""

    def __init__(self, session: pytest.Session, items: list[pytest.Item], link: WorkerConnection) -> None:
        """`items` are all that the plan has, also those that a resume does not play."""
        self._session = session
        self._items = {item.nodeid: item for item in items}
        self._link = link
        self._skipped: set[str] = set()
        self._last_reported: str | None = None
        session.config.pluginmanager.register(self)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._last_reported = report.nodeid
        if report.skipped and not hasattr(report, "vf_status"):
            self._skipped.add(report.nodeid)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        with private.keeping_session_fixtures(self._session):
            result = yield
            self._link.is_in_a_further_pass = True
            skipped = self._skipped & self._items.keys()
            while True:
                names = self._link.worker.ask_for_next_pass(skipped).result().names
                if names is None:
                    break
                self._link.show_notes()
                items = [self._items[name] for name in names]
                for item, nextitem in zip_longest(items, items[1:]):
                    self._play_again(item, nextitem)
        self._tear_down_the_session()
        return result

    def _play_again(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        private.prepare_for_another_setup(item)
        protocol = partial(self._session.config.hook.pytest_runtest_protocol, item=item, nextitem=nextitem)
        with self._link.labelling_reports_of(item):
            call = private.run_as_phase(protocol, "call")
        if call.excinfo:  # as when a module's fixture fails to end
            self._warn(f"Playing {item.nodeid} again raised {describe(call.excinfo.value)}")

    def _tear_down_the_session(self) -> None:
        """End the session's fixtures, and report a failure as pytest would have, with the last test."""
        last = next((item for item in self._session.items if item.nodeid == self._last_reported), None)
        item = last or next(iter(self._items.values()))
        with private.capturing(item, "teardown"):
            call = private.run_as_phase(partial(private.tear_down_for, self._session, None), "teardown")
        if call.excinfo and last:
            with self._link.labelling_reports_of(last):
                last.ihook.pytest_runtest_logreport(report=pytest.TestReport.from_item_and_call(last, call))
        elif call.excinfo:
            self._warn(f"A fixture's teardown raised {describe(call.excinfo.value)}")

    def _warn(self, text: str) -> None:
        self._link.worker.send(Note(text, warns=True))
