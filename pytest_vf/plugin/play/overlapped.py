"""Many episodes in flight under a runner that takes one item at a time.

When pytest offers an episode, it is launched in the background and pytest is told to go on.
When it ends, it goes through the stock protocol, whose call phase replays the result.
"""

import asyncio
import math
from collections.abc import Callable, Generator, Mapping
from contextlib import nullcontext
from queue import SimpleQueue
from typing import Any

import pytest

from pytest_vf.config.settings import Config
from pytest_vf.episode.job import Job
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.items import PARAMETER
from pytest_vf.plugin.play.async_fixtures import AsyncFixtures
from pytest_vf.plugin.play.fixtures import EpisodeFixtures, NoSetup
from pytest_vf.plugin.play.groups import Group, Groups
from pytest_vf.plugin.play.logs import EpisodeLogs
from pytest_vf.plugin.play.pending import PendingEpisode
from pytest_vf.plugin.xdist.bridge import channel_of
from pytest_vf.run.background import BackgroundLoop, cancel_all
from pytest_vf.run.messages import Note, Stop, decode, encode
from pytest_vf.run.plan import Plan
from pytest_vf.run.rescore import Rescore
from pytest_vf.run.worker import Worker

_BATCH = 32


class OverlappedRunner:
    def __init__(
        self,
        session: pytest.Session,
        jobs: dict[pytest.Item, Job],
        plan: Plan,
        settings: Config,
        rescore: Rescore | None,
    ) -> None:
        self._session, self._jobs, self._plan = session, jobs, plan
        self._size: float = settings.concurrency
        self._inbox: SimpleQueue[PendingEpisode | Callable[[], None] | None] = SimpleQueue()
        """Episodes that have ended, work for pytest's thread, and wake-up calls."""
        self._pending: set[PendingEpisode] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._reporting: PendingEpisode | None = None
        self._launched = 0
        self._position: private.WorkerPosition | None = None
        self._attach: Callable[[], None] = lambda: None
        self._worker = worker = self._connect(settings, rescore)
        worker.shared.let_through = (pytest.skip.Exception, pytest.exit.Exception)
        worker.errors_may_repeat, worker.on_last_word = True, lambda: self._inbox.put(None)
        self._loop, self._fixtures = BackgroundLoop(), EpisodeFixtures()
        self._groups = Groups(jobs, lambda text: worker.send(Note(text)))
        private.keep_the_variable_of_the_current_test(session.config)
        EpisodeLogs(session.config)
        session.config.pluginmanager.register(AsyncFixtures(jobs, self._loop, lambda: worker.is_stalled))
        session.config.pluginmanager.register(self)

    def _connect(self, settings: Config, rescore: Rescore | None) -> Worker:
        if (channel := channel_of(self._session.config)) is None:
            from pytest_vf.plugin.controller import Controller

            controller = Controller(self._session, self._plan, settings)
            (worker := Worker.beside(controller.run, rescore)).check(self._jobs.values())
            controller.defer, self._attach = self._inbox.put, lambda: controller.attach(worker.receive)
            return worker
        if any(cell.rules.early_stop for cell in self._plan.cells):
            self._size = math.inf  # slots are granted in order, so every episode must be able to ask
        self._position = private.WorkerPosition(self._session)
        worker = Worker(settings, lambda message: channel.send(encode(message)), rescore)
        worker.check(self._jobs.values())
        private.send_one_at_a_time(channel.gateway)
        channel.setcallback(lambda data: worker.receive(decode(data)), endmarker=encode(Stop()))
        channel.send(("plan", self._plan.model_dump_json()))
        return worker

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if not session.testsfailed or session.config.option.continue_on_collection_errors:
            self._attach()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if self._reporting or item not in self._jobs:
            return None
        group = self._groups.of(item)
        if self._wait_for_room(group):
            self._launched += 1
            fixtures = self._fixtures.resolve(item, group)
            rules = self._plan.cells[self._plan.items[item.nodeid].cell].rules
            self._pending.add(pending := PendingEpisode(item, self._jobs[item], rules.strict))
            self._start(pending, fixtures)
        if self._groups.of(nextitem) is not group:
            self._report_until(lambda: not self._pending, group, nextitem)
            self._fixtures.release()
            private.tear_down_for(self._session, nextitem)
        return True

    def _wait_for_room(self, group: Group | None) -> bool:
        """Reports and launches take turns in batches.

        Whole windows would move in waves that wait for each other, and single episodes cost more CPU.
        """
        if self._launched % _BATCH and len(self._pending) < self._size and not self._is_ending:
            return True
        enough = min(len(self._pending), self._size) - _BATCH
        self._launched = 0
        return self._report_until(lambda: len(self._pending) < self._size, group, group, enough)

    def _start(self, pending: PendingEpisode, values: Mapping[str, Any] | NoSetup) -> None:
        job, name = pending.job, pending.item.nodeid
        fixtures = values if isinstance(values, NoSetup) else {n: values[n] for n in job.hooks.fixtures}
        ticket = self._worker.ask(name, self._plan.items[name].cell, job)

        def begin() -> None:
            self._tasks.add(task := asyncio.create_task(pending.play(self._worker, ticket, fixtures)))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: self._inbox.put(pending))

        self._loop.call(begin)

    def _report_until(
        self, condition: Callable[[], bool], group: Group | None, last: pytest.Item | None, enough: float = -1
    ) -> bool:
        """Report episodes as they end. False if the run stops first."""
        worker = self._worker
        while not (self._session.shouldfail or self._session.shouldstop):
            if is_stopped := worker.is_stopped:
                self._cancel_all()
            if len(self._pending) <= enough and not self._is_ending:
                return True
            if self._inbox.empty():
                if is_stopped or (worker.is_ending and not self._pending):
                    self._pending.clear()
                    break
                if not worker.is_ending and condition():
                    return True
            arrival = self._inbox.get()
            if isinstance(arrival, PendingEpisode):
                self._pending.discard(arrival)
                if arrival.result is not None:
                    self._report(arrival, group if self._pending else last)
            elif arrival:
                arrival()
        self._cancel_all()
        return False

    @property
    def _is_ending(self) -> bool:
        return bool(self._session.shouldfail or self._session.shouldstop or self._worker.is_ending)

    def _cancel_all(self) -> None:
        if self._pending or self._tasks:
            self._loop.clean_up(cancel_all(self._tasks), lambda: self._worker.is_stalled)

    def _report(self, pending: PendingEpisode, nextitem: pytest.Item | None) -> None:
        self._reporting = pending
        try:
            with self._position.at(pending.item) if self._position else nullcontext():
                self._session.config.hook.pytest_runtest_protocol(item=pending.item, nextitem=nextitem)
        finally:
            self._reporting = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        if item in self._jobs:  # or pytest would look it up as a fixture, at ten times the cost
            item.funcargs[PARAMETER] = self._jobs[item]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self) -> bool | None:
        __tracebackhide__ = True
        if (pending := self._reporting) is None:
            return None
        if pending.is_due_again:  # a rerun plugin asks for it, or its setup failed only the first time
            self._play_again(pending)
        pending.replay()
        return True

    def _play_again(self, pending: PendingEpisode) -> None:
        self._start(pending, getattr(pending.item, "funcargs", {}))
        others = []
        while not self._worker.is_stopped and (arrival := self._inbox.get()) is not pending:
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

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> Generator[None]:
        try:
            if not isinstance(nextitem, Group):  # after -x too, when episodes are still in flight
                self._cancel_all()
                self._fixtures.release()
        finally:
            yield

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """An episode keeps its own time: pytest-timeout's alarm would hit whichever item is offered."""
        return item in self._jobs or None

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        self._cancel_all()
        try:
            yield  # pytest tears down what is left, which may need the loop
        finally:
            self._loop.clean_up(self._worker.close(), lambda: self._worker.is_stalled)
            self._loop.close()
