"""Many episodes in flight under a runner that takes one item at a time.

When pytest offers an episode, it is launched in the background and pytest is told to go on.
When it ends, it goes through the stock protocol, whose call phase replays the result.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Generator, Mapping
from contextlib import ExitStack, nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.items import PARAMETER, job_of
from pytest_vf.plugin.play.async_fixtures import AsyncFixtures
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.plugin.play.fixtures import EpisodeFixtures, NoSetup
from pytest_vf.plugin.play.groups import Group, Groups
from pytest_vf.plugin.play.held import HeldReports
from pytest_vf.plugin.play.inline import InlineRunner
from pytest_vf.plugin.play.logs import EpisodeLogs
from pytest_vf.plugin.play.pending import PendingEpisode
from pytest_vf.plugin.play.pending_test import PendingTest
from pytest_vf.run.background import BackgroundLoop, cancel_all
from pytest_vf.run.messages import Note

_BATCH = 32


class OverlappedRunner:
    def __init__(
        self,
        session: pytest.Session,
        jobs: dict[pytest.Item, Job],
        link: WorkerConnection,
        tests: InlineRunner | None,
    ) -> None:
        """`tests` is given if there are eval tests, some of which may be among the jobs."""
        self._session, self._jobs, self._tests = session, jobs, tests
        self._plan = link.plan
        self._worker = link.worker
        self._loop = link.loop
        self._inbox = link.inbox
        self._size: float = link.settings.concurrency
        self._strict = {(at, task) for at, cell in enumerate(link.plan.cells) for task in cell.strict_tasks}
        self._link = link
        self._hook_timeout = link.settings.hook_timeout
        if link.is_remote and any(cell.rules.early_stop for cell in link.plan.cells):
            self._size = math.inf  # slots are granted in order, so every episode must be able to ask
        self._position = private.WorkerPosition(session) if link.is_remote else None
        self._pending: set[PendingEpisode | PendingTest] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._reporting: PendingEpisode | PendingTest | None = None
        self._launched, self._fixtures = 0, EpisodeFixtures()
        self._groups = Groups(jobs, lambda text: link.worker.send(Note(text)))
        private.keep_the_variable_of_the_current_test(session.config)
        EpisodeLogs(session.config)
        session.config.pluginmanager.register(AsyncFixtures(self._loop_of, lambda: link.worker.is_stalled))
        session.config.pluginmanager.register(self)

    @cached_property
    def _tests_loop(self) -> BackgroundLoop:
        """Apart from the worker's, which must go on while a test blocks on a model call."""
        self._session.config.add_cleanup((loop := BackgroundLoop()).close)
        return loop

    def _loop_of(self, item: pytest.Item) -> BackgroundLoop | None:
        if item not in self._jobs:
            return None
        return self._tests_loop if self._tests and item in self._tests.markers else self._loop

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if self._reporting or item not in self._jobs:
            return None
        group = self._groups.of(item)
        if self._wait_for_room(group):
            self._launched += 1
            if self._tests and item in self._tests.markers:
                self._launch_test(self._tests, item, group)
            else:
                fixtures = self._fixtures.resolve(item, group)
                job = self._jobs[item]
                is_strict = (cell := self._plan.items[item.nodeid].cell, job.task.id) in self._strict
                pending = PendingEpisode(item, job, is_strict or self._plan.cells[cell].rules.strict)
                self._pending.add(pending)
                self._start(pending, fixtures)
        if self._groups.of(nextitem) is not group:
            self._report_until(lambda: not self._pending, group, nextitem)
            self._end_group(nextitem)
        return True

    def _end_group(self, nextitem: pytest.Item | None) -> None:
        self._fixtures.release()
        private.tear_down_for(self._session, nextitem)

    def _launch_test(self, tests: InlineRunner, item: Any, group: Group | None) -> None:
        """Its slot comes first, since its fixtures may call a model too."""
        if self._link.is_in_a_further_pass:
            self._confirm_test(item, None, group)
            return
        episode = tests.open(item)
        episode.opened.add_done_callback(lambda _: self._inbox.put(None))
        if self._report_until(episode.opened.done, group, group) and episode.opened.result():
            self._pending.add(pending := PendingTest(item, episode, {}, []))
            self._start_test(pending)
        else:
            tests.cancel(item)

    def _start_test(self, pending: PendingTest) -> None:
        item = pending.item
        pending.values = self._fixtures.resolve(item, self._groups.of(item), pending.finalizers)
        timeout = private.timeout_of(item) or self._hook_timeout
        self._in_background(pending, partial(pending.play, item.obj, self._tests_loop, timeout))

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
        cell = self._plan.items[name].cell
        ticket = None if self._link.is_in_a_further_pass else self._worker.ask(name, cell, job)
        self._in_background(pending, partial(pending.play, self._worker, cell, ticket, fixtures))

    def _in_background(self, pending: object, play: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def begin() -> None:
            self._tasks.add(task := asyncio.create_task(play()))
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
                    break
                if not worker.is_ending and condition():
                    return True
            arrival = self._inbox.get()
            if isinstance(arrival, PendingEpisode | PendingTest):
                if arrival in self._pending and arrival.result is not None:
                    self._pending.remove(arrival)
                    if isinstance(arrival, PendingTest) and arrival.item.nodeid in worker.watched:
                        self._confirm_test(arrival.item, self._unreported(arrival, group), last)
                    elif not self._link.is_in_a_further_pass:
                        self._report(arrival, group if self._pending else last)
                else:
                    self._drop(arrival)
            elif arrival:
                arrival()
        self._drop_all()
        return False

    def _unreported(self, pending: PendingTest, group: Group | None) -> HeldReports | None:
        """End its episode, and give the attempt that its item will report, if it is yet to."""
        assert self._tests
        assert group
        self._reporting = pending
        self._tests.begin_attempt(pending.item)
        try:
            held = self._tests.run_unreported(pending.item, group)
        finally:
            self._reporting = None
        return None if self._link.is_in_a_further_pass else pending.first or held

    def _confirm_test(self, item: Any, held: HeldReports | None, last: pytest.Item | None) -> None:
        """Launch it again if the run says so, and else report it. `last` follows if nothing is in flight."""
        assert self._tests
        answer = self._worker.ask_to_confirm(item.nodeid).result()
        if answer.rollouts:
            episode = self._tests.open(item, answer)
            self._pending.add(pending := PendingTest(item, episode, {}, [], held))
            episode.opened.add_done_callback(lambda _: self._inbox.put(partial(self._go_on, pending)))
        elif held:
            is_last = not (self._pending or isinstance(last, Group))
            with self._position.at(item) if self._position else nullcontext():
                held.log(answer.failure, partial(self._end_group, last) if is_last else lambda: None)

    def _go_on(self, pending: PendingTest) -> None:
        """A confirming episode has its slot, or will get none."""
        if pending not in self._pending:
            return
        if pending.episode.opened.result():
            self._start_test(pending)
        else:
            self._drop(pending)
            self._confirm_test(pending.item, pending.first, self._groups.of(pending.item))

    def _drop_all(self) -> None:
        self._cancel_all()
        for pending in list(self._pending):
            self._drop(pending)

    def _drop(self, pending: PendingEpisode | PendingTest) -> None:
        self._pending.discard(pending)
        if isinstance(pending, PendingTest) and self._tests:
            self._tests.cancel(pending.item)
            with suppress(Exception):  # no report is left to carry it
                pending.tear_down()

    @property
    def _is_ending(self) -> bool:
        return bool(self._session.shouldfail or self._session.shouldstop or self._worker.is_ending)

    def _cancel_all(self) -> None:
        if self._pending or self._tasks:
            self._loop.clean_up(cancel_all(self._tasks), lambda: self._worker.is_stalled)

    def _report(self, pending: PendingEpisode | PendingTest, nextitem: pytest.Item | None) -> None:
        self._reporting = pending
        if isinstance(pending, PendingTest) and self._tests:
            self._tests.begin_attempt(pending.item)
        try:
            with self._position.at(pending.item) if self._position else nullcontext():
                self._session.config.hook.pytest_runtest_protocol(item=pending.item, nextitem=nextitem)
        finally:
            self._reporting = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        if isinstance(self._reporting, PendingTest):
            self._reporting.give_fixtures()
        elif job_of(item) and item in self._jobs:
            # Otherwise pytest would look it up as a fixture, at ten times the cost.
            item.funcargs[PARAMETER] = self._jobs[item]

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self) -> bool | None:
        __tracebackhide__ = True
        if (pending := self._reporting) is None:
            return None
        # A rerun plugin asks for that, or its setup failed only the first time.
        if isinstance(pending, PendingEpisode) and pending.is_due_again:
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
            with ExitStack() as steps:  # last in, first out
                if not isinstance(nextitem, Group):  # after -x too, when episodes are still in flight
                    steps.callback(self._fixtures.release)
                    steps.callback(self._drop_all if nextitem is None else self._cancel_all)
                if isinstance(self._reporting, PendingTest):
                    steps.callback(self._reporting.tear_down)
        finally:
            yield

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """An episode keeps its own time: pytest-timeout's alarm would hit whichever item is offered."""
        return item in self._jobs or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._drop_all()
