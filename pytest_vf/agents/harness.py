"""The base class of a harness, the program that drives the model."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

from pytest_vf.agents.session import Session
from pytest_vf.config.tables import Settings, Table, validate
from pytest_vf.records.messages import Message
from pytest_vf.sandbox.runtime import Platform


class Harness(Settings, ABC):
    """The base class of a harness, the program that drives a model through a task.

    A subclass implements `run_turn`. Its fields are the config keys of `[harnesses.NAME]`. One instance
    serves many episodes at once, so it must keep no state of an episode.
    """

    runs_commands: ClassVar[bool] = False
    """Whether it runs commands that the model writes. Only then does it get a runtime."""
    supports: ClassVar[frozenset[str]] = frozenset()
    """Its features: `images`, `tools`, `skills`, `history` (a prompt of several messages) and `turns`."""

    cache_ignore: ClassVar[tuple[str, ...]] = ()
    """Patterns for the text in its requests that changes every time, such as the date."""
    captures: ClassVar[bool] = False
    """Internal: whether its agent calls models with clients of its own, and so needs none to be named."""
    names_its_models: ClassVar[bool] = False
    """Internal: whether it takes the model `app`, under which its program chooses the model of each call."""
    needs_a_call: ClassVar[bool] = True
    """Internal: whether a turn without a model call is a fault."""
    may_embed: ClassVar[bool] = False
    """Internal: whether its agent may ask for embeddings, on which a sandbox could spend the user's key."""

    @classmethod
    def from_config(cls, keys: Table) -> Self:
        """Return an instance with these config keys, or raise an error that names the wrong ones."""
        return validate(cls, keys)

    @classmethod
    def diagnose(cls, keys: Table) -> str:
        """Describe its state for `vf doctor`, or raise a `Fault`. It must download nothing."""
        return "installed"

    async def install(self, platform: Platform) -> Path | None:
        """Give the agent's program as a file or folder of the host, fetching it if need be."""
        return None

    @abstractmethod
    async def run_turn(self, session: Session, messages: list[Message]) -> None:
        """Give the agent these new messages, and return when it has finished with them."""

    @property
    def is_a_program(self) -> bool:
        """Internal: whether its requests hold dates, paths and the output of commands."""
        return self.runs_commands and self.needs_a_call

    def can(self, feature: str) -> bool:
        """Whether `supports` lists this feature."""
        return feature in self.supports

    def cannot_take(self, messages: list[Message]) -> str | None:
        """Return why it cannot be given these messages as a prompt, or None if it can."""
        spoken = [message for message in messages if message.role != "system"]
        if not self.can("images") and any(message.images for message in spoken):
            return "takes no images"
        if not self.can("history"):
            if [message.role for message in spoken] != ["user"]:
                return "takes one user message as its prompt, not a conversation"
            other_kinds = {part["type"] for part in spoken[0].parts} - {"text", "image_url"}
            if other_kinds:
                return f"takes no content of type {min(other_kinds)}"
        return None
