"""Scores recorded episodes with today's rewards. The model under test is not called."""

from collections.abc import Sequence
from functools import partial

from pytest_vf.episode.context import EpisodeContext, Fixtures, Shared
from pytest_vf.episode.job import Job
from pytest_vf.episode.play import Outcome, score, score_group, writing_the_cache
from pytest_vf.episode.rewards import fail
from pytest_vf.episode.state import own_copy, restore_state
from pytest_vf.errors import Fault
from pytest_vf.records.episode import WHY_NOT_AGAIN, Episode, Previous, Score
from pytest_vf.tasks.hooks import Hook


async def rescore_job(shared: Shared, job: Job, fixtures: Fixtures, olds: Sequence[Episode]) -> Outcome:
    """Score the recorded rollouts of one job again."""
    contexts: list[EpisodeContext] = []
    with writing_the_cache(contexts):
        for old in olds:
            models = partial(shared.upstreams.for_role, job, old.rollout, old)
            contexts.append(EpisodeContext(shared, job, old.rollout, fixtures, models))
            await _rescore(contexts[-1], old)
        await score_group(contexts)
    return Outcome.of(contexts)


async def _rescore(context: EpisodeContext, old: Episode) -> None:
    job = context.job
    episode = context.episode
    # The runtime is gone, so a hook that needs it keeps its old result.
    kept = [hook for hook in job.hooks.rewards + job.hooks.metrics if job.needs_runtime(hook)]
    for name in ("state", "state_literals", "unrecorded", "timing", "network", "main_trace", "redacted"):
        setattr(episode, name, getattr(old, name))
    episode.files = dict(old.files)  # the run copies them into its own folder
    kept_names = {hook.name for hook in kept}
    episode.traces = [trace for trace in old.traces if trace.grades is None or trace.grades in kept_names]
    episode.previous = Previous(reward=old.reward)
    if old.error and old.error.phase != "scoring":
        episode.error = old.error
    elif problem := _mismatch(job, episode, old):
        fail(episode, Fault("task", f"{problem} Play the episode again."), "run")
    else:
        try:
            context.task = own_copy(job.task)
            restore_state(context.task, old)
            for hook in kept:
                _keep(hook, episode, old)
            await score(context, left_out=kept)
        except Fault as fault:
            if old.unrecorded and fault.kind == "task":
                names = ", ".join(map(repr, old.unrecorded))
                advice = f"The record could not hold {names}. If scoring needs that, play the episode again."
                fault.args = (f"{advice} {fault}",)
            context.fault = fault
            fail(episode, fault, "scoring")


def _keep(hook: Hook, episode: Episode, old: Episode) -> None:
    """Copy a hook's old result into the episode. A reward gets today's weight."""
    part = old.rewards.get(hook.name)
    if hook.kind == "metric":
        episode.metrics |= {n: value for n, value in old.metrics.items() if n.partition(".")[0] == hook.name}
    elif part and hook.range[0] <= part.score <= hook.range[1]:
        episode.rewards[hook.name] = Score(
            score=part.score, weight=hook.weight, reason=part.reason, labels=part.labels, kept=True
        )
    else:
        raise Fault(
            "task", f"{hook} needs the runtime, and has no old score to keep. Play the episode again."
        )


def _mismatch(job: Job, new: Episode, old: Episode) -> str | None:
    """Say why an old episode cannot be scored for today's task. A new answer is fine, a new question not."""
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
