"""Checks a task without a model: its `solve` must solve it, and doing nothing must not."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from pytest_vf.config.secrets import redact
from pytest_vf.episode.context import EpisodeContext, Fixtures, Models, Shared
from pytest_vf.episode.job import Job
from pytest_vf.episode.play import Outcome, open_episode, run_task, score_group
from pytest_vf.episode.rewards import fail
from pytest_vf.episode.roles import Role
from pytest_vf.errors import ConfigError, Fault
from pytest_vf.models.endpoints import find_endpoint, split_name
from pytest_vf.models.replay import Scripted
from pytest_vf.models.upstream import Upstream
from pytest_vf.records.episode import Episode, reaches
from pytest_vf.tasks.hooks import MAIN_ROLE, Hook
from pytest_vf.text import clip

_STAND_IN = "(no model)"
_REASON_LENGTH = 4000


async def validate_job(shared: Shared, job: Job, fixtures: Fixtures, timeout: float | None) -> Outcome:
    script = _Script(partial(shared.upstreams.for_role, job, 0, None))
    left_out = needing_a_model(job)
    solving = EpisodeContext(shared, job, 0, fixtures, script.solving)
    idle = EpisodeContext(shared, job, 1, fixtures, script.idle)
    async with open_episode(solving) as cleanup:
        await run_task(solving, cleanup, timeout, script.solve, left_out)
    if not solving.episode.error:
        async with open_episode(idle) as cleanup:
            await run_task(idle, cleanup, timeout, None, left_out)
        if not idle.episode.error:
            await score_group([solving, idle], left_out)
        if problem := _problem_with(job, solving.episode, idle.episode):
            fail(solving.episode, problem, None)
            _add_files_of(idle.episode, solving.episode)
    return Outcome.of([solving])


class _Script:
    """What each role says: what `solve` returned, and otherwise nothing. Only a judge has a model."""

    def __init__(self, live: Models) -> None:
        self._live = live
        self._replies: dict[str, list[Any]] = {}

    async def solve(self, context: EpisodeContext) -> None:
        given = await context.call(context.job.hooks.solve) if context.job.hooks.solve else None
        by_role = given if isinstance(given, Mapping) else {MAIN_ROLE: given}
        for role, replies in by_role.items():
            if role not in (MAIN_ROLE, *context.job.hooks.roles):
                raise Fault("task", f"solve gave replies for {role!r}, which is no role of this task.")
            if replies is None:
                replies = []
            elif not isinstance(replies, list | tuple):
                replies = [replies]
            self._replies[role] = [reply if isinstance(reply, dict) else str(reply) for reply in replies]

    def solving(self, role: Role, grading: bool) -> Upstream:
        if grading and can_judge(role):
            return self._live(role, grading)
        return Scripted(self._replies.get(role.name) or ["" if role.under_test else _STAND_IN])

    def idle(self, role: Role, grading: bool) -> Upstream:
        return Scripted([""]) if role.under_test else self.solving(role, grading)


def needing_a_model(job: Job) -> list[Hook]:
    """Give the hooks that grade with a role which has no model to call."""
    graders = (hook for hook in job.hooks.all if hook.grades)
    return [hook for hook in graders if not all(can_judge(job.resolved.role(name)) for name in hook.roles)]


def can_judge(role: Role) -> bool:
    """Whether a role has a model to call. A taskset must still validate where its judge has no key."""
    scheme = split_name(role.model or "")[0]
    if role.under_test or not role.model or role.lacks_its_harness or scheme == "replay":
        return False
    if role.config.cache_mode == "offline":
        return False
    try:
        return scheme == "local" or not find_endpoint(role.model, role.config).lacks_key
    except ConfigError:
        return False


def _problem_with(job: Job, solving: Episode, idle: Episode) -> Fault | None:
    """Say what is wrong with a task, if anything.

    A reward that needs a model is taken to be right: at its best for `solve`, and at its worst for nothing.
    """
    if solving.error or solving.reward is None:
        return None
    if idle.error or idle.reward is None:
        assert idle.error
        return Fault(idle.error.kind, f"When the agent does nothing: {idle.error.message}")
    left_out = (hook for hook in needing_a_model(job) if hook.kind != "metric")
    ends = [sorted(hook.weight * end for end in hook.range) for hook in left_out]
    if job.hooks.solve and not reaches(solving.reward + math.fsum(end[1] for end in ends), job.solved_at):
        return Fault("task", f"solve does not solve the task: {_scores(solving, job)}")
    if reaches(idle.reward + math.fsum(end[0] for end in ends), job.solved_at):
        return Fault("task", f"Doing nothing solves the task: {_scores(idle, job)}")
    return None


def _scores(episode: Episode, job: Job) -> str:
    """Say what each reward gave, and then why."""
    scores = ", ".join(f"{name} gave {part.score:g}" for name, part in episode.rewards.items())
    lines = [f"{scores}; solved_at is {job.solved_at:g}."]
    for name, part in episode.rewards.items():
        if part.reason:
            lines.append(f"{name}: {clip(redact(part.reason), _REASON_LENGTH)}")
    return "\n".join(lines)


def _add_files_of(idle: Episode, solving: Episode) -> None:
    """Keep the files of the play that did nothing, which has no record of its own."""
    assert idle._attachments
    for name, data in list(idle._attachments.contents.items()):
        solving.attach(f"doing-nothing/{name}", data)
