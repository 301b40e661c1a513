"""What a harness is given to drive the model with."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

from pytest_vf.dialects.dialect import Request
from pytest_vf.errors import Fault, Stopped
from pytest_vf.interception.pipeline import CUT_SHORT, Pipeline
from pytest_vf.interception.toolbox import LocalTool, Toolbox
from pytest_vf.records.messages import MCP_NAME, Message, Tool, ToolCall
from pytest_vf.sandbox.entries import Entry
from pytest_vf.sandbox.process import Process, Result, Stream, _Output
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.threads import in_thread

_SHOWN_OUTPUT = 2000
# Killing a process also kills all that has inherited this variable from it. Here only the shell has it, so
# the program and its running commands are killed, and a server that an earlier command left is not.
_UNTAGGED = 'PYTEST_VF_PROCESS= "$@"; exit'


@dataclass
class Session:
    """One conversation of an agent, over all its turns.

    A harness uses it to reach the model, the task's tools and the runtime.
    """

    mcp_name: ClassVar[str] = MCP_NAME
    """The name under which a program must register the server at `mcp_url`."""

    _pipeline: Pipeline
    _runtime: Runtime | None
    _open_endpoint: Callable[[], Awaitable[tuple[int, str]]]
    _toolbox: Toolbox
    _skills: Sequence[Path]
    task: Any
    """The task that is being played."""
    program: str | None
    """Where the file or folder that `Harness.install` gave is, inside the runtime."""
    system_prompt: str | None
    number: int
    """Tells apart the sessions that share a runtime."""
    cleanup: AsyncExitStack
    """Unwinds when the conversation ends."""
    turn: int = 0
    """The number of this turn, counted from 0."""
    state: Any = None
    """Whatever else a harness keeps from turn to turn."""
    history: list[Message] = field(default_factory=list)
    """The conversation so far, for a harness that keeps it in this process."""
    _written: tuple[str | None, list[Message]] = (None, [])
    """A `system_prompt`, and the prompt's own messages that it was joined from."""
    _endpoint: tuple[int, str] | None = None
    _log: _Output | None = None
    """What its programs have printed, once one has been started."""

    @property
    def model(self) -> str:
        """The name of the model that this conversation uses."""
        return self._pipeline.model

    @property
    def runtime(self) -> Runtime:
        """The episode's runtime. Only a harness with `runs_commands = True` has one."""
        if self._runtime is None:
            raise Fault("harness", "A harness that uses the runtime must set `runs_commands = True`.")
        return self._runtime

    @property
    def tools(self) -> list[Tool]:
        """The task's tools."""
        return self._toolbox.specs

    @property
    def lacks_tools(self) -> bool:
        """Whether a program has yet to fetch the task's tools. It must not be scored without them."""
        return bool(self.tools) and not self._toolbox.was_listed

    async def use(self, call: ToolCall) -> Message:
        """Call one of the task's tools, and give its result or the reason why there is none."""
        return await self._toolbox.answer(call)

    async def complete(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> Message:
        """Call the model directly, with the system prompt put first.

        The conversation ends at a reply that is cut short or refused, if it has a tool call that could run.
        """
        call = self._pipeline.call_hiding_keys if self._runtime else self._pipeline.call
        response = await call(Request([*self._system_messages(), *messages], list(tools)))
        condition = CUT_SHORT.get(response.finish_reason)
        if condition and any(map(_could_run, response.message.tool_calls)):
            self._pipeline.end(Stopped(condition))
            self._pipeline.raise_if_ended()
        return response.message

    def _system_messages(self) -> list[Message]:
        """Return the system messages as the prompt had them, unless the harness has set another prompt."""
        joined, written = self._written
        if self.system_prompt == joined:
            return written
        return [Message(role="system", content=self.system_prompt)] if self.system_prompt else []

    async def converse(self, messages: Sequence[Message], own_tools: Sequence[LocalTool] = ()) -> None:
        """Call the model, and the tools that it calls, until it answers without one."""
        toolbox = Toolbox([*own_tools, *self._toolbox.tools])
        self.history += messages
        while True:
            reply = await self.complete(self.history, toolbox.specs)
            self.history.append(reply)
            if not reply.tool_calls:
                return
            for call in reply.tool_calls:  # in order, since they may share state
                self.history.append(await toolbox.answer(call))

    async def endpoint(self, *, on_host: bool = False) -> tuple[str, str]:
        """The origin (without `/v1`) and key at which a program reaches the model.

        The origin is for use inside the runtime, unless `on_host` or the harness runs no commands.
        """
        if self._endpoint is None:
            self._endpoint = await self._open_endpoint()
        port, secret = self._endpoint
        if self._runtime and not on_host:
            with self._pipeline.task_clock.paused():  # a relay may have to be pulled and started
                port = await self._runtime.reach(port)
        return f"http://127.0.0.1:{port}", secret

    async def mcp_url(self, *, on_host: bool = False) -> str | None:
        """Where a program finds the task's tools, over streamable HTTP. None if the task has none."""
        if not self.tools:
            return None
        origin, secret = await self.endpoint(on_host=on_host)
        return f"{origin}/mcp/{secret}"

    async def install_skills(self, folder: PurePosixPath) -> None:
        """Copy each skill to `folder/NAME` in the runtime. Its `evals` stay out: they hold the answers."""
        if self.turn > 0:
            return
        if own := getattr(self.task, "_skills_in_runtime", None):
            copy = ["sh", "-c", 'mkdir -p "$2" && cp -RL "$1"/. "$2"', "sh", own, str(folder)]
            result = await self.runtime.run(copy)
            if result.exit_code:
                raise Fault("task", f"The task's skills cannot be copied from {own}: {result.stderr.strip()}")
        for skill in self._skills:
            target = folder / skill.name
            entries = await in_thread(list, Entry.of_host(skill, target))
            await self.runtime.put(
                [entry for entry in entries if not entry.path.is_relative_to(target / "evals")]
            )

    def impose_system_prompt(self) -> None:
        """Put the system prompt before the agent's own in every request, for an agent that takes none."""
        self._pipeline.imposed_system_prompt = self.system_prompt

    def conclude(self, answer: str) -> None:
        """Make this the trace's `last_reply`, for an agent whose answer is not the model's last message."""
        self._pipeline.trace.answer = self._pipeline.key_filter.restore_answer(answer)

    async def spawn(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Process:
        """Start the agent's program without waiting for it. The episode keeps the output that is read."""
        self._log = self._log or _Output()
        if self.runtime.isolated:  # on the host, the end of the episode must find them all
            argv = ["sh", "-c", _UNTAGGED, "sh", *argv]
        return _Logged(await self.runtime.spawn(argv, env=env), self._log)

    async def launch(self, command: str | Sequence[str], env: Mapping[str, str] | None = None) -> Result:
        """Run the agent's program for one turn. It must call the model, and exit with 0."""
        calls_before = len(self._pipeline.trace.calls)
        process = await self.spawn(await self.runtime._argv_of(command), env)
        result = await process.communicate()
        if result.exit_code:
            problem = f"exited with {result.exit_code}"
        elif len(self._pipeline.trace.calls) == calls_before:
            problem = "ended without a model call"
        elif self.lacks_tools:
            problem = "never fetched the task's tools"
        else:
            return result
        output = "\n".join(text.strip()[-_SHOWN_OUTPUT:] for text in (result.stderr, result.stdout))
        raise Fault("harness", f"The agent's program {problem}.\n{output.strip()}".strip())


@dataclass
class _Logged(Process):
    """A process whose output goes into a log as it is read, so that the log outlasts a kill."""

    process: Process
    log: _Output

    async def read(self) -> tuple[Stream, bytes] | None:
        piece = await self.process.read()
        if piece:
            self.log.add(piece[1])
        return piece

    async def write(self, data: bytes) -> None:
        await self.process.write(data)

    async def close_stdin(self) -> None:
        await self.process.close_stdin()

    async def wait(self) -> int:
        return await self.process.wait()

    async def kill(self) -> None:
        await self.process.kill()


def _could_run(call: ToolCall) -> bool:
    """Whether a call's arguments are JSON. If not, the toolbox tells the model, which may try again."""
    try:
        json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return False
    return True
