"""A model in a harness in a runtime."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from pytest_vf.agents.harness import Harness, Session
from pytest_vf.agents.prompts import Prompt, to_messages, wrap
from pytest_vf.agents.runtime import Runtime
from pytest_vf.config.settings import Config
from pytest_vf.errors import Fault, Stopped, describe
from pytest_vf.interception.meter import Meter
from pytest_vf.interception.pipeline import Pipeline, StopCheck
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Trace

if TYPE_CHECKING:
    from pytest_vf.interception.server import Server

_CUT_SHORT = {"length": "reply_length", "content_filter": "content_filter"}


class Prompted(Protocol):
    @property
    def prompt(self) -> Prompt | None: ...
    @property
    def system_prompt(self) -> str | None: ...


class Doorway:
    """The process's interception server, started when a program first needs it."""

    def __init__(self) -> None:
        self._server: Server | None = None

    @property
    def server(self) -> "Server":
        if self._server is None:
            from pytest_vf.interception.server import Server

            self._server = Server()
        return self._server

    async def close(self) -> None:
        if self._server is not None:
            await self._server.close()


@dataclass
class Casting:
    """What an episode puts behind a role."""

    task: Prompted
    position: Position
    config: Config
    upstream: Upstream
    harness: Harness
    doorway: Doorway
    meter: Meter
    check_stops: StopCheck
    traces: list[Trace]
    runtime: Runtime | None = None
    program: str | None = None
    pipelines: list[Pipeline] = field(default_factory=list)


class Agent:
    """Each `run` or `chat` is a new conversation, with a trace and limits of its own."""

    def __init__(self, casting: Casting) -> None:
        self._casting = casting

    async def run(self, task: Prompted | Prompt) -> Trace:
        """Play a task's prompt, or any other, until the agent finishes or a limit ends it."""
        if isinstance(task, str | list):
            prompt, system_prompt = task, None
        elif task.prompt is None:
            raise ValueError("the task has no prompt")
        else:
            prompt, system_prompt = task.prompt, task.system_prompt
        async with self.chat(system_prompt=system_prompt) as chat:
            await chat.say(prompt)
        return chat.trace

    @asynccontextmanager
    async def chat(self, *, system_prompt: str | None = None) -> AsyncIterator["Chat"]:
        """A conversation of several turns. A limit or a stop hook leaves the block at once."""
        cast, config = self._casting, self._casting.config
        position = cast.position._replace(trace=len(cast.pipelines))
        pipeline = Pipeline(
            cast.upstream, position, config.sampling, config.limits, cast.check_stops, cast.meter
        )
        cast.pipelines.append(pipeline)
        cast.traces.append(pipeline.trace)
        choices = (config.system_prompt, system_prompt, cast.task.system_prompt)
        system_prompt = next((choice for choice in choices if choice is not None), None)
        runtime = cast.runtime if cast.harness.runs_commands else None
        async with AsyncExitStack() as stack:
            door = partial(self._open_door, pipeline, runtime, stack)
            session = Session(pipeline, runtime, door, cast.program, system_prompt, len(cast.traces))
            try:
                yield Chat(cast.harness, session, pipeline, config.prompt_template)
            except Stopped as stopped:
                if stopped is not pipeline.reason:
                    raise  # it belongs to an enclosing chat
            finally:
                pipeline.end(Stopped("done"))

    async def _open_door(
        self, pipeline: Pipeline, runtime: Runtime | None, stack: AsyncExitStack
    ) -> tuple[int, str]:
        server = self._casting.doorway.server
        secret = await stack.enter_async_context(server.admit(pipeline))
        return (await runtime.reach(server.port) if runtime else server.port), secret


class Chat:
    def __init__(self, harness: Harness, session: Session, pipeline: Pipeline, template: str | None) -> None:
        self.trace = pipeline.trace
        self._harness = harness
        self._session = session
        self._pipeline = pipeline
        self._template = template

    async def say(self, prompt: Prompt) -> str:
        """Send a user message, or several messages, and give the text of the agent's last reply."""
        pipeline = self._pipeline
        pipeline.raise_if_ended()
        messages = to_messages(prompt)
        if self._session.turn == 0:
            messages = self._opening(messages)
        work = asyncio.create_task(self._take_turn(messages))
        either: list[asyncio.Future[Any]] = [work, pipeline.ended]
        try:
            with pipeline.clock.running():
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            # Some agents retry whatever status they are refused with, so they are not asked to stop.
            work.cancel()
            await asyncio.wait([work])
        pipeline.raise_if_ended()
        self._session.turn += 1
        return self.trace.last_reply

    def _opening(self, messages: list[Message]) -> list[Message]:
        while len(messages) > 1 and messages[0].role == "system":
            texts = [self._session.system_prompt, messages.pop(0).text]
            self._session.system_prompt = "\n\n".join(filter(None, texts))
        return wrap(messages, self._template) if self._template else messages

    async def _take_turn(self, messages: list[Message]) -> None:
        calls = self.trace.calls
        calls_before = len(calls)
        try:
            if problem := self._harness.cannot_take(messages):
                raise Fault("harness", f"This harness {problem}.")
            if self._session.turn and "turns" not in self._harness.supports:
                raise Fault("harness", "This harness cannot continue a conversation.")
            await self._harness.run_turn(self._session, messages)
            if len(calls) == calls_before:
                raise Fault("harness", "The agent ended without a model call.")
        except asyncio.CancelledError:
            self._pipeline.end(
                Fault("runner", "The agent's turn was cancelled. Use limits.timeout for that.")
            )
            raise
        except Fault as fault:
            # Some programs give up with an error when the model's reply was cut short.
            cut = _CUT_SHORT.get(calls[-1].finish_reason) if len(calls) > calls_before else None
            self._pipeline.end(Stopped(cut) if cut and fault.kind == "harness" else fault)
        except BaseException as error:
            self._pipeline.end(Fault("harness", f"The harness raised {describe(error)}"))
