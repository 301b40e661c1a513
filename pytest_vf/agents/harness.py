"""The program that drives the model, and what it is given to do so."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from pytest_vf.agents.runtime import Platform, Runtime
from pytest_vf.config.base import Settings
from pytest_vf.dialects.base import Request
from pytest_vf.errors import Fault
from pytest_vf.interception.pipeline import Pipeline
from pytest_vf.records.messages import Message, Tool

_SHOWN_OUTPUT = 2000


@dataclass
class Session:
    """One conversation. It lasts over all its turns."""

    _pipeline: Pipeline
    _runtime: Runtime | None
    _open_door: Callable[[], Awaitable[tuple[int, str]]]
    program: str | None
    """Where the file or folder that `Harness.install` gave is, inside the runtime."""
    system_prompt: str | None
    number: int
    """Tells apart the sessions that share a runtime."""
    turn: int = 0
    history: list[Message] = field(default_factory=list)
    """For a harness that keeps the conversation in this process."""
    _door: tuple[int, str] | None = None

    @property
    def model(self) -> str:
        return self._pipeline.model

    @property
    def runtime(self) -> Runtime:
        if self._runtime is None:
            raise Fault("harness", "A harness that uses the runtime must set `runs_commands = True`.")
        return self._runtime

    async def complete(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> Message:
        """Call the model directly, with the system prompt put first."""
        system = [Message(role="system", content=self.system_prompt)] if self.system_prompt else []
        response = await self._pipeline.call(Request([*system, *messages], list(tools)))
        return response.message

    async def endpoint(self) -> tuple[str, str]:
        """The origin (without `/v1`) and key at which a program reaches the model.

        The origin is for use inside the runtime, or on the host if the harness runs no commands.
        """
        if self._door is None:
            self._door = await self._open_door()
        port, secret = self._door
        return f"http://127.0.0.1:{port}", secret

    async def launch(self, command: str | Sequence[str], env: Mapping[str, str] | None = None) -> None:
        """Run the agent's program for one turn. It must call the model, and exit with 0."""
        calls_before = len(self._pipeline.trace.calls)
        result = await self.runtime.run(command, env=env)
        if result.exit_code or len(self._pipeline.trace.calls) == calls_before:
            problem = f"exited with {result.exit_code}" if result.exit_code else "ended without a model call"
            output = "\n".join(text.strip()[-_SHOWN_OUTPUT:] for text in (result.stderr, result.stdout))
            raise Fault("harness", f"The agent's program {problem}.\n{output.strip()}".strip())


class Harness(Settings, ABC):
    """Its fields are the keys of `[harnesses.NAME]`. One instance serves many episodes."""

    runs_commands: ClassVar[bool] = False
    """Whether it runs commands that the model writes. Only then does it get a runtime."""
    supports: ClassVar[frozenset[str]] = frozenset()
    """Any of `images`, `history` (a prompt of several messages) and `turns` (a second `say`)."""

    async def install(self, platform: Platform) -> Path | None:
        """Give the agent's program as a file or folder of the host, fetching it if need be."""
        return None

    @abstractmethod
    async def run_turn(self, session: Session, messages: list[Message]) -> None:
        """Give the agent these new messages, and return when it has finished with them."""

    def cannot_take(self, messages: list[Message]) -> str | None:
        spoken = [message for message in messages if message.role != "system"]
        if "images" not in self.supports and any(message.images for message in spoken):
            return "takes no images"
        if "history" not in self.supports:
            if [message.role for message in spoken] != ["user"]:
                return "takes one user message as its prompt, not a conversation"
            if kinds := {part["type"] for part in spoken[0].parts} - {"text", "image_url"}:
                return f"takes no content of type {min(kinds)}"
        return None
