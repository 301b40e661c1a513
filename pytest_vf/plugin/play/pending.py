"""One episode between its launch and its report."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import pytest

from pytest_vf.config.secrets import keys_in, redact
from pytest_vf.episode.context import Fixtures
from pytest_vf.episode.job import Job
from pytest_vf.episode.play import Outcome
from pytest_vf.errors import Fault, describe
from pytest_vf.plugin import private
from pytest_vf.plugin.play.fixtures import NoSetup
from pytest_vf.plugin.play.logs import show_log, start_log
from pytest_vf.records.episode import Episode
from pytest_vf.report.transcript import explain_episode
from pytest_vf.run.worker import Ticket, Worker


@dataclass(eq=False, repr=False)
class PendingEpisode:
    item: pytest.Item
    job: Job
    strict: bool
    result: Outcome | BaseException | None = None
    """None until the episode ends, and for ever if it is cancelled."""
    is_due_again: bool = False
    """Whether the next call phase must play it. A scored episode never is, as that would inflate the mean."""
    _unconfirmed: str | None = None
    _span: tuple[float, float] | None = None
    _log: Sequence[str] = field(default=())

    async def play(
        self, worker: Worker, cell: int, ticket: Ticket | None, fixtures: Fixtures | NoSetup
    ) -> None:
        """In a further pass there is no ticket, since the item's own episode is scored."""
        self._log, timeout, outcome = start_log(), private.timeout_of(self.item), None
        try:
            if ticket and isinstance(fixtures, NoSetup):
                outcome = await worker.in_slot(ticket, partial(_unplayed, fixtures))
            elif ticket and not isinstance(fixtures, NoSetup):
                outcome = await worker.play(ticket, fixtures, timeout)
            if outcome:
                self._ended_with(outcome)
                self.is_due_again = isinstance(fixtures, NoSetup)
            if (outcome or not ticket) and not isinstance(fixtures, NoSetup):
                self._unconfirmed = await worker.confirm(self.item.nodeid, cell, self.job, fixtures, timeout)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # pytest.skip, or a bug of ours
            self.result = error

    def _ended_with(self, outcome: Outcome) -> None:
        now = time.time()
        timings = [episode.timing for episode in outcome.episodes]
        # The rollouts of a group overlap, so their sum may be more than the time that has passed.
        passed = now - min((timing.start for timing in timings), default=now)
        played = max(0, min(passed, sum(timing.total for timing in timings)))
        self.result, self._span = outcome, (now - played, now)

    def replay(self) -> None:
        """End the test's call as the episode ended."""
        __tracebackhide__ = True
        if isinstance(self.result, BaseException):
            self.is_due_again = True
            raise self.result
        if not (self.result and self.result.episodes):
            pytest.skip("its first setup was skipped")
        episode, fault = _worst(self.result), self.result.fault
        self.is_due_again = episode.error is not None
        if episode.error:
            if fault and fault.__cause__ and self.item.config.getoption("usepdb", False):
                raise fault.__cause__  # whose traceback ends in the user's code
            headline = f"{episode.error.kind} error: {episode.error.message}"
        elif self.strict and episode.status == "unsolved":
            private.forbid_reruns(self.item)
            parts = ", ".join(f"{name} {part.score:g}" for name, part in episode.rewards.items())
            headline = f"unsolved: the reward is {episode.reward:g}, under {self.job.solved_at:g} ({parts})"
            headline += "".join(
                f"\n{name}: {part.reason}" for name, part in episode.rewards.items() if part.reason
            )
        elif self._unconfirmed:
            private.forbid_reruns(self.item)
            headline = self._unconfirmed
        else:
            return
        pytest.fail(explain_episode(headline, episode), pytrace=False)

    def attach_to(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        is_error = (
            isinstance(self.result, Outcome) and bool(self.result.episodes) and not self.result.is_scored
        )
        if is_error and call.excinfo and hasattr(report, "wasxfail"):  # xfail is for wrong answers
            report.outcome = "failed"
            del report.wasxfail
        if report.failed and keys_in(text := report.longreprtext):  # --showlocals shows the replies
            report.longrepr = redact(text)
        if call.when == "call" and self._span:
            report.start, report.stop = self._span
            report.duration = report.stop - report.start
            show_log(report, self._log)
        if isinstance(self.result, Outcome) and self.result.episodes:
            is_scored = self.result.is_scored
            if call.when == "call" or (call.when == "setup" and report.failed and not is_scored):
                is_valid = is_scored and self.job.resolved.config.validating
                vars(report)["vf_status"] = "valid" if is_valid else _worst(self.result).status


async def _unplayed(setup: NoSetup, job: Job) -> Outcome:
    return Outcome([]) if setup.is_skip else Outcome.broken(job, Fault("task", describe(setup.error)))


def _worst(outcome: Outcome) -> Episode:
    """A group's item ends as the worst of its episodes."""
    return min(outcome.episodes, key=lambda episode: ("error", "unsolved", "solved").index(episode.status))
