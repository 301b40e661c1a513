"""One episode, from starting its runtime to its reward."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pytest_vf.agents.agent import Agent, Casting, Doorway
from pytest_vf.config.secrets import redact
from pytest_vf.episode.calling import Caller
from pytest_vf.episode.job import Job
from pytest_vf.episode.rescore import rescore
from pytest_vf.episode.scoring import score
from pytest_vf.episode.state import blank_episode, own_copy, record_state
from pytest_vf.episode.upstreams import Upstreams
from pytest_vf.errors import Fault, Stopped, describe
from pytest_vf.interception.meter import Meter
from pytest_vf.models.upstream import Position
from pytest_vf.records.episode import Episode, Error, Phase
from pytest_vf.records.trace import Trace

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    episode: Episode
    fatal: bool = False


class Player:
    """Holds what the episodes of one process share. Use it on one event loop."""

    def __init__(self, let_through: tuple[type[BaseException], ...] = ()) -> None:
        self.upstreams = Upstreams()
        self.doorway = Doorway()
        self.meter = Meter()
        self.let_through = let_through
        """What a hook may raise to leave the episode unplayed, not broken."""

    async def play(self, job: Job, fixtures: Mapping[str, Any], timeout: float | None = None) -> Outcome:
        return await _Play(self, job).through(fixtures, timeout)

    async def rescore(self, job: Job, fixtures: Mapping[str, Any], old: Episode) -> Outcome:
        return Outcome(await rescore(job, fixtures, old, self.let_through))

    async def close(self) -> None:
        await self.doorway.close()
        await self.upstreams.close()


class _Play:
    caller: Caller
    casting: Casting

    def __init__(self, player: Player, job: Job) -> None:
        self.player, self.job, self.hooks = player, job, job.hooks
        self.episode = blank_episode(job)
        self.runtime = job.stage.runtime(job.sandbox) if job.uses_runtime else None
        self.task = job.task
        self.phase: Phase = "setup"

    async def through(self, fixtures: Mapping[str, Any], timeout: float | None) -> Outcome:
        episode, fault = self.episode, None
        with self._timed("total"):
            try:
                async with asyncio.timeout(timeout) as timer:
                    await self._phases(fixtures)
            except Fault as error:
                fault = error
            except Exception as error:
                expired = f"The episode took over {timeout} s (pytest-timeout)."
                fault = Fault("runner", expired if timer.expired() else describe(error))
            finally:
                await self._stop_runtime()
        if self.phase != "scoring":
            record_state(episode, self.job.task, self.task)
        if fault is not None:
            episode.status, episode.reward = "error", None
            episode.error = Error(kind=fault.kind, message=redact(str(fault)), phase=self.phase)
        return Outcome(episode, fault is not None and fault.fatal)

    async def _phases(self, fixtures: Mapping[str, Any]) -> None:
        with self._timed("setup"):
            self._cast(fixtures)
            await self._start_runtime()
            if self.hooks.setup:
                await self.caller.call(self.hooks.setup)
        self.phase = "run"
        with self._timed("run"):
            await self._run()
        self.phase = "scoring"
        with self._timed("scoring"):
            record_state(self.episode, self.job.task, self.task)  # as a rescore must find it
            self.caller.offered["trace"] = self.casting.pipelines[-1].trace
            await score(self.episode, self.job, self.caller)

    def _cast(self, fixtures: Mapping[str, Any]) -> None:
        job, stage = self.job, self.job.stage
        self.task = own_copy(job.task)
        self.casting = Casting(
            task=self.task,
            position=Position(job.task.id, job.task.hash, job.rollout, "agent", 0),
            config=stage.config,
            upstream=self.player.upstreams.of(stage),
            harness=stage.harness,
            doorway=self.player.doorway,
            meter=self.player.meter,
            check_stops=self._check_stops,
            traces=self.episode.traces,
            runtime=self.runtime,
        )
        offered = {**fixtures, "episode": self.episode, "runtime": self.runtime, "agent": Agent(self.casting)}
        self.caller = Caller(self.task, offered, self.player.let_through)

    async def _start_runtime(self) -> None:
        if self.runtime is None:
            return
        try:
            platform = await self.runtime.prepare()
            program = await self.job.stage.harness.install(platform)
            self.casting.program = await self.runtime.start(program)
        except Fault:
            raise
        except Exception as error:
            raise Fault("runtime", f"The runtime did not start: {describe(error)}") from None

    async def _stop_runtime(self) -> None:
        if self.runtime is None:
            return
        stopping = asyncio.ensure_future(self.runtime.stop())
        try:
            await asyncio.shield(stopping)
        except asyncio.CancelledError:
            await asyncio.wait([stopping])
            raise
        except Exception as error:  # the score is already known, and sound
            _log.warning("The runtime did not stop cleanly: %s", error)

    async def _run(self) -> None:
        try:
            await self.caller.call(self.hooks.run)
        except Stopped:
            pass
        except Fault:
            self._raise_what_broke_a_trace()  # the cause, where the task's own error is its effect
            raise
        self._raise_what_broke_a_trace()
        if not self.casting.pipelines:
            raise Fault("task", "run never ran the agent. Is an `await` missing?")

    def _raise_what_broke_a_trace(self) -> None:
        """A task that catches a fault must not turn it into a score."""
        for pipeline in self.casting.pipelines:
            if pipeline.reason is not None and not isinstance(pipeline.reason, Stopped):
                raise pipeline.reason

    async def _check_stops(self, trace: Trace) -> str | None:
        for hook in self.hooks.stops:
            if await self.caller.call(hook, trace=trace):
                return hook.name
        return None

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            setattr(self.episode.timing, phase, round(time.monotonic() - start, 4))
