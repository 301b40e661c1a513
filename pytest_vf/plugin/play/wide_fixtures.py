"""Gives the run the model calls of an eval test's fixtures that outlast the test.

Such a fixture is set up and torn down in the protocol of whichever test comes first or last, which depends
on `-k`, on xdist and on the order of the files. So its calls cannot be that test's.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.errors import Fault
from pytest_vf.interception.capture.attribution import OWNER
from pytest_vf.interception.meter import Abandoned
from pytest_vf.plugin import private
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.run.outside_cases import OutsideCases, Taken, untouched


class WideFixtures:
    """The pytest plugin that takes the calls of each such fixture's setup and teardown."""

    def __init__(
        self,
        config: pytest.Config,
        tests: Mapping[Any, Job],
        link: WorkerConnection,
        is_alone: Callable[[], bool],
    ) -> None:
        """`tests` are the run's eval tests. `is_alone` says whether no other item is in flight."""
        self._tests = tests
        self._link = link
        self._is_alone = is_alone
        self._calls = OutsideCases(link.settings, link.loop, link.worker.shared, link.worker.send)
        self._current: Job | None = None
        """The job of the item that pytest is at, if that is an eval test."""
        self._needed: dict[Any, set[str]] = defaultdict(set)
        """By each collector, the names of the fixtures that the eval tests under it need."""
        for parent, names in {(item.parent, tuple(item.fixturenames)) for item in tests}:
            for collector in parent.listchain():
                self._needed[collector].update(names)
        config.pluginmanager.register(self)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        self._current = self._tests.get(item)
        yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        if isinstance(request.node, pytest.Item) or private.is_a_parameter(fixturedef):
            return (yield)
        if not self._current and fixturedef.argname not in self._needed[request.node]:
            private.wrap_teardown(fixturedef, untouched)  # which may come in an eval test's protocol
            return (yield)
        name = _name_of(fixturedef, request)
        private.wrap_teardown(fixturedef, partial(self._tearing_down, f"the teardown of {name}"))
        taken = Taken()
        try:
            with self._taking(name) as taken:
                return (yield)
        finally:
            if taken.trouble:
                self._link.spoilt_fixtures[fixturedef] = _said_of(name, taken.trouble)

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        self._link.spoilt_fixtures.pop(fixturedef, None)

    @contextmanager
    def _tearing_down(self, name: str) -> Iterator[None]:
        with suppress(Abandoned), self._taking(name):  # a spent budget must not end pytest's teardown
            yield

    @contextmanager
    def _taking(self, name: str) -> Iterator[Taken]:
        if self._link.worker.is_stalled or self._is_in_the_tests_recording(name):
            yield Taken()
            return
        with self._calls.taking(name, is_alone=self._is_alone()) as taken:
            yield taken

    def _is_in_the_tests_recording(self, name: str) -> bool:
        """Whether the running test replays a recording that has no place for the run's own calls.

        Such a recording can hold a fixture's replies only among those of the test that sets it up.
        """
        owner = OWNER.get()
        if not (self._current and owner and owner.capture):
            return False
        is_replay = self._current.resolved.cell.model.startswith("replay:")
        return is_replay and not self._calls.has_recording_of(name)


def _name_of(fixturedef: Any, request: Any) -> str:
    """Name one value of a fixture, in a way that no selection or order of the tests changes."""
    name = f"the fixture {fixturedef.argname}"
    if hasattr(request, "param"):
        name += f"[{request.param_index}]"
    if request.node is not request.session:
        name += f" of {request.node.nodeid}"
    return name


def _said_of(name: str, trouble: Fault | Abandoned) -> Fault | Abandoned:
    if isinstance(trouble, Abandoned):
        return trouble
    return Fault(trouble.kind, f"In {name}: {trouble}", fatal=trouble.fatal)
