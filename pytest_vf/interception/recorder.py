"""Writes model calls into a trace, and counts what they use."""

import threading
from dataclasses import replace

from pytest_vf.dialects.dialect import EarlierTokens, Request, Response
from pytest_vf.dialects.endings import CLEAN
from pytest_vf.interception.counting import has_credible_usage, tokens_of
from pytest_vf.interception.meter import Meter
from pytest_vf.models.normalizing import Normalizer, options_of
from pytest_vf.records.graph import Graph
from pytest_vf.records.messages import Message, Tool
from pytest_vf.records.trace import Call, Trace, Usage


class Recorder:
    """The writer of one trace. Its methods may be called on any thread."""

    def __init__(
        self, trace: Trace, meter: Meter, *, normalize: Normalizer | None = None, keeps_tokens: bool = False
    ) -> None:
        """With `normalize`, each call keeps a digest of its request's options, for a replay to compare."""
        self.trace = trace
        self.meter = meter
        self.tokens = 0
        self.calls_seen = 0
        """How many calls went to a model, whether or not we can read them."""
        self._normalize = normalize
        self._keeps_tokens = keeps_tokens
        self._graph = Graph(trace.nodes)
        self._lock = threading.RLock()
        self._tools_at: dict[int, list[Tool]] = {}
        self._paused: dict[int, Call] = {}
        """The calls whose replies wait to be resumed, by the node that they answer."""
        self._used: list[Usage | None] = []
        """The total of the calls that have ended, once there is one."""
        self._open_bills = 0

    def add_request(self, request: Request) -> list[int]:
        """Add a request's tools and messages, and give its path: the index of each message's node."""
        with self._lock:
            known = {tool.name for tool in self.trace.tools}
            self.trace.tools.extend(tool for tool in request.tools if tool.name not in known)
            return self._graph.add_history(request.messages)

    def options_of(self, request: Request) -> str | None:
        return options_of(request, self._normalize) if self._normalize else None

    def with_provider_state(self, request: Request, path: list[int]) -> Request:
        """Put signed reasoning back into a request. An agent of another dialect cannot carry it."""
        if all(self.trace.nodes[index].message.provider_state is None for index in path):
            return request
        messages = []
        for message, index in zip(request.messages, path, strict=True):
            stored = self.trace.nodes[index].message
            if stored.provider_state is not None and stored is not message:
                state = {"reasoning": stored.reasoning, "provider_state": stored.provider_state}
                message = message.model_copy(update=state)
            messages.append(message)
        return replace(request, messages=messages)

    def with_earlier_tokens(self, request: Request, path: list[int]) -> Request:
        """Give the request its replies as the model wrote them, and the ids that its prompt may extend."""
        nodes = [self.trace.nodes[index] for index in path]
        messages = [
            node.message if node.sampled else own for node, own in zip(nodes, request.messages, strict=True)
        ]
        last = max((at for at, node in enumerate(nodes) if node.message.role == "assistant"), default=0)
        has_same_tools = self._tools_at.get(path[last]) == request.tools  # which are part of the prompt
        if not (nodes[last].sampled and has_same_tools):
            return replace(request, messages=messages)
        ids = [token for node in nodes[: last + 1] for token in node.token_ids or ()]
        start = len(ids) - sum(nodes[last].mask or ())
        return replace(request, messages=messages, earlier_tokens=EarlierTokens(ids[:start], ids[start:]))

    def count_reply(self, request: Request, response: Response, model: str) -> None:
        """Count a reply towards the trace's limit, and towards the budget if a model was paid for it."""
        if response.usage and not has_credible_usage(response):
            response.usage = None
        tokens = tokens_of(request, response)
        with self._lock:
            self.tokens += tokens
        if not response.replayed:
            self.charge(model, tokens, response.usage)

    def charge(self, model: str, tokens: int, usage: Usage | None) -> None:
        self.meter.count(model, tokens, usage.cost if usage else None)

    def add_reply(
        self, request: Request, path: list[int], response: Response, shown: Message, call: Call
    ) -> None:
        """Add the message that the agent is shown at the end of `path`, and the call that made it."""
        with self._lock:
            self.trace.answer = None
            paused = self._paused.pop(path[-1], None)
            if paused and request.resumes:
                # The whole reply is this call's, and answers the request that the first one made.
                assert paused.node is not None
                call.node = paused.node
                call.options = paused.options
                paused.node = None
                self._graph.extend_reply(call.node, shown)
            elif self._keeps_tokens and response.tokens:
                prompt_ids, reply_ids = response.tokens
                parent, new_ids = self._graph.add_tokens(path, prompt_ids)
                call.node = self._graph.add_reply(parent, shown, response.logprobs)
                node = self.trace.nodes[call.node]
                node.token_ids = new_ids + reply_ids
                node.mask = [False] * len(new_ids) + [True] * len(reply_ids)
                self._tools_at[call.node] = request.tools
            else:
                call.node = self._graph.add_reply(path[-1], shown, response.logprobs)
            self.trace.nodes[call.node].sampled = shown is response.message
            if call.finish_reason == "paused":
                self._paused[path[-1]] = call
            self.add_call(call)

    def add_call(self, call: Call) -> None:
        with self._lock:
            self._add_up([call.usage])
            self.trace.calls.append(call)
            self.calls_seen += 1

    def add_unread(self, place: str, *, generates: bool, is_billed: bool, is_hit: bool) -> None:
        """Note a call that we cannot read. If it is billed, the usage is unknown until `settle_unread`."""
        with self._lock:
            self.trace.unrecorded_calls.append(place)
            self.trace.auxiliary_calls += not generates
            self.trace.unbilled_calls += not is_billed
            self.trace.unrecorded_hits += is_hit
            if is_billed:
                self.trace.usage = None
                self.calls_seen += 1
                self._open_bills += 1

    def settle_unread(self, place: str, usages: list[Usage | None], *, is_hit: bool) -> None:
        """Count what a billed call that we cannot read has used. One that failed has no `usages`."""
        with self._lock:
            self._open_bills -= 1
            self._add_up(usages)
        for usage in () if is_hit else usages:
            self.charge(place, usage.total_tokens if usage else 0, usage)

    def _add_up(self, usages: list[Usage | None]) -> None:
        terms = [*self._used, *usages]
        self._used = [Usage.total(terms)] if terms[1:] else terms
        self.trace.usage = self._used[0] if self._used and not self._open_bills else None


def ending_of(response: Response, shown: Message) -> str:
    """Give the finish reason that fits the message that the agent is shown."""
    if shown is response.message or response.finish_reason not in CLEAN:
        return response.finish_reason
    return "tool_calls" if shown.tool_calls else "stop"
