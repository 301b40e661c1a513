"""An agent is a model in a harness in a runtime. A chat is one conversation with it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from pytest_vf.agents.harness import Harness
from pytest_vf.agents.prompts import Prompt, to_messages, wrap
from pytest_vf.agents.session import Session
from pytest_vf.config.settings import AgentSettings
from pytest_vf.errors import Fault, Stopped, describe
from pytest_vf.interception.capture.capture import Capture
from pytest_vf.interception.key_filter import without_foreign_keys
from pytest_vf.interception.pipeline import CUT_SHORT, Pipeline
from pytest_vf.interception.toolbox import LocalTool, Toolbox
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Trace
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.timing.clock import HOOK_CLOCK, paused

if TYPE_CHECKING:
    from pytest_vf.interception.server import Server


class Prompted(Protocol):
    """Anything that has a prompt and a system prompt, such as a task."""

    @property
    def prompt(self) -> Prompt | None: ...
    @property
    def system_prompt(self) -> str | None: ...


class LazyServer:
    """The process's interception server, started when a program first needs it."""

    def __init__(self) -> None:
        self._server: Server | None = None

    def get(self) -> "Server":
        if self._server is None:
            from pytest_vf.interception.server import Server

            self._server = Server()
        return self._server

    async def close(self) -> None:
        if self._server is not None:
            await self._server.close()


@dataclass
class AgentParts:
    """Everything that an agent needs from its episode to play one role."""

    task: Prompted
    settings: AgentSettings
    harness: Harness
    server: LazyServer
    open_pipeline: Callable[[float | None], tuple[Pipeline, int]]
    """Starts a trace, and gives its number in the episode."""
    tools: Callable[[Trace, Runtime | None], list[LocalTool]]
    is_main: bool
    runtime: Runtime | None
    program: Path | None
    skills: list[Path]
    attach: Callable[[str, str], None]
    """Keeps a file for the episode."""


class Agent:
    """A model with its harness, playing one role in an episode.

    A hook gets the model under test by the parameter `agent`. Any other parameter that is annotated
    `vf.Agent` is a further role, such as a judge. Each `run` or `chat` is a new conversation, with a trace
    and limits of its own.

        async def run(self, agent: vf.Agent) -> None:
            trace = await agent.run("What is 6 times 7?")
    """

    def __init__(self, parts: AgentParts) -> None:
        self._parts = parts

    @property
    def runtime(self) -> Runtime | None:
        """The runtime in which its commands run, or None if its harness runs no commands."""
        return self._parts.runtime if self._parts.harness.runs_commands else None

    def within(self, runtime: Runtime) -> "Agent":
        """Return this agent, working in a runtime that `fresh` has made from its own."""
        return Agent(replace(self._parts, runtime=runtime))

    async def run(
        self,
        task: Prompted | Prompt,
        *,
        system_prompt: str | None = None,
        tools: bool | None = None,
        timeout: float | None = None,
    ) -> Trace:
        """Play a task or a prompt until the agent finishes or reaches a limit, and return the trace.

        `timeout` is in seconds. Unlike `limits.timeout`, it counts the time that the model takes to answer.
        """
        if isinstance(task, str | list):
            prompt = task
        elif task.prompt is None:
            raise ValueError("the task has no prompt")
        else:
            prompt = task.prompt
            system_prompt = task.system_prompt if system_prompt is None else system_prompt
        async with self.chat(system_prompt=system_prompt, tools=tools, timeout=timeout) as chat:
            await chat.say(prompt)
        return chat.trace

    @asynccontextmanager
    async def chat(
        self, *, system_prompt: str | None = None, tools: bool | None = None, timeout: float | None = None
    ) -> AsyncIterator["Chat"]:
        """Open a conversation of several turns. A limit or a stop hook leaves the block at once.

        By default only the role `agent` gets the task's system prompt and tools.

            async with agent.chat() as chat:
                await chat.say("What is 2 + 2?")
                await chat.say("Are you sure?")
        """
        parts = self._parts
        pipeline, number = parts.open_pipeline(timeout)
        with_tools = parts.is_main if tools is None else tools
        toolbox = Toolbox(parts.tools(pipeline.trace, parts.runtime) if with_tools else [])
        program = None
        if parts.runtime and parts.program:
            program = parts.runtime.programs[parts.program]
        async with AsyncExitStack() as stack:
            session = Session(
                _pipeline=pipeline,
                _runtime=self.runtime,
                _open_endpoint=partial(self._open_endpoint, pipeline, toolbox, stack),
                _toolbox=toolbox,
                _skills=parts.skills,
                task=parts.task,
                program=program,
                system_prompt=self._system_prompt(system_prompt),
                number=number,
                cleanup=stack,
            )
            stack.callback(self._keep_log, session, pipeline.trace.agent)
            try:
                yield Chat(parts.harness, session, pipeline, parts.settings.prompt_template)
            except Stopped as stopped:
                if stopped is not pipeline.reason:
                    raise  # it belongs to an enclosing chat
            finally:
                pipeline.end(Stopped("done"))

    @contextmanager
    def capture(self) -> Iterator[Trace]:
        """In this block, the model calls that any library makes with its own client belong to this role."""
        capture = self._open_capture()
        try:
            with capture.applied():
                yield capture.pipeline.trace
        finally:
            capture.close()
            capture.pipeline.end(Stopped("done"))

    def _drive(self, work: Callable[["Agent"], Coroutine[Any, Any, Any]]) -> Any:
        """Start `work` with this agent. An eval test's judge overrides it to use the episode's loop."""
        return work(self)

    def _open_capture(self) -> Capture:
        return Capture(self._parts.open_pipeline(None)[0], is_alone=False)

    def _keep_log(self, session: Session, role: str) -> None:
        """Attach what the conversation's program printed, if it had one."""
        if session._log is not None:
            name = role if session.number == 1 else f"{role}-{session.number}"
            self._parts.attach(f"{name}.log", session._log.text())

    def _system_prompt(self, asked: str | None) -> str | None:
        """Choose the system prompt of a conversation.

        The configured one replaces the main role's own. It is added to another role's, which may hold
        a persona.
        """
        configured = self._parts.settings.system_prompt
        if not self._parts.is_main:
            return "\n\n".join(filter(None, (asked, configured))) or None
        if configured is not None:
            return configured
        return self._parts.task.system_prompt if asked is None else asked

    async def _open_endpoint(
        self, pipeline: Pipeline, toolbox: Toolbox, stack: AsyncExitStack
    ) -> tuple[int, str]:
        server = self._parts.server.get()
        return server.port, await stack.enter_async_context(server.admit(pipeline, toolbox))


class Chat:
    """A conversation that `Agent.chat` has opened. `trace` holds what has been said so far."""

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
        if self._harness.runs_commands:  # the prompt may quote another role's reply
            messages = without_foreign_keys(messages, self._session.task)
        if self._session.turn == 0:
            messages = self._opening(messages)
        work = asyncio.create_task(self._take_turn(messages))
        either: list[asyncio.Future[Any]] = [work, pipeline.ended]
        try:
            with pipeline.clock.running(), pipeline.task_clock.running(), paused(HOOK_CLOCK):
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            # Some agents retry whatever status they are refused with, so they are not asked to stop.
            if work.cancel():
                await asyncio.wait([work])
        pipeline.raise_if_ended()
        self._session.turn += 1
        return self.trace.last_reply

    def _opening(self, messages: list[Message]) -> list[Message]:
        """Move the first turn's system messages into the session, and apply the prompt template.

        A program takes them joined into one system prompt. A model that is called directly gets them
        as written.
        """
        session = self._session
        written = list(takewhile(lambda message: message.role == "system", messages[:-1]))
        if written:
            messages = messages[len(written) :]
            own = session.system_prompt
            if own and written[0].name:
                written.insert(0, Message(role="system", content=own))
            elif own:  # since many chat templates take only one
                written[0] = written[0].model_copy(update={"content": f"{own}\n\n{written[0].text}"})
            session.system_prompt = "\n\n".join(filter(None, (message.text for message in written)))
            session._written = session.system_prompt, written
        return wrap(messages, self._template) if self._template else messages

    def _check_support(self, messages: list[Message]) -> None:
        """Raise a fault if this turn needs something that the harness does not support."""
        if problem := self._harness.cannot_take(messages):
            raise Fault("harness", f"This harness {problem}.")
        if self._session.tools and not self._harness.can("tools"):
            raise Fault("harness", "This harness takes no tools. Choose one that does, such as null or bash.")
        if self._session.turn and not self._harness.can("turns"):
            raise Fault(
                "harness",
                "This harness cannot continue a conversation."
                " Choose one that supports turns, such as null or bash.",
            )

    async def _run_harness(self, messages: list[Message]) -> None:
        await self._pipeline.clock.charging(self._harness.run_turn(self._session, messages))

    async def _take_turn(self, messages: list[Message]) -> None:
        """Have the harness play one turn. A failure ends the pipeline, and `say` then raises it."""
        calls = self.trace.calls
        calls_before = len(calls)
        try:
            self._check_support(messages)
            await self._pipeline.task_clock.charging(self._run_harness(messages))
            if len(calls) == calls_before and self._harness.needs_a_call:
                raise Fault(
                    "harness",
                    "The agent ended without a model call."
                    " Check that it uses the base URL that it was given.",
                )
        except asyncio.CancelledError:
            self._pipeline.end(
                Fault("runner", "The agent's turn was cancelled. Use limits.timeout for that.")
            )
            raise
        except Fault as fault:
            # Some programs give up with an error when the model's reply was cut short.
            limit = None
            if fault.kind == "harness" and len(calls) > calls_before:
                limit = CUT_SHORT.get(calls[-1].finish_reason)
            self._pipeline.end(Stopped(limit) if limit else fault)
        except BaseException as error:
            broken = Fault("harness", f"The harness raised {describe(error)}")
            broken.__cause__ = error
            self._pipeline.end(broken)
