"""What the hooks of one episode are given: its task, its agents and its runtime."""

import asyncio
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import proxy

from pytest_vf.agents.agent import Agent, AgentParts, LazyServer
from pytest_vf.agents.prompts import to_messages
from pytest_vf.config.settings import Limits
from pytest_vf.dialects.base import Request, Response
from pytest_vf.episode.job import Job
from pytest_vf.episode.roles import Role
from pytest_vf.episode.scoring import fail
from pytest_vf.episode.state import blank_episode
from pytest_vf.episode.tools import ANSWERS_TOOLS, EpisodeTools, invoke
from pytest_vf.episode.upstreams import Upstreams
from pytest_vf.errors import Fault, Stopped, describe
from pytest_vf.interception.cache.episode import EpisodeCache
from pytest_vf.interception.meter import Abandoned, Meter
from pytest_vf.interception.pipeline import Pipeline, Routes, Watcher
from pytest_vf.models.normalizing import Normalizer
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.episode import TEST_HARNESS, Connections, Phase
from pytest_vf.records.messages import Message, Tool
from pytest_vf.records.trace import Trace
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks.foreign import REWARD, SelfDrivenTask
from pytest_vf.tasks.hooks import JUDGE_ROLE, MAIN_ROLE, Hook
from pytest_vf.tasks.tools import declared_tools
from pytest_vf.timing.clock import HOOK_CLOCK, Clock, TimeLimit

T = TypeVar("T", Request, Response)
Fixtures = Mapping[str, Any]
Models = Callable[[Role, bool], Upstream]
"""Gives a role's model, for grading or for playing."""
_MOST_HOSTS = 200


@dataclass
class Shared:
    """What the episodes of one worker have in common. Use it on one event loop."""

    let_through: tuple[type[BaseException], ...] = ()
    """What a hook may raise to leave the episode unplayed, not broken."""
    upstreams: Upstreams = field(default_factory=Upstreams)
    server: LazyServer = field(default_factory=LazyServer)
    meter: Meter = field(default_factory=Meter)
    cache: Path | None = None
    run_name: str = ""
    running_hooks: dict[Clock | None, tuple[Hook, Job]] = field(default_factory=dict)

    async def close(self) -> None:
        await self.server.close()
        await self.upstreams.close()


class EpisodeContext:
    def __init__(
        self, shared: Shared, job: Job, rollout: int, fixtures: Fixtures, models: Models | None = None
    ) -> None:
        self.job, self.episode = job, blank_episode(job, rollout)
        self.task = job.task
        """Replace it with the episode's own copy before calling a hook."""
        self.phase: Phase = "setup"
        self.fault: Fault | None = None
        self.tools = EpisodeTools()
        self.runtime: Runtime | None = None
        self.own_runtimes: dict[str, Runtime] = {}
        self.programs: dict[str, Path] = {}
        """These two are by role."""
        self._shared, self._fixtures, self.run_name = shared, fixtures, shared.run_name
        self._models = models or partial(shared.upstreams.for_role, job, rollout, None)
        self._upstreams: dict[tuple[str, bool], Upstream] = {}
        self._pipelines: list[Pipeline] = []
        self._cache = _open_cache(shared.cache, job, rollout) if shared.cache else None
        if self._cache:  # where variants name servers, one model's name may stand for two models
            self._cache.may_borrow = "base_url" not in str(job.resolved.config.variants)

    @property
    def runtimes(self) -> list[Runtime]:
        return [runtime for runtime in (self.runtime, *self.own_runtimes.values()) if runtime]

    def for_group(self) -> "EpisodeContext":
        """For the group rewards, whose judges' traces go into this episode."""
        context = EpisodeContext(self._shared, self.job, self.episode.rollout, self._fixtures, self._models)
        context.episode, context._cache = self.episode, self._cache
        return context

    async def call(self, hook: Hook, **more: Any) -> Any:
        """A hook that catches an agent's fault must not turn it into a score."""
        first, value = len(self._pipelines), None
        try:
            value = await self.invoke(hook, **more)
        except Stopped:
            pass
        except Fault:
            self.raise_what_broke_a_trace(first)  # the cause, where the hook's own error is its effect
            raise
        self.raise_what_broke_a_trace(first)
        return value

    async def invoke(self, hook: Hook, **more: Any) -> Any:
        known = {**self._fixtures, "episode": self.episode, "runtime": self.runtime, **more}
        known |= {role: Agent(self.parts_of(role, self._graded_by(role, hook))) for role in hook.roles}
        known |= {} if hook.is_method else {"task": self.task}
        function = partial(hook.function, self.task) if hook.is_method else hook.function
        seconds = self.job.resolved.config.hook_timeout
        running = self._shared.running_hooks
        try:
            async with TimeLimit(seconds, HOOK_CLOCK) as timer:
                running[clock := HOOK_CLOCK.get()] = hook, self.job
                try:
                    value = await invoke(function, hook.is_async, {n: known[n] for n in hook.parameters})
                finally:
                    del running[clock]
        except BaseException as error:  # even sys.exit(), which would end every episode in flight
            if isinstance(error, (Fault, Stopped, Abandoned, *self._shared.let_through)):
                raise
            current = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and current and current.cancelling():
                raise
            if not timer.expired():
                raise Fault("task", f"{hook} raised {describe(error)}") from error
        if timer.expired():
            raise Fault("task", f"{hook} did not return in {seconds:g} s. The limit is hook_timeout.")
        return value

    def _graded_by(self, role: str, hook: Hook) -> str | None:
        if role == JUDGE_ROLE and isinstance(self.task, SelfDrivenTask):
            return REWARD
        return hook.name if hook.grades else None

    def write_cache(self) -> None:
        """A judge's reply that gave no verdict is left out, or no later run could get past it."""
        if not self._cache:
            return
        episode, error = self.episode, self.episode.error
        episode.timing.cached += round(self._cache.seconds_saved, 4)  # a rescore has the old episode's
        episode.cache_entries = self._cache.limits_met
        graders = [trace.agent for trace in episode.traces if trace.grades and not trace.under_test]
        try:
            self._cache.write(graders if error and error.kind == "judge" else ())
        except Fault as fault:
            self.fault = self.fault or fault
            fail(episode, self.fault, self.phase)

    def note_connection(self, host: str, allowed: bool) -> None:
        known = self.episode.network
        host = host if len(known) < _MOST_HOSTS or any(entry.host == host for entry in known) else "(others)"
        new = Connections(host=host, phase="setup" if self.phase == "setup" else "run", allowed=allowed)
        entry = next((e for e in known if (e.host, e.phase, e.allowed) == (host, new.phase, allowed)), None)
        if entry is None:
            known.append(entry := new)
        entry.count += 1

    def raise_what_broke_a_trace(self, first: int) -> None:
        for pipeline in self._pipelines[first:]:
            reason, trace = pipeline.reason, pipeline.trace
            if isinstance(reason, Fault) and trace.agent != MAIN_ROLE:
                kind = "judge" if trace.grades else reason.kind
                raise Fault(kind, f"{trace.agent}: {reason}", fatal=reason.fatal) from reason.__cause__
            if reason is not None and not isinstance(reason, Stopped):
                raise reason

    def parts_of(self, name: str, grades: str | None) -> AgentParts:
        role = self.job.resolved.role(name)
        return AgentParts(
            task=self.task,
            settings=role.config,
            harness=role.harness,
            server=self._shared.server,
            open_pipeline=partial(self.open_pipeline, role, grades),
            tools=partial(self.tools.of, self.task),
            is_main=name == MAIN_ROLE,
            runtime=self.own_runtimes.get(name, self.runtime),
            program=self.programs.get(name),
            skills=self.job.skills_of(role),
        )

    def open_pipeline(self, role: Role, grades: str | None, timeout: float | None) -> tuple[Pipeline, int]:
        """Start a trace, and give its number in the episode."""
        task, traces, settings = self.job.task, self.episode.traces, role.config
        if (key := (role.name, bool(grades))) not in self._upstreams:
            self._upstreams[key] = self._models(role, bool(grades))
        number = sum(trace.agent == role.name for trace in traces)
        position = Position(task.id, task.hash, self.episode.rollout, role.name, number)
        # Through a proxy, since in a cycle the traces would outlive the episode.
        watcher = _TaskWatcher(proxy(self)) if role.name == MAIN_ROLE else Watcher()
        limits = settings.limits
        if timeout is not None:  # the task's own replaces the default, but the user may be stricter
            is_default = limits.timeout in (None, Limits().timeout)
            limits = limits.model_copy(
                update={"timeout": timeout if is_default else min(timeout, limits.timeout or timeout)}
            )
        upstream, meter = self._upstreams[key], self._shared.meter
        pipeline = Pipeline(upstream, position, settings.sampling, limits, watcher, meter)
        trace = pipeline.trace
        trace.model = role.model or self.episode.model
        trace.under_test = role.under_test
        trace.sampling = settings.sampling.model_dump(exclude_defaults=True)
        trace.trained, trace.grades = role.trained, grades
        connect = partial(self._shared.upstreams.connect, self.job.resolved, role)
        pipeline.routes = Routes(connect, role.model_map, settings.price, settings.concurrency == 1)
        pipeline.cache = self._cache
        pipeline.recorder.keeps_options = not role.harness.is_a_program
        pipeline.is_in_run = not grades or self.episode.harness == TEST_HARNESS
        if self._cache or settings.cache_ignore:
            pipeline.recorder.normalize = self._normalizer_for(role)
        pipeline.captures_tokens = settings.records_tokens
        traces.append(trace)
        self._pipelines.append(pipeline)
        return pipeline, len(traces)

    def _normalizer_for(self, role: Role) -> Normalizer:
        """On the host, each episode has folders of its own, which an agent names in its requests."""
        patterns = [*role.harness.cache_ignore, *role.config.cache_ignore]
        if (runtime := self.own_runtimes.get(role.name, self.runtime)) and not runtime.isolated:
            patterns += [re.escape(str(folder)) for folder in (runtime.workdir, runtime.scratch)]
        return Normalizer(patterns, of_a_program=role.harness.is_a_program)


def _open_cache(folder: Path, job: Job, rollout: int) -> EpisodeCache:
    mode = job.resolved.config.cache_mode
    if job.first_fresh is not None:
        # These become the baseline's rollouts, so a later run must get their replies from its rollout 0 on.
        mode = "refresh"
        rollout -= job.first_fresh
    return EpisodeCache(folder, mode, job.resolved.cell, job.task.id, rollout, job.task._former_id)


class _TaskWatcher(Watcher):
    """A task's stops and intercepts, as the pipeline calls them."""

    def __init__(self, context: EpisodeContext) -> None:
        self._context, self._hooks = context, context.job.hooks
        task = context.task
        self._ends_at_a_call = bool(declared_tools(task)) and not hasattr(task, ANSWERS_TOOLS)
        self.rewrites = bool(self._hooks.intercepts)
        self.stops = bool(self._hooks.stops) or self._ends_at_a_call

    async def stop_condition(self, trace: Trace) -> str | None:
        if self._ends_at_a_call:
            declared = {tool.name for tool in declared_tools(self._context.task)}
            if any(call.name in declared for call in trace.tool_calls):
                return "tool_call"
        for hook in self._hooks.stops:
            if await self._context.invoke(hook, trace=trace):
                return hook.name
        return None

    async def request(self, trace: Trace, request: Request) -> Request:
        for hook in self._hooks.intercepts:
            if "response" not in hook.parameters:
                given = await self._context.invoke(hook, trace=trace, request=request)
                request = _checked(hook, _or_else(hook, given, request))
        return request

    async def response(self, trace: Trace, request: Request, response: Response) -> Response:
        for hook in self._hooks.intercepts:
            if "response" in hook.parameters:
                given = await self._context.invoke(hook, trace=trace, request=request, response=response)
                response = _or_else(hook, given, response)
        return response


def _checked(hook: Hook, request: Request) -> Request:
    """An intercept may write tools and messages as dicts."""
    try:
        request.tools = [Tool.model_validate(tool) for tool in request.tools or ()]
        request.messages = [m if isinstance(m, Message) else to_messages([m])[0] for m in request.messages]
    except (TypeError, ValueError) as error:
        problem = " ".join(str(error).split()[:40])
        raise Fault(
            "task", f"{hook} must leave lists of vf.Tool and vf.Message in the request: {problem}"
        ) from None
    return request


def _or_else(hook: Hook, given: object, passed: T) -> T:
    if given is None:
        return passed
    if isinstance(given, type(passed)):
        return given
    raise Fault(
        "task", f"{hook} must give a vf.{type(passed).__name__}, or change it in place and give None."
    )
