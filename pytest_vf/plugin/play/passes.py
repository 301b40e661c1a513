"""Offers items once more after pytest's own loop, when a gate needs further episodes of the whole suite.

Each item has been reported by then, so these passes report nothing. An item goes through the same hook as
before, and its runner plays only what the run asks for. Fixtures of session scope last through all passes.
"""

from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from itertools import pairwise

import pytest

from pytest_vf.errors import describe
from pytest_vf.plugin import private
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.run.messages import Note

_LEAVE = (KeyboardInterrupt, pytest.exit.Exception)


class FurtherPasses:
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
            while (names := self._link.worker.ask_for_next_pass(skipped).result().names) is not None:
                self._link.show_notes()
                for item, nextitem in pairwise([*(self._items[name] for name in names), None]):
                    assert item
                    self._offer(item, nextitem)
        self._tear_down_the_session()
        return result

    def _offer(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        private.prepare_for_another_setup(item)
        offer = partial(self._session.config.hook.pytest_runtest_protocol, item=item, nextitem=nextitem)
        with self._position_at(item):
            call = pytest.CallInfo.from_call(offer, "call", _LEAVE)
        if call.excinfo:  # as when a module's fixture fails to end
            problem = f"Playing {item.nodeid} again raised {describe(call.excinfo.value)}"
            self._link.worker.send(Note(problem, warns=True))

    def _tear_down_the_session(self) -> None:
        """Report a failure as pytest would have, with the teardown of the last test."""
        last = next((item for item in self._session.items if item.nodeid == self._last_reported), None)
        item = last or next(iter(self._items.values()))
        with private.capturing(item, "teardown"):
            call = pytest.CallInfo.from_call(
                partial(private.tear_down_for, self._session, None), "teardown", _LEAVE
            )
        if call.excinfo and last:
            with self._position_at(last):
                last.ihook.pytest_runtest_logreport(report=pytest.TestReport.from_item_and_call(last, call))
        elif call.excinfo:
            self._link.worker.send(
                Note(f"A fixture's teardown raised {describe(call.excinfo.value)}", warns=True)
            )

    def _position_at(self, item: pytest.Item) -> AbstractContextManager[None]:
        return self._position.at(item) if self._link.is_remote else nullcontext()

    @cached_property
    def _position(self) -> private.WorkerPosition:
        return private.WorkerPosition(self._session)
