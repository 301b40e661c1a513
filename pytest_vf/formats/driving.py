"""Lets other code than a harness drive an episode, while its model calls still pass the pipeline."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from contextvars import Context, copy_context
from typing import Any, Generic, TypeVar

from pytest_vf.agents.agent import Agent
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.errors import Fault, Stopped
from pytest_vf.interception.capture.capture import Capture
from pytest_vf.interception.pipeline import Pipeline
from pytest_vf.interception.toolbox import Toolbox
from pytest_vf.records.episode import Episode
from pytest_vf.timing.clock import HOOK_CLOCK, paused

T = TypeVar("T")


class Caller:
    """Takes one role's model calls: directly, at an HTTP endpoint, or by capturing a client's requests."""

    def __init__(self, agent: Agent, stack: AsyncExitStack) -> None:
        self._agent = agent
        self._stack = stack
        self._context = copy_context()
        self.pipeline: Pipeline = agent._parts.open_pipeline(None)[0]
        self.pipeline.imposed_system_prompt = agent._parts.settings.system_prompt
        self._capture: Capture | None = None
        stack.callback(self.pipeline.end, Stopped("done"))

    async def call(self, request: Request) -> Response:
        """Call the model from any task of the loop. Budgets and notes follow the episode's context."""
        return await asyncio.create_task(self.pipeline.call(request), context=self._context.copy())

    async def endpoint(self) -> tuple[str, str]:
        """Open an endpoint for this role, and return its base URL and its key."""
        port, key = await self._agent._open_endpoint(self.pipeline, Toolbox([]), self._stack)
        origin = f"http://127.0.0.1:{port}"
        # This keeps the other roles' captures away from calls to that address.
        self._stack.callback(Capture(self.pipeline, is_alone=False, endpoint=(origin, key)).close)
        return f"{origin}/v1", key

    @property
    def capture(self) -> Capture:
        """The capture that sends any client's calls to this role's model, whatever host they name."""
        if self._capture is None:
            self._capture = self._context.copy().run(
                Capture, self.pipeline, is_alone=False, lets_calls_out=False
            )
            self._stack.callback(self._capture.close)
        return self._capture

    @property
    def hit_a_limit(self) -> bool:
        return isinstance(self.pipeline.reason, Stopped)


async def drive(work: Callable[..., Coroutine[Any, Any, T]], episode: Episode, *agents: Agent) -> T:
    """Call `work` with a `Caller` for each agent, of which the first is the main one.

    A fault of any role ends the work. A limit of the main role does not, so that it can still be scored.
    """
    async with AsyncExitStack() as stack:
        callers = [Caller(agent, stack) for agent in agents]
        main, *others = callers
        stack.callback(_drop_unused_traces, episode, others)
        working = asyncio.create_task(work(*callers))
        endings: list[asyncio.Future[Any]] = [caller.pipeline.ended for caller in callers]
        try:
            with main.pipeline.clock.running(), paused(HOOK_CLOCK):
                await asyncio.wait([working, *endings], return_when=asyncio.FIRST_COMPLETED)
            if main.hit_a_limit:
                await asyncio.wait([working, *endings[1:]], return_when=asyncio.FIRST_COMPLETED)
        finally:
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)
        for caller in others:
            if caller.hit_a_limit:
                raise Fault("task", f"The {caller.pipeline.trace.agent} was cut short by a limit.")
        for caller in callers:
            if not caller.hit_a_limit:
                caller.pipeline.raise_if_ended()
        return working.result()


def _drop_unused_traces(episode: Episode, callers: list[Caller]) -> None:
    unused = {id(caller.pipeline.trace) for caller in callers if not caller.pipeline.trace.nodes}
    episode.traces[:] = [trace for trace in episode.traces if id(trace) not in unused or trace.calls]


class WhileInUse(Generic[T]):
    """Something that episodes share, such as a server. It is open while any of them uses it."""

    def __init__(self, opening: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._opening = opening
        self._users = 0
        self._holder: asyncio.Task[None] | None = None
        self._opened: asyncio.Future[T]
        self._unused: asyncio.Event

    @asynccontextmanager
    async def use(self) -> AsyncIterator[T]:
        if not self._users:
            self._opened = asyncio.get_running_loop().create_future()
            self._unused = asyncio.Event()
            hold = self._hold(self._holder, self._opened, self._unused)
            self._holder = asyncio.create_task(hold, context=Context())  # it belongs to no episode
        self._users += 1
        holder = self._holder
        opened = self._opened
        unused = self._unused
        assert holder
        try:
            either: list[asyncio.Future[Any]] = [opened, holder]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if holder.done():
                await holder
            yield opened.result()
        finally:
            self._users -= 1
            if not self._users:
                unused.set()
                await asyncio.wait([holder])

    async def _hold(
        self, earlier: asyncio.Task[None] | None, opened: asyncio.Future[T], unused: asyncio.Event
    ) -> None:
        """Open it once the last one has closed, and close it when it is unused."""
        if earlier and not earlier.done():
            await asyncio.wait([earlier])
        async with self._opening() as value:
            opened.set_result(value)
            await unused.wait()
