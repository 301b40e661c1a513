"""The item of a taskset. Its episode's record comes first, and pytest's reports are made from that."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.episode.play import Outcome
from pytest_vf.errors import Fault, describe
from pytest_vf.plugin import private
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.plugin.play.fixtures import NoSetup
from pytest_vf.plugin.play.logs import show_log, start_log
from pytest_vf.plugin.play.pending import Pending
from pytest_vf.records.episode import Episode
from pytest_vf.report.transcript import explain_episode
from pytest_vf.run.worker import Ticket


class TaskItem(Pending):
    """It is reported through pytest's stock protocol, whose call phase replays the result."""

    def __init__(
        self,
        item: pytest.Item,
        job: Job,
        link: WorkerConnection,
        fixtures: Mapping[str, Any] | NoSetup,
        start: Callable[[Pending], None],
    ) -> None:
        super().__init__(item, job, link)
        self._fixtures = fixtures
        self._start = start
        self._timeout = private.timeout_of(item)
        self._outcome: Outcome | None = None
        self._error: BaseException | None = None
        """A skip from one of the task's hooks, or a bug of ours."""
        self._is_due_again = False
        """Whether the next call phase must play it. A scored episode never is: that would raise the mean."""
        self._span: tuple[float, float] | None = None
        self._log: Sequence[str] = ()

    async def play(self, ticket: Ticket | None) -> None:
        self._log = start_log()
        if ticket is None and isinstance(self._fixtures, NoSetup):
            return
        try:
            await super().play(ticket)
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._outcome = None
            self._error = error

    async def _play_own_episode(self, ticket: Ticket) -> bool:
        outcome = await self._play_episode(ticket)
        if outcome is None:
            return False
        self._outcome = outcome
        self._error = None
        self._span = _span_of(outcome)
        self._is_due_again = isinstance(self._fixtures, NoSetup)
        return not self._is_due_again

    async def _play_episode(self, ticket: Ticket) -> Outcome | None:
        if isinstance(self._fixtures, NoSetup):
            return await self._worker.in_slot(ticket, partial(_unplayed, self._fixtures))
        fixtures = {name: self._fixtures[name] for name in self._job.hooks.fixtures}
        return await self._worker.play(ticket, fixtures, self._timeout)

    @property
    def has_a_result(self) -> bool:
        return self._outcome is not None or self._error is not None

    def report(self, nextitem: pytest.Item | None, tear_down: Callable[[], None]) -> None:
        self.item.config.hook.pytest_runtest_protocol(item=self.item, nextitem=nextitem)

    def call(self) -> bool:
        """End the call phase as the episode ended."""
        __tracebackhide__ = True
        if self._is_due_again:  # a rerun plugin asks for that, or its setup failed only the first time
            self._play_again()
        if self._error:
            self._is_due_again = True
            raise self._error
        if not (self._outcome and self._outcome.episodes):
            pytest.skip("its first setup was skipped")
        episode = _worst(self._outcome)
        self._is_due_again = episode.error is not None
        if episode.error:
            fault = self._outcome.fault
            if fault and fault.__cause__ and self.item.config.getoption("usepdb", False):
                raise fault.__cause__  # whose traceback ends in the user's code
            headline = f"{episode.error.kind} error: {episode.error.message}"
        elif episode.status == "unsolved" and self._is_strict:
            private.forbid_reruns(self.item)
            headline = _why_unsolved(episode, self._job)
        elif self._unconfirmed:
            private.forbid_reruns(self.item)
            headline = self._unconfirmed
        else:
            return True
        pytest.fail(explain_episode(headline, episode, self._worker.shared.run_folder), pytrace=False)

    def _play_again(self) -> None:
        """Play it and wait. Other items that end meanwhile are reported after this one."""
        self._fixtures = getattr(self.item, "funcargs", {})
        self._start(self)
        others = []
        while not self._worker.is_stopped:
            arrival = self._link.inbox.get()
            if arrival is self:
                break
            others.append(arrival)
        for other in others:
            self._link.inbox.put(other)

    @property
    def _is_strict(self) -> bool:
        cell = self._link.plan.cells[self._cell]
        return cell.rules.strict or self._job.task.id in cell.strict_tasks

    def take_in(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        if self._outcome and self._outcome.episodes:
            self._add_the_status(report, call, self._outcome)
        if call.when == "call" and self._span:
            report.start, report.stop = self._span
            report.duration = report.stop - report.start
            show_log(report, self._log)

    def _add_the_status(self, report: Any, call: pytest.CallInfo[None], outcome: Outcome) -> None:
        is_error = not outcome.is_scored
        if is_error and call.excinfo and hasattr(report, "wasxfail"):  # xfail is for wrong answers
            report.outcome = "failed"
            del report.wasxfail
        if call.when == "call" or (call.when == "setup" and report.failed and is_error):
            is_valid = self._job.resolved.config.validating and not is_error
            report.vf_status = "valid" if is_valid else _worst(outcome).status


async def _unplayed(setup: NoSetup, job: Job) -> Outcome:
    """Give the outcome of a job whose fixtures were skipped or failed."""
    if setup.is_skip:
        return Outcome([])
    return Outcome.broken(job, Fault("task", describe(setup.error)))


def _span_of(outcome: Outcome) -> tuple[float, float]:
    """Give the start and the end to report for episodes that have just ended."""
    now = time.time()
    timings = [episode.timing for episode in outcome.episodes]
    # The rollouts of a group overlap, so their sum may be more than the time that has passed.
    passed = now - min((timing.start for timing in timings), default=now)
    played = min(passed, sum(timing.total for timing in timings))
    return now - max(0, played), now


def _why_unsolved(episode: Episode, job: Job) -> str:
    parts = ", ".join(f"{name} {part.score:g}" for name, part in episode.rewards.items())
    lines = [f"unsolved: the reward is {episode.reward:g}, under {job.solved_at:g} ({parts})"]
    lines += [f"{name}: {part.reason}" for name, part in episode.rewards.items() if part.reason]
    return "\n".join(lines)


def _worst(outcome: Outcome) -> Episode:
    """Give the episode that decides the item of a group."""
    return min(outcome.episodes, key=lambda episode: ("error", "unsolved", "solved").index(episode.status))
