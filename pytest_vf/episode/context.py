"""The agents of one episode, with their runtimes and tools."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from weakref import proxy

from pytest_vf.agents.agent import Agent, AgentParts, LazyServer
from pytest_vf.config.settings import Limits
from pytest_vf.episode.calling import Caller
from pytest_vf.episode.job import Job
from pytest_vf.episode.roles import Place, Role
from pytest_vf.episode.tools import EpisodeTools
from pytest_vf.episode.upstreams import Upstreams
from pytest_vf.episode.watching import TaskWatcher
from pytest_vf.errors import Fault, Stopped
from pytest_vf.interception.meter import Meter
from pytest_vf.interception.pipeline import Pipeline, Watcher
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.episode import Connections, Episode
from pytest_vf.sandbox.runtime import Platform, Runtime
from pytest_vf.tasks.hooks import MAIN_ROLE, Hook
from pytest_vf.tasks.task import Task

_MOST_HOSTS = 200
Models = Callable[[Role, bool], Upstream]
"""Gives a role's model, for grading or for playing."""


@dataclass
class Shared:
    """What the episodes of one process have in common. Use it on one event loop."""

    let_through: tuple[type[BaseException], ...] = ()
    """What a hook may raise to leave the episode unplayed, not broken."""
    upstreams: Upstreams = field(default_factory=Upstreams)
    server: LazyServer = field(default_factory=LazyServer)
    meter: Meter = field(default_factory=Meter)


class EpisodeContext:
    def __init__(
        self,
        shared: Shared,
        job: Job,
        episode: Episode,
        task: Task,
        fixtures: Mapping[str, Any],
        models: Models,
    ) -> None:
        self.job, self.episode, self.task = job, episode, task
        agent_for = partial(
            EpisodeContext._agent, proxy(self)
        )  # in a cycle, the traces would outlive the episode
        self.caller = Caller(task, {**fixtures, "episode": episode}, agent_for, shared.let_through)
        self.tools = EpisodeTools(task)
        self.runtime: Runtime | None = None
        self._shared, self._models = shared, models
        self._own_runtimes: dict[str, Runtime] = {}
        self._programs: dict[str, Path] = {}
        self._upstreams: dict[tuple[str, bool], Upstream] = {}
        self._pipelines: list[Pipeline] = []
        self._is_set_up = False

    async def set_up(self, stack: AsyncExitStack) -> None:
        if self.task.refusal:
            raise Fault("task", self.task.refusal)
        working = [role for role in self.job.roles if role.harness.runs_commands]
        if self.job.shares_runtime:
            sharing = [role for role in working if role.place is None]
            self.runtime = await self._start(self.job.resolved.place, sharing, stack)
            self.caller.offered["runtime"] = self.runtime
        for role in working:
            if role.place:
                self._own_runtimes[role.name] = await self._start(role.place, [role], stack)
        if self.job.hooks.setup:
            await self.call(self.job.hooks.setup)
        await self.tools.connect(self.runtime, stack)
        self._is_set_up = True
        for runtime in filter(None, (self.runtime, *self._own_runtimes.values())):
            await runtime.end_setup()

    async def call(self, hook: Hook, **more: Any) -> Any:
        """A hook that catches an agent's fault must not turn it into a score."""
        first, value = len(self._pipelines), None
        try:
            value = await self.caller.call(hook, **more)
        except Stopped:
            pass
        except Fault:
            self._raise_what_broke_a_trace(first)  # the cause, where the hook's own error is its effect
            raise
        self._raise_what_broke_a_trace(first)
        return value

    def _raise_what_broke_a_trace(self, first: int) -> None:
        for pipeline in self._pipelines[first:]:
            reason, trace = pipeline.reason, pipeline.trace
            if isinstance(reason, Fault) and trace.agent != MAIN_ROLE:
                kind = "judge" if trace.grades else reason.kind
                raise Fault(kind, f"{trace.agent}: {reason}", fatal=reason.fatal)
            if reason is not None and not isinstance(reason, Stopped):
                raise reason

    async def _start(self, place: Place, roles: list[Role], stack: AsyncExitStack) -> Runtime:
        async def install(platform: Platform) -> list[Path]:
            found = {role.name: path for role in roles if (path := await role.harness.install(platform))}
            self._programs |= found
            return list(dict.fromkeys(found.values()))

        runtime = place.kind(self.job.sandbox_in(place))
        runtime.on_connection = self._note_connection
        return await stack.enter_async_context(runtime.running(install))

    def _note_connection(self, host: str, allowed: bool) -> None:
        known = self.episode.network
        host = host if len(known) < _MOST_HOSTS or any(entry.host == host for entry in known) else "(others)"
        new = Connections(host=host, phase="run" if self._is_set_up else "setup", allowed=allowed)
        entry = next((e for e in known if (e.host, e.phase, e.allowed) == (host, new.phase, allowed)), None)
        if entry is None:
            known.append(entry := new)
        entry.count += 1

    def _agent(self, name: str, hook: Hook) -> Agent:
        role = self.job.resolved.role(name)
        parts = AgentParts(
            task=self.task,
            settings=role.config,
            harness=role.harness,
            server=self._shared.server,
            open_pipeline=partial(self._open_pipeline, role, hook),
            tools=self.tools.tools,
            is_main=name == MAIN_ROLE,
            runtime=self._own_runtimes.get(name, self.runtime),
            program=self._programs.get(name),
            skills=self.job.skills_of(role),
        )
        return Agent(parts)

    def _open_pipeline(self, role: Role, hook: Hook, timeout: float | None) -> tuple[Pipeline, int]:
        task, traces, settings = self.job.task, self.episode.traces, role.config
        if (key := (role.name, hook.grades)) not in self._upstreams:
            self._upstreams[key] = self._models(role, hook.grades)
        number = sum(trace.agent == role.name for trace in traces)
        position = Position(task.id, task.hash, self.episode.rollout, role.name, number)
        watcher = TaskWatcher(self.job.hooks, self.caller) if role.name == MAIN_ROLE else Watcher()
        limits = settings.limits
        if timeout is not None:  # the task's own replaces the default, but the user may be stricter
            is_default = limits.timeout in (None, Limits().timeout)
            limits = limits.model_copy(
                update={"timeout": timeout if is_default else min(timeout, limits.timeout or timeout)}
            )
        upstream, meter = self._upstreams[key], self._shared.meter
        pipeline = Pipeline(upstream, position, settings.sampling, limits, watcher, meter)
        trace = pipeline.trace
        trace.model, trace.under_test = role.model or self.episode.model, role.under_test
        trace.sampling = settings.sampling.model_dump(exclude_defaults=True)
        trace.trained, pipeline.captures_tokens = role.trained, settings.capture_tokens
        trace.grades = hook.name if hook.grades else None
        traces.append(trace)
        self._pipelines.append(pipeline)
        return pipeline, len(traces)
