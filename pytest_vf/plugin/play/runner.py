"""Plays the items of a run, many at once, under a pytest that takes one item at a time.

When pytest hands us an item, we launch it on the worker's event loop and tell pytest to go on. When it has
ended, and the run has had any further episodes that it asked for, we report it. With room for two:

    pytest hands over    a         b         c                               (c is the last of its group)
    pytest's thread      launch a  launch b  report b, launch c, report a, report c
    the worker's loop    a-------------------------------------->
                                   b-------->          c------------------>

Items are in flight together only within a group, whose members need the same fixtures (`groups.py`). So the
last item of a group waits for all the others. An eval test that runs inline is a group of one.

pytest is not thread-safe, so the loop puts whatever needs pytest into an inbox, which we serve while we wait.
"""

import asyncio
import math
from collections.abc import Callable, Container, Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.items import PARAMETER, job_of
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.plugin.play.eval_item import EvalItem, EvalItemInPlace, OverlappedEvalItem
from pytest_vf.plugin.play.event_loops import EventLoops
from pytest_vf.plugin.play.fixtures import EpisodeFixtures
from pytest_vf.plugin.play.groups import Group, Groups
from pytest_vf.plugin.play.logs import EpisodeLogs
from pytest_vf.plugin.play.pending import Pending
from pytest_vf.plugin.play.task_item import TaskItem
from pytest_vf.plugin.play.wide_fixtures import WideFixtures
from pytest_vf.run.background import cancel_all
from pytest_vf.run.protocol import Note

_BATCH = 32


def _room_for_items(link: WorkerConnection, config: pytest.Config) -> float:
    """Say how many items may be launched and unreported. Those beyond the concurrency wait for slots."""
    concurrency = link.settings.concurrency
    if link.is_remote and any(cell.rules.early_stop for cell in link.plan.cells):
        return math.inf  # slots are granted in order, so every episode must be able to ask
    if link.is_remote:
        return concurrency  # the other workers' items are the ones that wait
    if config.option.maxfail or concurrency < _BATCH:
        return concurrency  # any report may stop the run, or a batch of them is too small to wait for
    return 2 * concurrency  # so that a free slot does not wait for a batch of reports


class Runner:
    """The pytest plugin that launches and reports every item of the plan."""

    def __init__(
        self,
        session: pytest.Session,
        jobs: dict[pytest.Item, Job],
        inline: Container[pytest.Item],
        link: WorkerConnection,
    ) -> None:
        """`inline` has the eval tests that do not overlap."""
        self._session = session
        self._jobs = jobs
        self._inline = inline
        self._link = link
        self._worker = link.worker
        self._room = _room_for_items(link, session.config)
        self._in_flight: dict[pytest.Item, Pending] = {}
        self._in_protocol: Pending | None = None
        """The item that is being reported, or an eval test that pytest itself is running."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._launched_in_batch = 0
        self._reported_in_a_row = 0
        self._fixtures = EpisodeFixtures()
        self._groups = Groups(jobs, inline, lambda text: link.worker.send(Note(text)))
        self._loops = EventLoops(session.config, link, jobs, inline)
        if tests := {item: job for item, job in jobs.items() if not job_of(item)}:
            WideFixtures(session.config, tests, link, is_alone=lambda: len(self._in_flight) <= 1)
        if any(item not in inline for item in jobs):
            private.keep_the_variable_of_the_current_test(session.config)
            EpisodeLogs(session.config)
        session.config.pluginmanager.register(self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        group = self._groups.of(item)
        if group is None or (self._in_protocol and self._in_protocol.item is item):
            return None
        if item in self._inline and item.nodeid not in self._worker.confirmable:
            # Its reports need not wait for anything, so pytest can run it as it does any test.
            test = EvalItemInPlace(item, self._jobs[item], self._link, group, self._start)
            if test.open():
                self._in_protocol = test
                return None
        elif self._wait_for_room(group):
            self._launch(item, group)
        if self._groups.of(nextitem) is not group:
            self._report_until(lambda: not self._in_flight, group, nextitem)
            self._end_group(nextitem)
        return True

    def _wait_for_room(self, group: Group) -> bool:
        """Report items until another may be launched. Give False if the run ends first.

        Reports and launches take turns in batches. Whole windows would move in waves that wait for each
        other, and single episodes cost more CPU.
        """
        has_room = len(self._in_flight) < self._room
        if has_room and self._launched_in_batch % _BATCH and not self._is_ending:
            return True
        enough = min(len(self._in_flight), self._room) - _BATCH
        self._launched_in_batch = 0
        return self._report_until(lambda: len(self._in_flight) < self._room, group, group, enough)

    def _launch(self, item: pytest.Item, group: Group) -> None:
        job = self._jobs[item]
        pending: Pending
        if job_of(item):
            fixtures = self._fixtures.resolve(item, group)
            pending = TaskItem(item, job, self._link, fixtures, self._start)
        elif item in self._inline:
            pending = EvalItem(item, job, self._link, group)
        else:
            pending = OverlappedEvalItem(item, job, self._link, group, self._fixtures, self._loops.of_tests)
        self._launched_in_batch += 1
        self._in_flight[item] = pending
        self._start(pending)

    def _start(self, pending: Pending) -> None:
        """Play it on the worker's loop. It arrives in the inbox when it has ended or was cancelled."""
        ticket = pending.ask_for_slot()

        def begin() -> None:
            task = asyncio.create_task(pending.play(ticket))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: self._link.inbox.put(pending))

        self._link.loop.call(begin)

    def _report_until(
        self, condition: Callable[[], bool], group: Group, last: pytest.Item | None, enough: float = -1
    ) -> bool:
        """Serve the inbox until `condition` holds. Give False if the run ends first.

        The inbox is emptied first, unless only `enough` items are left in flight. `last` is the item that
        pytest is told comes next, once nothing else is in flight.
        """
        worker = self._worker
        while not self._is_pytest_stopping:
            is_stopped = worker.is_stopped
            if is_stopped:
                self._cancel_all()
            if len(self._in_flight) <= enough and not self._is_ending:
                return True
            if self._link.inbox.empty():
                if is_stopped or (worker.is_ending and not self._in_flight):
                    break
                if not worker.is_ending and condition():
                    return True
                self._reported_in_a_row = 0
            arrival = self._link.inbox.get()
            if callable(arrival):
                arrival()
            elif arrival and self._in_flight.pop(arrival.item, None):
                self._take_turns_with_the_loop()
                self._report(arrival, group if self._in_flight else last)
        self._drop_all()
        return False

    def _take_turns_with_the_loop(self) -> None:
        """Before each batch of reports, let the loop finish a burst of work, if no slot waits for them.

        Two busy threads pass Python's lock back and forth at every system call, which slows both.
        """
        launches_ahead = self._room > self._link.settings.concurrency
        if launches_ahead and len(self._in_flight) > _BATCH and not self._reported_in_a_row % _BATCH:
            self._link.loop.wait_for_a_lull()
        self._reported_in_a_row += 1

    def _report(self, pending: Pending, nextitem: pytest.Item | None) -> None:
        if self._link.is_in_a_further_pass or not pending.has_a_result:
            pending.drop()
            return
        self._in_protocol = pending
        try:
            with self._link.labelling_reports_of(pending.item):
                pending.report(nextitem, partial(self._tear_down_after_a_report, nextitem))
        finally:
            self._in_protocol = None

    def _tear_down_after_a_report(self, nextitem: pytest.Item | None) -> None:
        """Tear down what the next item does not need. After `-x` that is everything, as pytest has it."""
        if self._is_pytest_stopping:
            self._end_group(None)
        elif not isinstance(nextitem, Group):
            self._end_group(nextitem)

    def _end_group(self, nextitem: pytest.Item | None) -> None:
        self._release_the_group()
        private.tear_down_for(self._session, nextitem)

    def _release_the_group(self) -> None:
        """No episode may outlive its fixtures. Some are still in flight only if the run is stopping."""
        with ExitStack() as steps:
            steps.callback(self._fixtures.release)
            self._drop_all()

    def _drop_all(self) -> None:
        self._cancel_all()
        while self._in_flight:
            self._in_flight.popitem()[1].drop()

    def _cancel_all(self) -> None:
        if self._in_flight or self._tasks:
            self._link.loop.clean_up(cancel_all(self._tasks), lambda: self._worker.is_stalled)

    @property
    def _is_pytest_stopping(self) -> bool:
        return bool(self._session.shouldfail or self._session.shouldstop)

    @property
    def _is_ending(self) -> bool:
        return self._is_pytest_stopping or self._worker.is_ending

    def _pending_of(self, item: pytest.Item) -> Pending | None:
        if self._in_protocol and self._in_protocol.item is item:
            return self._in_protocol
        return self._in_flight.get(item)

    def _during_a_phase(self, item: pytest.Item) -> AbstractContextManager[None]:
        pending = self._pending_of(item)
        return pending.during_a_phase() if pending else nullcontext()

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_runtest_setup")
    def pytest_runtest_setup_around(self, item: pytest.Item) -> Generator[None]:
        pending = self._pending_of(item)
        if isinstance(pending, EvalItemInPlace) and not pending.open():  # for a rerun
            pytest.skip("the run has stopped")
        with self._during_a_phase(item):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        if item in self._jobs and job_of(item):
            # Otherwise pytest would look it up as a fixture, at ten times the cost.
            item.funcargs[PARAMETER] = self._jobs[item]
        elif pending := self._pending_of(item):
            pending.give_fixtures()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with self._during_a_phase(item):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Item) -> bool | None:
        __tracebackhide__ = True
        pending = self._pending_of(pyfuncitem)
        return pending.call() if pending else None

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> Generator[None]:
        pending = self._pending_of(item)
        with self._during_a_phase(item):
            try:
                if isinstance(pending, TaskItem) and not isinstance(nextitem, Group):
                    self._release_the_group()
                elif pending:
                    pending.tear_down()
            finally:
                yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if pending := self._pending_of(item):
            pending.take_in(report, call)
        return report

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """An overlapped item keeps its own time, since the alarm would hit whichever item pytest is at."""
        if item in self._jobs and item not in self._inline:
            return True
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._drop_all()
