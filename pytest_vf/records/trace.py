"""All that one agent did: a graph of messages, and the model calls that made them."""

from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel

from pytest_vf.records.messages import Message, Tool, ToolCall

LIMITS = frozenset({"max_turns", "max_tokens", "timeout", "context_length", "reply_length"})


class Usage(BaseModel):
    input_tokens: int
    """Includes those read from the cache and those written to it."""
    output_tokens: int
    """Includes the reasoning ones."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    """In US dollars."""

    @classmethod
    def total(cls, usages: Iterable[Self | None]) -> Self | None:
        """A sum with an unknown term is unknown."""
        usages = list(usages)
        if not usages or any(usage is None for usage in usages):
            return None
        columns = {name: [getattr(usage, name) for usage in usages] for name in cls.model_fields}
        # Rounded, so that a total does not depend on the order of its terms.
        return cls.model_validate(
            {name: None if None in c else round(sum(c), 12) for name, c in columns.items()}
        )


class Node(BaseModel):
    parent: int | None
    sampled: bool
    """True where the model wrote this message in this trace."""
    message: Message
    logprobs: list[float] | None = None


class Call(BaseModel):
    node: int
    """The index of the reply in `Trace.nodes`."""
    finish_reason: str
    usage: Usage | None
    seconds: float
    """How long the attempt that succeeded took."""
    attempts: int


class Trace(BaseModel):
    agent: str = "agent"
    stop_condition: str | None = None
    usage: Usage | None = None
    tools: list[Tool] = []
    calls: list[Call] = []
    nodes: list[Node] = []

    @property
    def last_reply(self) -> str:
        """The text of the model's last message, without its reasoning; empty if there is none."""
        return self.nodes[self.calls[-1].node].message.text if self.calls else ""

    @property
    def messages(self) -> list[Message]:
        """The conversation that leads to the newest message."""
        return self._path_to(len(self.nodes) - 1) if self.nodes else []

    @property
    def branches(self) -> list[list[Message]]:
        """Every conversation, from its first message to its last."""
        parents = {node.parent for node in self.nodes}
        return [self._path_to(index) for index in range(len(self.nodes)) if index not in parents]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for node in self.nodes if node.sampled for call in node.message.tool_calls]

    @property
    def truncated(self) -> bool:
        """Whether a limit ended the run or cut a reply short."""
        return self.stop_condition in LIMITS or any(call.finish_reason == "length" for call in self.calls)

    def _path_to(self, index: int | None) -> list[Message]:
        path = []
        while index is not None:
            path.append(self.nodes[index].message)
            index = self.nodes[index].parent
        return path[::-1]
