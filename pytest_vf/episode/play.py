"""One episode, from starting its runtime to its own rewards."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import AsyncExitStack, contextmanager
from typing import Any

from pytest_vf.episode.context import EpisodeContext, Models, Shared
from pytest_vf.episode.job import Job
from pytest_vf.episode.scoring import fail, score
from pytest_vf.episode.state import blank_episode, own_copy, record_state
from pytest_vf.errors import Fault, describe
from pytest_vf.records.episode import Phase
from pytest_vf.tasks.hooks import MAIN_ROLE, Hook


class Play:
    def __init__(
        self, shared: Shared, job: Job, rollout: int, fixtures: Mapping[str, Any], models: Models
    ) -> None:
        self.episode = blank_episode(job, rollout)
        self.fatal = False
        self.before_run: Callable[[EpisodeContext], Awaitable[None]] | None = None
        self.left_out: Collection[Hook] = ()
        self._shared, self._job, self._fixtures, self._models = shared, job, fixtures, models
        self._task = job.task
        self._phase: Phase = "setup"

    async def through(self, timeout: float | None) -> None:
        with self._timed("total"):
            async with AsyncExitStack() as stack:
                try:
                    async with asyncio.timeout(timeout) as timer:
                        await self._phases(stack)
                except Fault as fault:
                    self._fail(fault)
                except Exception as error:
                    expired = f"The episode took over {timeout} s (pytest-timeout)."
                    self._fail(Fault("runner", expired if timer.expired() else describe(error)))

    def _fail(self, fault: Fault) -> None:
        if self._phase != "scoring":
            record_state(self.episode, self._job.task, self._task)
        self.fatal = fault.fatal
        fail(self.episode, fault, self._phase)

    async def _phases(self, stack: AsyncExitStack) -> None:
        with self._timed("setup"):
            self._task = own_copy(self._job.task)
            context = EpisodeContext(
                self._shared, self._job, self.episode, self._task, self._fixtures, self._models
            )
            await context.set_up(stack)
        self._phase = "run"
        with self._timed("run"):
            if self.before_run:
                await self.before_run(context)
            self._choose_main_trace(await context.call(self._job.hooks.run))
        self._phase = "scoring"
        with self._timed("scoring"):
            record_state(self.episode, self._job.task, self._task)  # as a rescore must find it
            await score(context, left_out=self.left_out)

    def _choose_main_trace(self, returned: object) -> None:
        traces = list(enumerate(self.episode.traces))
        own = [index for index, trace in traces if trace.agent == MAIN_ROLE]
        if not own:
            raise Fault("task", "run never ran the agent. Is an `await` missing?")
        self.episode.main_trace = next((index for index, trace in traces if trace is returned), own[-1])

    @contextmanager
    def _timed(self, phase: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            setattr(self.episode.timing, phase, round(time.monotonic() - start, 4))
