"""All that one agent did: a graph of messages, and the model calls that made them."""

from collections.abc import Iterable
from operator import attrgetter, not_
from typing import Any, Self

from pydantic import BaseModel, Field

from pytest_vf.records.messages import MCP_PREFIX, Json, Message, Tool, ToolCall

LIMITS = frozenset({"max_turns", "max_tokens", "timeout", "context_length", "reply_length"})
PER_TOKEN = ("logprobs", "advantages", "reference_logprobs", "trainer_logprobs", "entropies")


class Usage(BaseModel):
    """The tokens and the cost of one model call or of several."""

    input_tokens: int
    """The prompt's tokens, including those read from the provider's cache and those written to it."""
    output_tokens: int
    """The reply's tokens, including those of its reasoning."""
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None
    """The cost in US dollars."""

    @property
    def total_tokens(self) -> int:
        """The input tokens and the output tokens together."""
        return self.input_tokens + self.output_tokens

    @property
    def is_credible(self) -> bool:
        """Whether the server really counted. One that does not may send zeros, which no real prompt has."""
        return self.input_tokens > 0 and self.output_tokens >= 0

    @classmethod
    def total(cls, usages: Iterable[Self | None]) -> Self | None:
        """Add usages up. A sum with an unknown term is unknown."""
        usages = list(usages)
        if not usages or not all(usages):
            return None
        sums = {}
        for name, terms in zip(_USAGE_FIELDS, zip(*map(_usage_values, usages), strict=True), strict=True):
            # Rounded, so that a total does not depend on the order of its terms.
            sums[name] = None if None in terms else round(sum(terms), 12)
        return cls.model_validate(sums)


_USAGE_FIELDS = tuple(Usage.model_fields)
_usage_values = attrgetter(*_USAGE_FIELDS)


class Node(BaseModel):
    """One message in a trace's graph. Its conversation is the path from the root to it."""

    parent: int | None
    sampled: bool
    """True where the model wrote this message in this trace."""
    message: Message
    token_ids: list[int] | None = None
    """On a reply: the tokens of the prompt that are new since the reply before, and then its own."""
    mask: list[bool] | None = None
    """Which of those were sampled. The lists below have a value for each sampled one."""
    logprobs: list[float] | None = None
    advantages: list[float] | None = None
    reference_logprobs: list[float] | None = None
    trainer_logprobs: list[float] | None = None
    entropies: list[float] | None = None
    tensors: dict[str, Any] | None = Field(default=None, exclude=True)
    """Arrays for its images, such as `pixel_values`. They go on the wire, and not into JSON."""


class Call(BaseModel):
    """One model call of a trace."""

    node: int | None
    """The index of the reply in `Trace.nodes`. An embedding has none, nor has a stream that was abandoned."""
    requested_model: str | None = None
    model: str | None = None
    finish_reason: str
    usage: Usage | None
    start: float | None = None
    """When the attempt that succeeded began, in seconds since the epoch. Older records lack it."""
    seconds: float
    """How long the attempt that succeeded took."""
    attempts: int
    cached: bool = False
    cache_entry: str | None = None
    """The id under which the cache has it."""
    stale: bool = False
    """True if a replay gave it a reply that was recorded for another request."""
    options: str | None = None
    """A digest of what the request held besides its messages, such as tools, for a replay to compare."""
    original: Message | None = None
    """What the model wrote, if an intercept changed it."""


class Trace(BaseModel):
    """The record of one conversation of one role, with its messages, model calls and token usage.

    Most rewards need only `last_reply`, `messages` or `tool_calls`.
    """

    agent: str = "agent"
    model: str = ""
    sampling: Json = Field(default_factory=dict)
    under_test: bool = True
    """False for a role with a model of its own, such as a judge."""
    trained: bool = True
    grades: str | None = None
    """The reward or metric that it ran for, if any."""
    title: str | None = Field(default=None, exclude_if=not_)
    """For one of a judge's several traces: what it is about, such as a criterion and its weight."""
    answer: str | None = None
    """What the agent gave as its answer, if that is not the model's last message."""
    output: Any = None
    """What the app returned."""
    output_wraps_reply: bool = Field(default=False, exclude_if=not_)
    """True if `output` is only an SDK's object around the model's reply."""
    unrecorded_calls: list[str] = Field(default_factory=list)
    """The address of each call that we cannot read."""
    auxiliary_calls: int = Field(default=0, exclude_if=not_)
    """How many of those generate no reply, as a search or a token count does not."""
    unbilled_calls: int = Field(default=0, exclude_if=not_)
    """How many of those use no model's tokens either. An embedding is auxiliary, but it is billed."""
    unrecorded_hits: int = Field(default=0, exclude_if=not_)
    """How many of `unrecorded_calls` the cache answered."""
    tool_errors: int = 0
    """How often a tool of the task raised an exception."""
    stop_condition: str | None = None
    usage: Usage | None = None
    tools: list[Tool] = Field(default_factory=list)
    calls: list[Call] = Field(default_factory=list)
    nodes: list[Node] = Field(default_factory=list)

    @property
    def last_reply(self) -> str:
        """The text of the model's last message, without its reasoning; empty if there is none."""
        if self.answer is not None:
            return self.answer
        return next((self.nodes[node].message.text for node, _ in reversed(replies_in(self))), "")

    @property
    def messages(self) -> list[Message]:
        """The conversation that leads to the newest message."""
        return self.path_to(len(self.nodes) - 1) if self.nodes else []

    @property
    def branches(self) -> list[list[Message]]:
        """Every conversation, from its first message to its last."""
        parents = {node.parent for node in self.nodes}
        return [self.path_to(index) for index in range(len(self.nodes)) if index not in parents]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Every tool call that the model made, including those that the provider ran.

        A task's tool has its own name here, under any harness.
        """
        calls: list[ToolCall] = []
        for node, _ in replies_in(self):
            reply = self.nodes[node].message
            for call in reply.provider_calls:
                if not (call.is_continued and any(earlier.id == call.id for earlier in calls)):
                    calls.append(call)
            calls += reply.tool_calls
        return [call.model_copy(update={"name": call.name.removeprefix(MCP_PREFIX)}) for call in calls]

    @property
    def truncated(self) -> bool:
        """Whether a limit ended the run or cut a reply short."""
        return self.stop_condition in LIMITS or any(call.finish_reason == "length" for call in self.calls)

    def path_to(self, index: int | None) -> list[Message]:
        """Return the conversation that ends with the node at this index."""
        return [self.nodes[at].message for at in self.indices_to(index)]

    def indices_to(self, index: int | None) -> list[int]:
        """Return the indices of the nodes that lead to the one at this index, including it."""
        path = []
        while index is not None:
            path.append(index)
            index = self.nodes[index].parent
        return path[::-1]


def has_model_calls(trace: Trace) -> bool:
    """Whether a model worked for the trace. A search or a health check is no sign of that."""
    return bool(trace.calls) or len(trace.unrecorded_calls) > trace.unbilled_calls


def unread_replies_in(trace: Trace) -> int:
    """Return how many calls may have given a reply that the trace does not hold."""
    return len(trace.unrecorded_calls) - trace.auxiliary_calls


def replies_in(trace: Trace) -> list[tuple[int, Call]]:
    """Return each call that gave a message, after the index of that message's node."""
    return [(call.node, call) for call in trace.calls if call.node is not None]
