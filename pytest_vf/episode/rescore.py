"""Scores a recorded episode with today's rewards. The model under test is not called."""

from collections.abc import Mapping
from typing import Any

from pytest_vf.episode.context import EpisodeContext, Models, Shared
from pytest_vf.episode.job import Job
from pytest_vf.episode.scoring import fail, score
from pytest_vf.episode.state import blank_episode, own_copy, restore_state
from pytest_vf.errors import Fault
from pytest_vf.records.episode import Episode, Previous
from pytest_vf.records.redaction import WHY_NOT_AGAIN


async def rescore(
    shared: Shared, job: Job, fixtures: Mapping[str, Any], old: Episode, models: Models
) -> Episode:
    kept = {hook.name for hook in job.hooks.all if hook.grades and job.needs_runtime(hook)}
    taken = {name: getattr(old, name) for name in ("state", "unrecorded", "timing", "network", "main_trace")}
    episode = blank_episode(job, old.rollout).model_copy(update=taken)
    episode.traces = [trace for trace in old.traces if trace.grades is None or trace.grades in kept]
    episode.previous, episode.redacted = Previous(reward=old.reward), old.redacted
    if old.error and old.error.phase != "scoring":
        episode.error = old.error
    elif problem := _mismatch(job, episode, old):
        fail(episode, Fault("task", f"{problem} Play the episode again."), "run")
    else:
        try:
            restore_state(task := own_copy(job.task), old)
            await score(EpisodeContext(shared, job, episode, task, fixtures, models), old)
        except Fault as fault:
            fail(episode, fault, "scoring")
    return episode


def _mismatch(job: Job, new: Episode, old: Episode) -> str | None:
    """A corrected answer can be applied to an old reply. A new question cannot."""
    if old.redacted and any(hook.grades and not job.needs_runtime(hook) for hook in job.hooks.all):
        return f"The record {WHY_NOT_AGAIN}"
    if new.task.hash == old.task.hash:
        return None
    prompt = new.task.data["prompt"]
    if prompt is None or prompt != old.task.data.get("prompt"):
        return "The task has changed, and the recorded reply may answer another question."
    if any(job.needs_runtime(hook) for hook in job.hooks.rewards):
        return "The task has changed, and a reward of it needs the runtime."
    return None
