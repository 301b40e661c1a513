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
from pytest_vf.config.settings import Config, Limits
from pytest_vf.config.tables import Table
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.episode.bound_tools import ANSWERS_TOOLS, EpisodeTools, invoke
from pytest_vf.episode.job import Job
from pytest_vf.episode.rewards import fail
from pytest_vf.episode.roles import Role
from pytest_vf.episode.state import blank_episode
from pytest_vf.episode.upstreams import Upstreams
from pytest_vf.errors import Fault, Stopped, describe
from pytest_vf.interception.cache.episode_cache import EpisodeCache, TraceCache
from pytest_vf.interception.meter import Abandoned, Meter
from pytest_vf.interception.pipeline import CallHooks, Pipeline, Routes
from pytest_vf.interception.recorder import Recorder
from pytest_vf.models.normalizing import Normalizer
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.attachments import Attachments
from pytest_vf.records.episode import Connections, Phase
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
    run_folder: Path = Path()
    """The run's folder, as it is shown."""
    running_hooks: dict[Clock | None, tuple[Hook, Job]] = field(default_factory=dict)

    async def close(self) -> None:
        await self.server.close()
        await self.upstreams.close()


class EpisodeContext:
    """One episode while it is played. It calls the task's hooks, and opens a pipeline for each trace."""

    def __init__(
        self, shared: Shared, job: Job, rollout: int, fixtures: Fixtures, models: Models | None = None
    ) -> None:
        self.job = job
        self.episode = blank_episode(job, rollout)
        self.episode._attachments = Attachments(job.task.id, rollout)
        self.task = job.task
        """The task that the hooks get. Replace it with the episode's own copy before calling one."""
        self.phase: Phase = "setup"
        self.fault: Fault | None = None
        self.tools = EpisodeTools()
        self.runtime: Runtime | None = None
        self.own_runtimes: dict[str, Runtime] = {}
        """The runtime of each role that does not work in the episode's."""
        self.programs: dict[str, Path] = {}
        """What each role's harness has installed."""
        self.run_name = shared.run_name
        self.run_folder = shared.run_folder
        self._shared = shared
        self._fixtures = fixtures
        self._models = models or partial(shared.upstreams.for_role, job, rollout, None)
        self._upstreams: dict[tuple[str, bool], Upstream] = {}
        self._pipelines: list[Pipeline] = []
        self._cache = _open_cache(shared.cache, job, rollout) if shared.cache else None

    @property
    def runtimes(self) -> list[Runtime]:
        return [runtime for runtime in (self.runtime, *self.own_runtimes.values()) if runtime]

    def for_group(self) -> "EpisodeContext":
        """Give a context for the group rewards, whose judges' traces go into this episode."""
        context = EpisodeContext(self._shared, self.job, self.episode.rollout, self._fixtures, self._models)
        context.episode = self.episode
        context._cache = self._cache
        return context

    async def call(self, hook: Hook, **more: Any) -> Any:
        """Invoke a hook, and raise the fault of any agent that it ran, even if the hook has caught that."""
        first = len(self._pipelines)
        value = None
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
        """Run a hook under `hook_timeout`, with the arguments that it names. Its errors become faults."""
        known = {**self._fixtures, "episode": self.episode, "runtime": self.runtime, **more}
        known |= {role: Agent(self.parts_of(role, self._graded_by(role, hook))) for role in hook.roles}
        function = hook.function
        if hook.is_method:
            function = partial(function, self.task)
        else:
            known["task"] = self.task
        seconds = self.job.resolved.config.hook_timeout
        running = self._shared.running_hooks
        try:
            async with TimeLimit(seconds, HOOK_CLOCK) as timer:
                clock = HOOK_CLOCK.get()
                running[clock] = hook, self.job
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
        """Name the reward or metric for which a role runs in this hook, if any."""
        if role == JUDGE_ROLE and isinstance(self.task, SelfDrivenTask):
            return REWARD
        return hook.name if hook.grades else None

    def write_cache(self) -> None:
        """Store the episode's new replies, and note in its record what the cache saved."""
        if not self._cache:
            return
        episode = self.episode
        episode.timing.cached += round(self._cache.seconds_saved, 4)  # a rescore has the old episode's
        episode.cache_entries = self._cache.entries_without_a_call
        left_out = []
        if episode.error and episode.error.kind == "judge":
            # If a reply without a verdict were stored, no later run could get past it.
            left_out = [trace.agent for trace in episode.traces if trace.grades and not trace.under_test]
        try:
            self._cache.write(left_out)
        except Fault as fault:
            self.fault = self.fault or fault
            fail(episode, self.fault, self.phase)

    def note_connection(self, host: str, allowed: bool) -> None:
        """Count a connection that a sandbox tried to make."""
        known = self.episode.network
        if len(known) >= _MOST_HOSTS and all(entry.host != host for entry in known):
            host = "(others)"
        new = Connections(host=host, phase="setup" if self.phase == "setup" else "run", allowed=allowed)
        for entry in known:
            if (entry.host, entry.phase, entry.allowed) == (host, new.phase, allowed):
                entry.count += 1
                return
        new.count = 1
        known.append(new)

    def raise_what_broke_a_trace(self, first: int) -> None:
        """Raise the error that ended one of the pipelines from number `first` on. A limit is no error."""
        for pipeline in self._pipelines[first:]:
            reason = pipeline.reason
            trace = pipeline.trace
            if isinstance(reason, Fault) and trace.agent != MAIN_ROLE:
                kind = "judge" if trace.grades else reason.kind
                raise Fault(kind, f"{trace.agent}: {reason}", fatal=reason.fatal) from reason.__cause__
            if reason is not None and not isinstance(reason, Stopped):
                raise reason

    def parts_of(self, name: str, grades: str | None) -> AgentParts:
        """Give what the `Agent` of a role is made from."""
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
            attach=self.episode.attach,
        )

    def open_pipeline(self, role: Role, grades: str | None, timeout: float | None) -> tuple[Pipeline, int]:
        """Start a trace, and give its pipeline and its number in the episode.

        `grades` names the reward or metric that it runs for. `timeout` is the task's own limit for it.
        """
        episode = self.episode
        settings = role.config
        is_main = role.name == MAIN_ROLE
        trace = Trace(
            agent=role.name,
            model=role.model or episode.model,
            sampling=settings.sampling.model_dump(exclude_defaults=True),
            under_test=role.under_test,
            trained=role.trained,
            grades=grades,
        )
        number = sum(earlier.agent == role.name for earlier in episode.traces)
        normalize = self._normalizer_for(role)
        recorder = Recorder(
            trace,
            self._shared.meter,
            normalize=None if role.harness.is_a_program else normalize,  # its options are never compared
            keeps_tokens=settings.records_tokens,
        )
        # An eval test calls its judge in its own body, so that time is part of its latency.
        in_run = not grades or episode.is_eval_test
        connect = partial(self._shared.upstreams.connect, self.job.resolved, role)
        pipeline = Pipeline(
            upstream=self._upstream_of(role, grading=bool(grades)),
            routes=Routes(
                connect,
                role.model_map,
                settings.price,
                is_alone=settings.concurrency == 1,
                base_urls=_base_urls(settings),
                cache_hosts=tuple(settings.cache_hosts),
            ),
            position=Position(self.job.task.id, self.job.task.hash, episode.rollout, role.name, number),
            settings=settings,
            timeout=_timeout_of(settings.limits, timeout),
            task_timeout=timeout,
            recorder=recorder,
            # Through a proxy, since in a cycle the traces would outlive the episode.
            hooks=_TaskHooks(proxy(self)) if is_main else CallHooks(),
            cache=TraceCache(self._cache, role.name, normalize, in_run) if self._cache else None,
            # An eval test has no harness that could pass the system prompt to its app.
            system_prompt=settings.system_prompt if is_main and episode.is_eval_test else None,
            serves_embeddings=role.harness.may_embed,
        )
        episode.traces.append(trace)
        self._pipelines.append(pipeline)
        return pipeline, len(episode.traces)

    def _upstream_of(self, role: Role, grading: bool) -> Upstream:
        """Give a role the same upstream for all of its traces, since a recorded reply is used only once."""
        if (role.name, grading) not in self._upstreams:
            self._upstreams[role.name, grading] = self._models(role, grading)
        return self._upstreams[role.name, grading]

    def _normalizer_for(self, role: Role) -> Normalizer:
        if not (self._cache or role.config.cache_ignore):
            return Normalizer()
        patterns = [*role.harness.cache_ignore, *role.config.cache_ignore]
        runtime = self.own_runtimes.get(role.name, self.runtime)
        if runtime and not runtime.isolated:
            # On the host, each episode has folders of its own, which an agent names in its requests.
            patterns += [re.escape(str(folder)) for folder in (runtime.workdir, runtime.scratch)]
        return Normalizer(patterns, of_a_program=role.harness.is_a_program)


def _open_cache(folder: Path, job: Job, rollout: int) -> EpisodeCache:
    mode = job.resolved.config.cache_mode
    if job.first_fresh is not None:
        # These become the baseline's rollouts, so a later run must get their replies from its rollout 0 on.
        mode = "refresh"
        rollout -= job.first_fresh
    task_ids = [task_id for task_id in (job.task.id, job.task._former_id) if task_id]
    # If a variant has a server of its own, one model's name may stand for two models.
    may_borrow = not any(map(_sets_base_url, job.resolved.config.variants.values()))
    return EpisodeCache(folder, mode, job.resolved.cell, task_ids, rollout, may_borrow=may_borrow)


def _sets_base_url(table: Table) -> bool:
    """Whether this table of settings, or one inside it such as a role's, has the key `base_url`."""
    return "base_url" in table or any(_sets_base_url(one) for one in table.values() if isinstance(one, dict))


def _base_urls(config: Config) -> tuple[str, ...]:
    urls = [config.base_url, *(server.base_url for server in config.providers.values())]
    return tuple(filter(None, urls))


def _timeout_of(limits: Limits, of_task: float | None) -> float | None:
    """Give the limit on the agent's own time. A task's limit replaces the default, but not the user's."""
    if of_task is not None and limits.timeout == Limits().timeout:
        return None
    return limits.timeout


class _TaskHooks(CallHooks):
    """A task's stops and intercepts, as the pipeline calls them."""

    def __init__(self, context: EpisodeContext) -> None:
        self._context = context
        self._hooks = context.job.hooks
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
    """Validate the tools and messages that an intercept left in a request. It may write them as dicts."""
    try:
        request.tools = [Tool.model_validate(tool) for tool in request.tools or ()]
        request.messages = list(map(_as_message, request.messages))
    except (TypeError, ValueError) as error:
        problem = " ".join(str(error).split()[:40])
        raise Fault(
            "task", f"{hook} must leave lists of vf.Tool and vf.Message in the request: {problem}"
        ) from None
    return request


def _as_message(message: Any) -> Message:
    return message if isinstance(message, Message) else to_messages([message])[0]


def _or_else(hook: Hook, given: object, passed: T) -> T:
    """Give what an intercept returned, or else the object that it was passed and may have changed."""
    if given is None:
        return passed
    if isinstance(given, type(passed)):
        return given
    raise Fault(
        "task", f"{hook} must give a vf.{type(passed).__name__}, or change it in place and give None."
    )
