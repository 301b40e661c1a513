"""One episode between its launch and its report."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import pytest

from pytest_vf.config.secrets import keys_in, redact
from pytest_vf.episode.job import Job
from pytest_vf.episode.player import Outcome, Player
from pytest_vf.episode.scoring import fail
from pytest_vf.episode.state import blank_episode
from pytest_vf.errors import Fault, describe
from pytest_vf.interception.meter import Abandoned
from pytest_vf.plugin import private
from pytest_vf.plugin.play.logs import start_log
from pytest_vf.records.episode import Episode
from pytest_vf.records.folder import to_line
from pytest_vf.report.transcript import explain_episode
from pytest_vf.run.rescore import Rescore
from pytest_vf.text import printable


@dataclass(eq=False)
class PendingEpisode:
    item: pytest.Item
    job: Job
    strict: bool
    slot: Future[None] = field(default_factory=Future)
    result: Outcome | BaseException | None = None
    """None until the episode ends, and for ever if it is cancelled."""
    replayed: bool = False
    _span: tuple[float, float] | None = None
    _log: Sequence[str] = field(default=(), repr=False)

    async def play(self, player: Player, fixtures: Mapping[str, Any], rescore: Rescore | None) -> None:
        if not self.slot.done() or self.slot.cancelled():
            await asyncio.wrap_future(self.slot)
        start, self._log = time.time(), start_log()
        try:
            if rescore:
                self.result = await player.rescore(self.job, fixtures, rescore.episodes_of(self.job))
            else:
                act = player.validate if self.job.resolved.config.validating else player.play
                self.result = await act(self.job, fixtures, private.timeout_of(self.item))
        except asyncio.CancelledError:
            raise
        except Abandoned:
            return
        except BaseException as error:  # pytest.skip, or a bug of ours
            self.result = error
        self._span = (start, time.time())

    @property
    def is_scored(self) -> bool:
        return isinstance(self.result, Outcome) and not any(e.error for e in self.result.episodes)

    def replay(self) -> None:
        """End the test's call as the episode ended."""
        self.replayed = True
        if isinstance(self.result, BaseException):
            raise self.result
        assert self.result
        episode = _worst(self.result)
        if episode.error:
            headline = f"{episode.error.kind} error: {episode.error.message}"
        elif self.strict and episode.status == "unsolved":
            parts = ", ".join(f"{name} {part.score:g}" for name, part in episode.rewards.items())
            headline = f"unsolved: the reward is {episode.reward:g}, under {self.job.solved_at:g} ({parts})"
        else:
            return
        pytest.fail(explain_episode(headline, episode), pytrace=False)

    def attach_to(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        """Put the record on the report, which takes it to the controller."""
        if report.failed and keys_in(text := report.longreprtext):  # --showlocals shows the replies
            report.longrepr = redact(text)
        if call.when == "call" and self._span:
            report.start, report.stop = self._span
            report.duration = report.stop - report.start
            if self._log and report.failed:
                report.sections.append(("Captured log episode", printable(redact("\n".join(self._log)))))
        if call.when == "call" and isinstance(self.result, Outcome):
            outcome = self.result
        elif call.when != "teardown" and call.excinfo and report.failed:
            outcome = Outcome([blank_episode(self.job, rollout) for rollout in self.job.rollouts])
            for episode in outcome.episodes:
                fail(
                    episode,
                    Fault("task" if call.when == "setup" else "runner", describe(call.excinfo.value)),
                    None,
                )
        else:
            return
        status = "valid" if self.is_scored and self.job.resolved.config.validating else _worst(outcome).status
        vars(report).update(
            vf_records=list(map(to_line, outcome.episodes)), vf_status=status, vf_fatal=outcome.fatal
        )


def _worst(outcome: Outcome) -> Episode:
    """A group's item ends as the worst of its episodes."""
    return min(outcome.episodes, key=lambda episode: ("error", "unsolved", "solved").index(episode.status))
