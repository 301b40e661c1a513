"""The roles that an eval test gets as fixtures: its judge and its simulated user.

A test is not on the episode's event loop, so their work is sent there. A sync test waits for the result,
and an async test gets something to await.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing
from contextvars import copy_context
from copy import deepcopy
from functools import partial
from typing import Any

from pytest_vf.agents.agent import Agent
from pytest_vf.episode.context import EpisodeContext
from pytest_vf.errors import Fault
from pytest_vf.interception.capture.capture import Capture
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Trace
from pytest_vf.tasks.multi_agent import user_messages

App = Callable[[list[Json]], Any]


class FixtureAgent(Agent):
    """A role's agent that a test can use from its own thread or loop. The `judge` fixture is one."""

    def __init__(
        self, context: EpisodeContext, role: str, grades: str | None, is_alone: bool, faults: list[Fault]
    ) -> None:
        """Each fault is added to `faults`, since a test that swallows one must not be scored."""
        self._context = context
        self._role = role
        self._grades = grades
        self._is_alone = is_alone
        self._faults = faults
        self._loop = asyncio.get_running_loop()
        self._variables = copy_context()

    @property
    def _parts(self) -> Any:  # type: ignore[override]
        return self._context.parts_of(self._role, self._grades)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self._drive(lambda agent: agent.run(*args, **kwargs))

    def chat(self, **_: Any) -> Any:
        raise TypeError("An eval test's judge has `run` and `capture`, and no `chat`.")

    def _drive(self, work: Callable[[Agent], Coroutine[Any, Any, Any]]) -> Any:
        __tracebackhide__ = True
        future = self._start(work)
        return _Awaited(future) if _is_async_test() else future.result()

    def _start(self, work: Callable[[Agent], Coroutine[Any, Any, Any]]) -> Future[Any]:
        return self._submit(partial(self._noting_faults, work))

    def _open_capture(self) -> Capture:
        async def open_it() -> Capture:
            return Capture(self._parts.open_pipeline(None)[0], is_alone=self._is_alone)

        capture: Capture = self._submit(open_it).result()
        return capture

    def _submit(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Future[Any]:
        return self._variables.copy().run(asyncio.run_coroutine_threadsafe, work(), self._loop)

    async def _noting_faults(self, work: Callable[[Agent], Coroutine[Any, Any, Any]]) -> Any:
        try:
            return await work(Agent(self._parts))
        except Fault as fault:
            self._faults.append(fault)
            raise


class SimulatedUser:
    """The `simulated_user` fixture."""

    def __init__(self, user: FixtureAgent, faults: list[Fault]) -> None:
        self._user = user
        self._faults = faults

    def __call__(self, app: App, persona: str, *, max_turns: int = 10) -> Any:
        """Talk with `app` as `persona`, and return the conversation as OpenAI-style messages.

        `app(messages)` gets the conversation so far, and gives its reply as text. It may be async.
        """
        __tracebackhide__ = True
        if max_turns < 1:
            raise ValueError(f"max_turns must be 1 or more, and is {max_turns}")
        talk = _Talk(self._user, persona, max_turns)
        if not _is_async_test():
            return _play(talk, app)
        # It counts as a fault until the test awaits it, so that a test cannot pass on no conversation.
        not_awaited = Fault("task", "In an async test, simulated_user needs `await`.")
        self._faults.append(not_awaited)

        async def play() -> list[Json]:
            self._faults.remove(not_awaited)
            return await _play_async(talk, app)

        return play()

    def capture(self) -> AbstractContextManager[Trace]:
        """In this block, the model calls of any library belong to the user, and not to the app."""
        return self._user.capture()


class _Talk:
    """One conversation between the simulated user and an app."""

    def __init__(self, user: FixtureAgent, persona: str, max_turns: int) -> None:
        self.messages: list[Json] = []
        self._user = user
        self._persona = persona
        self._max_turns = max_turns
        self._said: AsyncGenerator[Any, Any] | None = None

    def hear_the_user(self) -> Future[bool]:
        """Add the user's next message. The result says whether there was one."""
        return self._user._start(self._hear)

    def add_reply(self, reply: Any) -> None:
        __tracebackhide__ = True
        if not isinstance(reply, str):
            raise TypeError(f"simulated_user needs the app's reply as text, and got {type(reply).__name__}")
        self.messages.append({"role": "assistant", "content": reply})

    def close(self) -> None:
        self._user._start(self._leave).result()

    async def _hear(self, user: Agent) -> bool:
        if len(self.messages) == 2 * self._max_turns:
            return False
        self._said = self._said or user_messages(user, self._persona)
        message = await self._said.asend(self.messages[-1]["content"] if self.messages else None)
        if message is not None:
            self.messages.append({"role": "user", "content": message})
        return message is not None

    async def _leave(self, _: Agent) -> None:
        # If the test was interrupted while the user spoke, the end of the episode ends that.
        if self._said and not getattr(self._said, "ag_running", False):
            await self._said.aclose()


def _play(talk: _Talk, app: App) -> list[Json]:
    __tracebackhide__ = True
    # An async app keeps one loop for all turns, as its client needs. The runner makes none for a sync app.
    with closing(talk), closing(asyncio.Runner(loop_factory=asyncio.new_event_loop)) as runner:
        while talk.hear_the_user().result():
            reply = app(deepcopy(talk.messages))
            talk.add_reply(runner.run(reply) if inspect.iscoroutine(reply) else reply)
    return talk.messages


async def _play_async(talk: _Talk, app: App) -> list[Json]:
    __tracebackhide__ = True
    with closing(talk):
        while await asyncio.wrap_future(talk.hear_the_user()):
            reply = app(deepcopy(talk.messages))
            talk.add_reply(await reply if inspect.isawaitable(reply) else reply)
    return talk.messages


def _is_async_test() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class _Awaited:
    """A judge's grade in an async test, which cannot pass an `assert` before it is awaited."""

    def __init__(self, future: Future[Any]) -> None:
        self._future = future

    def __await__(self) -> Generator[Any, None, Any]:
        return asyncio.wrap_future(self._future).__await__()

    def __bool__(self) -> bool:
        raise TypeError("In an async test, a judge's grade needs `await`.")
