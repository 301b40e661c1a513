"""The three things that can be done with a job: play it, rescore it and validate it."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pytest_vf.episode.context import EpisodeContext, Models, Shared
from pytest_vf.episode.job import Job
from pytest_vf.episode.play import Play
from pytest_vf.episode.rescore import rescore
from pytest_vf.episode.scoring import fail, score_group
from pytest_vf.episode.state import own_copy
from pytest_vf.episode.validation import Script, needing_a_model, problem_with
from pytest_vf.records.episode import Episode
from pytest_vf.tasks.hooks import Hook

Fixtures = Mapping[str, Any]
_STARTS_AT_ONCE = 16


@dataclass(frozen=True)
class Outcome:
    episodes: list[Episode]
    fatal: bool = False


@dataclass
class Player(Shared):
    starting: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_STARTS_AT_ONCE))
    """Episodes that start together would step together, and none would call its model until all could."""

    async def play(self, job: Job, fixtures: Fixtures, timeout: float | None = None) -> Outcome:
        async with self.starting:
            await asyncio.sleep(0)
        models = [partial(self.upstreams.for_role, job, rollout, None) for rollout in job.rollouts]
        plays = [
            Play(self, job, rollout, fixtures, own) for rollout, own in zip(job.rollouts, models, strict=True)
        ]
        for play in plays:  # in turn, since a group holds one slot
            await play.through(timeout)
            if play.fatal:
                return Outcome([play.episode], fatal=True)
        episodes = [play.episode for play in plays]
        await self._score_group(job, fixtures, episodes, models[0])
        return Outcome(episodes)

    async def rescore(self, job: Job, fixtures: Fixtures, olds: Sequence[Episode]) -> Outcome:
        models = [partial(self.upstreams.for_role, job, old.rollout, old) for old in olds]
        episodes = [
            await rescore(self, job, fixtures, old, own) for old, own in zip(olds, models, strict=True)
        ]
        await self._score_group(job, fixtures, episodes, models[0])
        return Outcome(episodes)

    async def validate(self, job: Job, fixtures: Fixtures, timeout: float | None = None) -> Outcome:
        script, left_out = Script(), needing_a_model(job.hooks)
        solving = Play(self, job, 0, fixtures, script.solving)
        idle = Play(self, job, 1, fixtures, script.idle)
        solving.before_run = script.solve
        for play in (solving, idle):
            play.left_out = left_out
            await play.through(timeout)
            if solving.episode.error:
                return Outcome([solving.episode], solving.fatal)
        if not idle.episode.error:
            await self._score_group(job, fixtures, [solving.episode, idle.episode], script.idle, left_out)
        if problem := problem_with(job, solving.episode, idle.episode):
            fail(solving.episode, problem, None)
        return Outcome([solving.episode])

    async def close(self) -> None:
        await self.server.close()
        await self.upstreams.close()

    async def _score_group(
        self,
        job: Job,
        fixtures: Fixtures,
        episodes: list[Episode],
        models: Models,
        left_out: Collection[Hook] = (),
    ) -> None:
        if job.hooks.group_rewards and not all(episode.error for episode in episodes):
            await score_group(
                EpisodeContext(self, job, episodes[0], own_copy(job.task), fixtures, models),
                episodes,
                left_out,
            )
