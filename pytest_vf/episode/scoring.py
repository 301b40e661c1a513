"""From played episodes to their rewards."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from pytest_vf.config.secrets import redact
from pytest_vf.episode.calling import as_metrics, as_score
from pytest_vf.episode.context import EpisodeContext
from pytest_vf.episode.job import Job
from pytest_vf.errors import Fault
from pytest_vf.records.episode import Episode, Error, Phase, Score
from pytest_vf.records.tolerance import reaches
from pytest_vf.records.trace import Trace
from pytest_vf.tasks.hooks import Hook


async def score(context: EpisodeContext, old: Episode | None = None, left_out: Collection[Hook] = ()) -> None:
    """With `old`, this is a rescore, and what needs the runtime is taken from there."""
    episode, job = context.episode, context.job
    faults: list[Fault] = []
    for hook in (hook for hook in job.hooks.rewards + job.hooks.metrics if hook not in left_out):
        with _noting(faults):
            if old and job.needs_runtime(hook):
                _keep(hook, episode, old)
            elif hook.kind == "reward":
                episode.rewards[hook.name] = as_score(
                    hook, await context.call(hook, trace=_main_trace(episode))
                )
            else:
                episode.metrics |= as_metrics(hook, await context.call(hook, trace=_main_trace(episode)))
    if faults:
        raise next((fault for fault in faults if fault.fatal), faults[0])
    _sum_up(episode, job)


async def score_group(
    context: EpisodeContext, episodes: Sequence[Episode], left_out: Collection[Hook] = ()
) -> None:
    """A group is scored whole or not at all: without one member, the others' values would differ."""
    try:
        if broken := next((episode for episode in episodes if episode.error), None):
            assert broken.error
            cause = f"Rollout {broken.rollout} of its group has an error: {broken.error.message}"
            raise Fault(broken.error.kind, cause)
        traces = list(map(_main_trace, episodes))
        for hook in (hook for hook in context.job.hooks.group_rewards if hook not in left_out):
            given = await context.call(hook, episodes=list(episodes), traces=traces)
            values = (
                list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else []
            )
            if len(values) != len(episodes):
                raise Fault("task", f"{hook} must give a list of {len(episodes)}: a value for each rollout.")
            for episode, value in zip(episodes, values, strict=True):
                episode.rewards[hook.name] = as_score(hook, value)
    except Fault as fault:
        for episode in (episode for episode in episodes if not episode.error):
            fail(episode, fault, "scoring")
    else:
        for episode in episodes:
            _sum_up(episode, context.job)


def fail(episode: Episode, fault: Fault, phase: Phase | None) -> None:
    episode.status, episode.reward = "error", None
    episode.error = Error(kind=fault.kind, message=redact(str(fault)), phase=phase)


def _main_trace(episode: Episode) -> Trace:
    assert episode.main_trace is not None
    return episode.traces[episode.main_trace]


def _sum_up(episode: Episode, job: Job) -> None:
    episode.reward = math.fsum(part.score * part.weight for part in episode.rewards.values())
    episode.status = "solved" if reaches(episode.reward, job.solved_at) else "unsolved"


@contextmanager
def _noting(faults: list[Fault]) -> Iterator[None]:
    """The other rewards are still computed: the runtime will be gone when the broken one is mended."""
    try:
        yield
    except Fault as fault:
        faults.append(fault)


def _keep(hook: Hook, episode: Episode, old: Episode) -> None:
    part = old.rewards.get(hook.name)
    if hook.kind == "metric":
        episode.metrics |= {
            name: value for name, value in old.metrics.items() if name.partition(".")[0] == hook.name
        }
    elif part and hook.range[0] <= part.score <= hook.range[1]:
        episode.rewards[hook.name] = Score(
            score=part.score, weight=hook.weight, reason=part.reason, kept=True
        )
    else:
        raise Fault(
            "task", f"{hook} needs the runtime, and has no old score to keep. Play the episode again."
        )
