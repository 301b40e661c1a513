"""From a played episode to its reward."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_vf.episode.calling import Caller
from pytest_vf.episode.job import Job, reaches
from pytest_vf.errors import Fault
from pytest_vf.records.episode import Episode, Score
from pytest_vf.tasks.hooks import Hook


async def score(episode: Episode, job: Job, caller: Caller, old: Episode | None = None) -> None:
    """With `old`, this is a rescore, and what needs the runtime is taken from there."""
    faults: list[Fault] = []
    for hook in job.hooks.rewards:
        with _noting(faults):
            if old and hook.needs_runtime:
                episode.rewards[hook.name] = _kept(hook, old)
            else:
                episode.rewards[hook.name] = Score(score=await caller.reward(hook), weight=hook.weight)
    for hook in job.hooks.metrics:
        with _noting(faults):
            kept = old is not None and hook.needs_runtime
            episode.metrics[hook.name] = (
                old.metrics.get(hook.name) if old and kept else await caller.metric(hook)
            )
    if faults:
        raise faults[0]
    episode.reward = math.fsum(part.score * part.weight for part in episode.rewards.values())
    episode.status = "solved" if reaches(episode.reward, job.solved_at) else "unsolved"


@contextmanager
def _noting(faults: list[Fault]) -> Iterator[None]:
    """The other rewards are still computed: the runtime will be gone when the broken one is mended."""
    try:
        yield
    except Fault as fault:
        faults.append(fault)


def _kept(hook: Hook, old: Episode) -> Score:
    low, high = hook.range
    if hook.name not in old.rewards or not low <= old.rewards[hook.name].score <= high:
        raise Fault(
            "task", f"{hook} needs the runtime, and has no old score to keep. Play the episode again."
        )
    return Score(score=old.rewards[hook.name].score, weight=hook.weight, kept=True)
