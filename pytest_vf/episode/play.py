"""One episode from top to bottom: open it, run its body, record any fault, and clean up.

The body is a task's hooks (`run_task`), or an eval test (`eval_episode.py`).
"""

import asyncio
import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pytest_vf.episode.context import EpisodeContext, Fixtures, Shared
from pytest_vf.episode.job import Job
from pytest_vf.episode.rewards import as_metrics, as_score, fail, main_trace, sum_up
from pytest_vf.episode.roles import ConfiguredRuntime, Role
from pytest_vf.episode.state import blank_episode, own_copy, record_state
from pytest_vf.episode.work_diff import DIFF, diffs_wanted, keep_diff, start_diff
from pytest_vf.errors import Fault, describe
from pytest_vf.grading.score import RULES_USED
from pytest_vf.records.episode import Episode
from pytest_vf.sandbox.runtime import Platform, Runtime
from pytest_vf.tasks.hooks import MAIN_ROLE, Hook
from pytest_vf.timing.clock import EPISODE_CLOCK, TimeLimit

T = TypeVar("T")
Body = Callable[[EpisodeContext, AsyncExitStack], Awaitable[None]]
"""What happens in an open episode. It leaves its clean-up on the stack."""


@dataclass(frozen=True)
class Outcome:
    """The episodes of one job."""

    episodes: list[Episode]
    fault: Fault | None = None
    """What made one of them an error."""

    @classmethod
    def of(cls, contexts: Sequence[EpisodeContext]) -> Self:
        return cls([c.episode for c in contexts], next((c.fault for c in contexts if c.fault), None))

    @classmethod
    def broken(cls, job: Job, fault: Fault) -> Self:
        """Make error records for a job that could not be played at all."""
        episodes = [blank_episode(job, rollout) for rollout in job.rollouts]
        for episode in episodes:
            fail(episode, fault, None)
        return cls(episodes, fault)

    @property
    def is_scored(self) -> bool:
        return bool(self.episodes) and not any(episode.error for episode in self.episodes)


async def play_job(
    shared: Shared, job: Job, fixtures: Fixtures, body: Body | None = None, at_once: int = 1
) -> Outcome:
    """Play each rollout of a job, up to `at_once` at a time. The body is by default its task's hooks."""
    contexts = [EpisodeContext(shared, job, rollout, fixtures) for rollout in job.rollouts]
    waiting = iter(contexts)

    async def take_turns() -> EpisodeContext | None:
        """Play rollouts until none is left. Give one whose fault would meet the others too."""
        for context in waiting:
            async with open_episode(context) as cleanup:
                await (body or run_task)(context, cleanup)
            if context.fault and context.fault.fatal:
                return context
        return None

    with writing_the_cache(contexts):
        fatal = await (take_turns() if at_once == 1 else _first_of(take_turns, at_once))
        if fatal:
            return Outcome.of([fatal])
        await score_group(contexts)
    return Outcome.of(contexts)


@asynccontextmanager
async def open_episode(context: EpisodeContext) -> AsyncIterator[AsyncExitStack]:
    """Time an episode, record any exception in the block as its error, and then clean up after it."""
    with _Timed(context.episode, "total"):
        async with AsyncExitStack() as cleanup:
            try:
                yield cleanup
            except Exception as error:
                context.fault = as_fault(error)
                fail(context.episode, context.fault, context.phase)


async def _first_of(work: Callable[[], Coroutine[Any, Any, T | None]], copies: int) -> T | None:
    """Run copies side by side, until one raises or gives something. A TaskGroup would wrap a skip."""
    running = {asyncio.create_task(work()) for _ in range(copies)}
    try:
        for ended in asyncio.as_completed(running):
            if result := await ended:
                return result
        return None
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


@contextmanager
def writing_the_cache(contexts: Sequence[EpisodeContext]) -> Iterator[None]:
    """Store the episodes' replies after the block, even if it is cut off, since they are paid for."""
    try:
        yield
    finally:
        for context in contexts:
            context.write_cache()


async def run_task(
    context: EpisodeContext,
    cleanup: AsyncExitStack,
    timeout: float | None = None,
    before_run: Callable[[EpisodeContext], Awaitable[None]] | None = None,
    left_out: Collection[Hook] = (),
) -> None:
    """Set a task up, run it and score it, apart from the hooks that are `left_out`."""
    episode = context.episode
    limit = TimeLimit(timeout, EPISODE_CLOCK) if timeout else nullcontext()
    try:
        async with limit as timer:
            with _Timed(episode, "setup"):
                await set_up(context, cleanup)
                await _start_diffs(context, cleanup)
            with _Timed(episode, "run"):
                if before_run:
                    await before_run(context)
                await _run(context)
                await _confirm_runtimes(context)
            await _keep_diffs(context)
            context.phase = "scoring"
            with _Timed(episode, "scoring"):
                record_state(episode, context.job.task, context.task)  # as a rescore must find it
                await score(context, left_out)
    except Exception:
        if context.phase != "scoring":
            record_state(episode, context.job.task, context.task)
            await _keep_diffs(context)
        if timer and timer.expired():
            raise Fault("runner", f"The episode took over {timeout} s (pytest-timeout).") from None
        raise


async def set_up(context: EpisodeContext, cleanup: AsyncExitStack) -> None:
    """Copy the task, start its runtimes, call its `setup`, and connect its tools."""
    job = context.job
    context.task = own_copy(job.task)
    if context.task.refusal:
        raise Fault("task", context.task.refusal)
    working = [role for role in job.roles if role.harness.runs_commands]
    if job.shares_runtime:
        sharing = [role for role in working if role.own_runtime is None]
        context.runtime = await _start_runtime(context, job.resolved.runtime, sharing, cleanup)
    for role in working:
        if role.own_runtime:
            context.own_runtimes[role.name] = await _start_runtime(context, role.own_runtime, [role], cleanup)
    if job.hooks.setup:
        await context.call(job.hooks.setup)
    await context.tools.connect(context.task, context.runtime, cleanup)
    context.phase = "run"
    for runtime in context.runtimes:
        await runtime.end_setup()


async def _start_runtime(
    context: EpisodeContext, configured: ConfiguredRuntime, roles: list[Role], cleanup: AsyncExitStack
) -> Runtime:
    async def install(platform: Platform) -> list[Path]:
        found = {}
        for role in roles:
            if path := await role.harness.install(platform):
                found[role.name] = path
        context.programs |= found
        return list(dict.fromkeys(found.values()))

    runtime = configured.kind(context.job.sandbox_in(configured))
    runtime.on_connection = context.note_connection
    runtime.run_name = context.run_name
    return await cleanup.enter_async_context(runtime.running(install))


async def _start_diffs(context: EpisodeContext, cleanup: AsyncExitStack) -> None:
    if context.job.resolved.config.diff:
        for runtime in context.runtimes:
            cleanup.enter_context(diffs_wanted(runtime))
            await start_diff(runtime)


async def _keep_diffs(context: EpisodeContext) -> None:
    if context.runtime:
        await keep_diff(context.episode, context.runtime)
    for role, runtime in context.own_runtimes.items():
        await keep_diff(context.episode, runtime, f"{role}/{DIFF}")


async def _run(context: EpisodeContext) -> None:
    returned = await context.call(context.job.hooks.run)
    traces = list(enumerate(context.episode.traces))
    own = [index for index, trace in traces if trace.agent == MAIN_ROLE]
    if not own:
        raise Fault("task", "run never ran the agent. Is an `await` missing?")
    context.episode.main_trace = next((index for index, trace in traces if trace is returned), own[-1])


async def _confirm_runtimes(context: EpisodeContext) -> None:
    try:
        for runtime in context.runtimes:
            await runtime.confirm_alive()
    except Fault:  # what was scored in a dying sandbox must not be kept by a rescore either
        context.phase = "run"
        context.episode.rewards = {}
        context.episode.metrics = {}
        raise


async def score(context: EpisodeContext, left_out: Collection[Hook] = ()) -> None:
    """Call the task's rewards and metrics, and sum the rewards up."""
    episode = context.episode
    faults: list[Fault] = []
    for hook in context.job.hooks.rewards + context.job.hooks.metrics:
        if hook in left_out:
            continue
        try:
            with _noting_our_rules([episode] if hook.kind == "reward" else []):
                value = await context.call(hook, trace=main_trace(episode))
            if hook.kind == "reward":
                episode.rewards[hook.name] = as_score(hook, value)
            else:
                episode.metrics |= as_metrics(hook.name, value)
        except Fault as fault:  # the others still run: the runtime will be gone when this one is mended
            faults.append(fault)
    await _confirm_runtimes(context)
    if faults:
        raise next((fault for fault in faults if fault.fatal), faults[0])
    sum_up(episode, context.job)


async def score_group(contexts: Sequence[EpisodeContext], left_out: Collection[Hook] = ()) -> None:
    """Call the group rewards. One error fails all, since the others' values depend on that rollout."""
    job = contexts[0].job
    episodes = [context.episode for context in contexts]
    if not job.hooks.group_rewards:
        return
    try:
        for episode in episodes:
            if error := episode.error:
                raise Fault(
                    error.kind, f"Rollout {episode.rollout} of its group has an error: {error.message}"
                )
        group = contexts[0].for_group()
        traces = list(map(main_trace, episodes))
        group.task = own_copy(job.task)
        for hook in job.hooks.group_rewards:
            if hook in left_out:
                continue
            with _noting_our_rules(episodes):
                given = await group.call(hook, episodes=list(episodes), traces=traces)
            is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
            values = list(given) if is_list else []
            if len(values) != len(episodes):
                raise Fault("task", f"{hook} must give a list of {len(episodes)}: a value for each rollout.")
            for episode, value in zip(episodes, values, strict=True):
                episode.rewards[hook.name] = as_score(hook, value)
    except Fault as fault:
        contexts[-1].fault = contexts[-1].fault or fault
        for episode in episodes:
            if not episode.error:
                fail(episode, fault, "scoring")
    else:
        for episode in episodes:
            sum_up(episode, job)


def as_fault(error: BaseException) -> Fault:
    """Turn any exception into a fault. One that no boundary has claimed is a bug of ours."""
    if isinstance(error, Fault):
        return error
    fault = Fault("runner", describe(error))
    fault.__cause__ = error
    return fault


@contextmanager
def _noting_our_rules(episodes: Sequence[Episode]) -> Iterator[None]:
    """Record the version of our grading rules in the episodes, if the block uses them."""
    used: list[int] = []
    token = RULES_USED.set(used)
    try:
        yield
    finally:
        RULES_USED.reset(token)
    if used:
        for episode in episodes:
            episode.grading_rules = used[0]


class _Timed:
    """Records how long its block took, as one phase of the episode."""

    def __init__(self, episode: Episode, phase: str) -> None:
        self._timing = episode.timing
        self._phase = phase
        self._start = time.monotonic()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        setattr(self._timing, self._phase, round(time.monotonic() - self._start, 4))
