"""The item of an eval test. pytest's reports come first, and its episode's record is made from them.

The worker opens an episode, and has pytest's thread run the test inside it. That is one attempt.
"""

import asyncio
import inspect
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any

import pytest

from pytest_vf.episode.eval_episode import Ending, EvalEpisode, eval_test_body
from pytest_vf.episode.job import Job
from pytest_vf.episode.play import Outcome, play_job
from pytest_vf.errors import Fault
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.eval_marker import marker_of
from pytest_vf.plugin.eval_fixtures import EPISODE
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.plugin.play.eval_outcome import EvalOutcome
from pytest_vf.plugin.play.event_loops import error_of_async
from pytest_vf.plugin.play.fixtures import EpisodeFixtures, NoSetup
from pytest_vf.plugin.play.groups import Group
from pytest_vf.plugin.play.logs import show_log, start_log
from pytest_vf.plugin.play.pending import Pending
from pytest_vf.run.background import BackgroundLoop
from pytest_vf.run.worker import Ticket
from pytest_vf.threads import in_thread


class EvalItem(Pending):
    """An inline test whose reports are held back until we know whether the case is played again."""

    item: Any
    _is_alone = True

    def __init__(self, item: pytest.Item, job: Job, link: WorkerConnection, group: Group) -> None:
        super().__init__(item, job, link)
        self._group = group
        self._episode: EvalEpisode | None = None
        self._outcome: EvalOutcome | None = None
        """That of the attempt which is going through pytest's protocol."""
        self._last_attempt: tuple[list[pytest.TestReport], EvalOutcome] | None = None
        self._held: tuple[list[pytest.TestReport], EvalOutcome] | None = None
        """The attempt that will be reported."""
        self._fault: Fault | None = None
        """What made the item's own episode an error. The run itself tells of a further episode's."""

    async def _play_own_episode(self, ticket: Ticket) -> bool:
        # A rerun plugin does not see this item, so we repeat an error as often as it would.
        reruns = private.reruns_of(self.item) if self._is_alone else 0
        while True:
            self._last_attempt = None
            outcome = await self._play_episode(ticket)
            self._held = self._last_attempt
            if outcome is None or outcome.is_scored or not reruns:
                return self._held is not None
            reruns -= 1
            ticket = self._worker.ask(self.item.nodeid, self._cell, self._job)

    async def _play_episode(self, ticket: Ticket) -> Outcome | None:
        body = eval_test_body(self._attempt, is_alone=self._is_alone)
        outcome = await self._worker.in_slot(ticket, lambda job: play_job(self._worker.shared, job, {}, body))
        if not ticket.job.confirming:
            self._fault = outcome.fault if outcome else None
        return outcome

    async def _attempt(self, episode: EvalEpisode) -> Ending | None:
        """Run the test in its open episode, and say how it ended."""
        return await self._link.on_pytests_thread(partial(self._run_unreported, episode))

    def _run_unreported(self, episode: EvalEpisode) -> Ending | None:
        """Run setup, call and teardown. Only the item's own fixtures are torn down."""
        private.restart_timeout(self.item)
        outcome = self._begin_attempt(episode)
        try:
            self._last_attempt = private.run_unreported(self.item, self._group), outcome
        finally:
            self._leave_episode()
        return outcome.ending

    def _begin_attempt(self, episode: EvalEpisode) -> EvalOutcome:
        self._enter_episode(episode)
        is_measured = self.item.nodeid in self._worker.measured
        self._outcome = EvalOutcome(episode, marker_of(self.item).wrong, is_measured)
        return self._outcome

    def _enter_episode(self, episode: EvalEpisode) -> None:
        self._episode = episode
        self.item.stash[EPISODE] = episode

    def _leave_episode(self) -> None:
        if self._episode:
            del self.item.stash[EPISODE]
        self._episode = None
        self._outcome = None

    def during_a_phase(self) -> AbstractContextManager[None]:
        return self._episode.capture.applied() if self._episode else nullcontext()

    def take_in(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        if self._episode:
            for trouble in self._link.spoilt_fixtures.values():
                self._episode.capture.pipeline.end(trouble)
        if self._outcome:
            self._outcome.take_in(self.item, report, call)

    @property
    def has_a_result(self) -> bool:
        return self._held is not None

    def report(self, nextitem: pytest.Item | None, tear_down: Callable[[], None]) -> None:
        assert self._held
        item = self.item
        (*earlier, last), outcome = self._held
        outcome.show_late_fault(self._fault, earlier[-1])
        if self._unconfirmed and earlier[-1].when == "call":
            outcome.fail_after_all(earlier[-1], self._unconfirmed)
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in earlier:
            item.ihook.pytest_runtest_logreport(report=report)
        with private.capturing(item, "teardown"):
            call = private.run_as_phase(tear_down, "teardown")
        if call.excinfo and not last.failed:
            last = pytest.TestReport.from_item_and_call(item, call)
        item.ihook.pytest_runtest_logreport(report=last)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


class EvalItemInPlace(EvalItem):
    """An inline test that pytest runs and reports itself, so that plugins see it as they do any test."""

    def __init__(
        self,
        item: pytest.Item,
        job: Job,
        link: WorkerConnection,
        group: Group,
        start: Callable[[Pending], None],
    ) -> None:
        super().__init__(item, job, link, group)
        self._start = start
        self._ended: Future[Ending | None] = Future()
        self._is_scored = False

    def open(self) -> bool:
        """Wait until it has an open episode. Give False if the run has no slot for it."""
        if not self._outcome:
            self._ended = Future()
            self._start(self)
            self._link.serve_inbox(until=lambda arrival: arrival is self or self._outcome is not None)
        return self._outcome is not None

    def ask_for_slot(self) -> Ticket:
        name = self.item.nodeid
        if self._is_scored:  # a rerun plugin repeats a wrong answer, but the run stores only the first score
            name += " again"
        return self._worker.ask(name, self._cell, self._job)

    async def _play_own_episode(self, ticket: Ticket) -> bool:
        outcome = await self._play_episode(ticket)
        if outcome and outcome.is_scored:
            self._is_scored = True
        return False

    async def _attempt(self, episode: EvalEpisode) -> Ending | None:
        self._link.inbox.put(partial(self._begin_attempt, episode))
        return await asyncio.wrap_future(self._ended)

    def take_in(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        super().take_in(report, call)
        if self._outcome and call.when == "teardown":
            outcome = self._outcome
            self._ended.set_result(outcome.ending)
            self._leave_episode()
            # The run must have the record before pytest logs the end of the test.
            self._link.serve_inbox(until=lambda arrival: arrival is self)
            outcome.show_late_fault(self._fault, report)


class OverlappedEvalItem(EvalItem):
    """A test whose body runs off pytest's thread. pytest's protocol comes after it, and replays its end."""

    _is_alone = False

    def __init__(
        self,
        item: pytest.Item,
        job: Job,
        link: WorkerConnection,
        group: Group,
        fixtures: EpisodeFixtures,
        loop: BackgroundLoop,
    ) -> None:
        """`loop` runs the bodies of async tests."""
        super().__init__(item, job, link, group)
        self._fixtures = fixtures
        self._loop = loop
        self._timeout = private.timeout_of(item) or link.settings.hook_timeout
        self._values: dict[str, Any] | NoSetup = {}
        self._finalizers: list[Callable[[], object]] = []
        self._error: BaseException | None = None
        self._log: Sequence[str] = ()

    async def _attempt(self, episode: EvalEpisode) -> Ending | None:
        variables = await self._link.on_pytests_thread(partial(self._set_up, episode))
        if isinstance(self._values, dict):
            await asyncio.create_task(self._run_body(episode, self._values), context=variables)
        return await super()._attempt(episode)

    def _set_up(self, episode: EvalEpisode) -> Context:
        """Make its fixtures, and give the context variables as they left them."""
        self._enter_episode(episode)
        self._values = self._fixtures.resolve(self.item, self._group, self._finalizers)
        self._function = self.item.obj
        return copy_context()

    async def _run_body(self, episode: EvalEpisode, values: dict[str, Any]) -> None:
        self._log = start_log()
        arguments = {name: values[name] for name in private.argument_names(self.item)}
        body = partial(self._function, **arguments)
        start = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                with episode.capture.applied():
                    if inspect.iscoroutinefunction(self._function):
                        self._error = await asyncio.wrap_future(self._loop.submit(error_of_async(body)))
                    else:
                        self._error = await in_thread(_error_of, body)
        except TimeoutError:
            self._error = Fault("task", f"The test did not end in {self._timeout:g} s.")
        episode.seconds = time.monotonic() - start

    def give_fixtures(self) -> None:
        if not self._outcome:  # this is the setup that makes them
            return
        if isinstance(self._values, NoSetup):
            raise self._values.error
        self.item.funcargs.update(self._values)

    def call(self) -> bool:
        __tracebackhide__ = True
        if self._error:
            raise self._error
        return True

    def take_in(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        super().take_in(report, call)
        if self._episode and call.when == "call":
            report.duration = self._episode.seconds
            show_log(report, self._log)

    def tear_down(self) -> None:
        if self._outcome:
            self._run_finalizers()

    def drop(self) -> None:
        self._leave_episode()
        with suppress(Exception):  # no report is left to carry it
            self._run_finalizers()

    def report(self, nextitem: pytest.Item | None, tear_down: Callable[[], None]) -> None:
        self.drop()  # the fixtures of a further episode that was cut off
        super().report(nextitem, tear_down)

    def _run_finalizers(self) -> None:
        with ExitStack() as stack:
            while self._finalizers:
                stack.callback(self._finalizers.pop(0))


def _error_of(body: Callable[[], object]) -> BaseException | None:
    try:
        body()
    except BaseException as error:
        return error
    return None
