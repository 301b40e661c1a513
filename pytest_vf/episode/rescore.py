"""Scores a recorded episode with today's rewards. The model under test is not called."""

from collections.abc import Mapping
from typing import Any

from pytest_vf.config.secrets import redact
from pytest_vf.episode.calling import Caller
from pytest_vf.episode.job import Job
from pytest_vf.episode.scoring import score
from pytest_vf.episode.state import blank_episode, own_copy, restore_state
from pytest_vf.errors import Fault
from pytest_vf.records.episode import Episode, Error, Previous


async def rescore(
    job: Job, fixtures: Mapping[str, Any], old: Episode, let_through: tuple[type[BaseException], ...]
) -> Episode:
    taken = {name: getattr(old, name) for name in ("state", "unrecorded", "timing", "traces")}
    episode = blank_episode(job).model_copy(update={**taken, "previous": Previous(reward=old.reward)})
    if old.error and old.error.phase != "scoring":
        episode.error = old.error
    elif problem := _mismatch(job, episode, old):
        episode.error = Error(kind="task", message=f"{problem} Play the episode again.", phase="run")
    else:
        try:
            restore_state(task := own_copy(job.task), old)
            offered = {**fixtures, "episode": episode, "trace": episode.traces[-1]}
            await score(episode, job, Caller(task, offered, let_through), old)
        except Fault as fault:
            episode.error = Error(kind=fault.kind, message=redact(str(fault)), phase="scoring")
    return episode


def _mismatch(job: Job, new: Episode, old: Episode) -> str | None:
    """A corrected answer can be applied to an old reply. A new question cannot."""
    if new.task.hash == old.task.hash:
        return None
    prompt = new.task.data["prompt"]
    if prompt is None or prompt != old.task.data.get("prompt"):
        return "The task has changed, and the recorded reply may answer another question."
    if any(hook.needs_runtime for hook in job.hooks.rewards):
        return "The task has changed, and a reward of it needs the runtime."
    return None
