"""Many episodes in flight under a runner that takes one item at a time.

When pytest offers an episode, it is launched in the background and pytest is told to go on.
When it ends, it goes through the stock protocol, whose call phase replays the result.
"""

import math
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import InvalidStateError
from contextlib import nullcontext, suppress
from queue import SimpleQueue
from typing import Any

import pytest

from pytest_vf.config.settings import Config
from pytest_vf.episode.descriptors import make_room_for
from pytest_vf.episode.job import Job
from pytest_vf.episode.player import Player
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.items import PARAMETER
from pytest_vf.plugin.pacing import Bookings
from pytest_vf.plugin.play.fixtures import Rehearsals
from pytest_vf.plugin.play.logs import EpisodeLogs
from pytest_vf.plugin.play.pending import PendingEpisode
from pytest_vf.plugin.xdist.bridge import Message, channel_of
from pytest_vf.run.background import Background
from pytest_vf.run.plan import Plan
from pytest_vf.run.rescore import Rescore

_BATCH = 32


class Anchor(pytest.Item):
    """Stands in for the unknown next item, so that teardown stops at its parent."""

    def runtest(self) -> None:
        raise AssertionError("An anchor is never run.")


class OverlappedRunner:
    def __init__(
        self,
        session: pytest.Session,
        jobs: dict[pytest.Item, Job],
        plan: Plan,
        settings: Config,
        rescore: Rescore | None,
    ) -> None:
        self._session, self._jobs, self._plan, self._rescore = session, jobs, plan, rescore
        self._size: float = settings.concurrency
        make_room_for(settings.concurrency)
        private.keep_the_variable_of_the_current_test(session.config)
        self._player = Player(let_through=(pytest.skip.Exception, pytest.exit.Exception))
        self._bookings = Bookings(lambda message: self._inbox.put(message))
        self._player.upstreams.pace = self._bookings.pace
        if not rescore and not settings.validating:
            for job in {job.hooks: job for job in jobs.values()}.values():
                for role in job.roles:
                    self._player.upstreams.check(job.resolved, role)
        if settings.budget_cost or settings.budget_tokens:
            self._player.meter.on_call = lambda *spent: self._inbox.put(("spent", spent))
        self._background, self._rehearsals = Background(), Rehearsals()
        self._flights: dict[str, PendingEpisode] = {}
        self._inbox: SimpleQueue[PendingEpisode | Message | None] = SimpleQueue()
        """Ended flights, messages for the conductor, and wake-up calls. Only pytest's thread reads it."""
        self._reporting: PendingEpisode | None = None
        self._stopped = False
        self._launched = 0
        self._anchors: dict[Any, Anchor] = {}
        self._position: private.WorkerPosition | None = None
        self._send = self._connect(plan, settings)
        EpisodeLogs(session.config, lambda text: self._inbox.put(("note", text)))
        session.config.pluginmanager.register(self)

    def _connect(self, plan: Plan, settings: Config) -> Callable[[Message], None]:
        if (channel := channel_of(self._session.config)) is None:
            from pytest_vf.plugin.controller import Conductor

            conductor = Conductor(self._session, plan, settings, alone_with=self._receive)
            return lambda message: conductor.scheduler.receive(self._receive, message)
        if any(cell.rules.early_stop for cell in plan.cells):
            self._size = math.inf  # slots are granted in order, so every episode must be able to ask
        self._position = private.WorkerPosition(self._session)
        channel.setcallback(self._receive, endmarker=("stop", None))
        channel.send(("plan", plan.model_dump_json()))
        return channel.send

    def _receive(self, message: Message) -> None:
        """Called on any thread."""
        match message:
            case ("grant", nodeid) if flight := self._flights.get(nodeid):
                with suppress(InvalidStateError):  # it was cancelled meanwhile
                    flight.slot.set_result(None)
            case ("drop", nodeid) if flight := self._flights.get(nodeid):
                flight.slot.cancel()
            case ("booked", (ticket, delay)):
                self._bookings.confirm(ticket, delay)
            case ("wind_down", _):
                self._player.meter.exhausted = True
                self._inbox.put(None)
            case ("begin", local_models):
                self._player.upstreams.local = local_models
            case ("stop", _):
                self._stopped = True
                self._inbox.put(None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if self._reporting or item not in self._jobs:
            return None
        anchor = self._anchor_of(item)
        if self._wait_for_room(anchor):
            self._launch(item, anchor)
        if self._anchor_of(nextitem) is not anchor:
            self._report_until(lambda: not self._flights, anchor, nextitem)
            private.tear_down_for(self._session, nextitem)
        return True

    def _wait_for_room(self, anchor: Anchor | None) -> bool:
        """Reports and launches take turns in batches.

        Whole windows would move in waves that wait for each other, and single episodes cost more CPU.
        """
        if self._launched % _BATCH and len(self._flights) < self._size and not self._is_ending:
            return True
        enough = min(len(self._flights), self._size) - _BATCH
        self._launched = 0
        return self._report_until(lambda: len(self._flights) < self._size, anchor, anchor, enough)

    def _anchor_of(self, item: pytest.Item | None) -> Anchor | None:
        """Episodes overlap only if they share an anchor, and so all that must stay set up."""
        if item not in self._jobs:
            return None
        assert item
        scopes = set(private.fixture_scopes(item).values())
        parent = self._session if scopes <= {"session", "function"} else item.parent
        assert parent
        if parent not in self._anchors:
            self._anchors[parent] = Anchor.from_parent(parent, name="anchor")
        return self._anchors[parent]

    def _launch(self, item: pytest.Item, anchor: Anchor | None) -> None:
        self._launched += 1
        fixtures = self._rehearsals.fixtures_for(item, anchor)
        rules = self._plan.cells[self._plan.items[item.nodeid].cell].rules
        flight = self._flights[item.nodeid] = PendingEpisode(item, self._jobs[item], rules.strict)
        self._send(("ask", item.nodeid))
        if isinstance(fixtures, BaseException):
            flight.result = fixtures
            self._inbox.put(flight)
        else:
            self._start(flight, fixtures)

    def _start(self, flight: PendingEpisode, values: Mapping[str, Any]) -> None:
        fixtures = {name: values[name] for name in flight.job.hooks.fixtures}
        work = flight.play(self._player, fixtures, self._rescore)
        self._background.start(work, on_done=lambda: self._inbox.put(flight))

    def _report_until(
        self,
        condition: Callable[[], bool],
        anchor: Anchor | None,
        last: pytest.Item | None,
        enough: float = -1,
    ) -> bool:
        """Report episodes as they end. False if the run stops first."""
        while not (self._session.shouldfail or self._session.shouldstop):
            if self._stopped and self._flights:
                self._background.cancel_all()
            if winding_down := self._player.meter.exhausted:
                for flight in self._flights.values():
                    flight.slot.cancel()  # which leaves those alone that have begun
            if len(self._flights) <= enough and not self._is_ending:
                return True
            if self._inbox.empty():
                if self._stopped or (winding_down and not self._flights):
                    self._flights.clear()
                    break
                if not winding_down and condition():
                    return True
            arrival = self._inbox.get()
            if isinstance(arrival, PendingEpisode):
                del self._flights[arrival.item.nodeid]
                if arrival.result is not None:
                    self._report(arrival, anchor if self._flights else last)
            elif arrival:
                self._send(arrival)
        self._background.cancel_all()
        return False

    @property
    def _is_ending(self) -> bool:
        session = self._session
        return bool(session.shouldfail or session.shouldstop or self._stopped or self._player.meter.exhausted)

    def _report(self, flight: PendingEpisode, nextitem: pytest.Item | None) -> None:
        self._reporting = flight
        try:
            with self._position.at(flight.item) if self._position else nullcontext():
                self._session.config.hook.pytest_runtest_protocol(item=flight.item, nextitem=nextitem)
        finally:
            self._reporting = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        if item in self._jobs:  # or pytest would look it up as a fixture, at ten times the cost
            item.funcargs[PARAMETER] = self._jobs[item]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self) -> bool | None:
        if (flight := self._reporting) is None:
            return None
        # A rerun plugin is asking again. Playing a scored episode again would inflate the mean.
        if flight.replayed and not flight.is_scored:
            self._play_again(flight)
        flight.replay()
        return True

    def _play_again(self, flight: PendingEpisode) -> None:
        self._start(flight, getattr(flight.item, "funcargs", {}))
        others = []
        while (arrival := self._inbox.get()) is not flight:
            if isinstance(arrival, tuple):
                self._send(arrival)
            else:
                others.append(arrival)
        for other in others:
            self._inbox.put(other)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if self._reporting:
            self._reporting.attach_to(report, call)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> None:
        if nextitem is None:  # after -x pytest drops every fixture, so episodes must end first
            self._background.cancel_all()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """An episode keeps its own time: pytest-timeout's alarm would hit whichever item is offered."""
        return item in self._jobs or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._background.close(self._player.close)
