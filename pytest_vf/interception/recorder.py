"""Writes model calls into a trace, and counts what they use. It may be called on any thread."""

import json
import threading
from dataclasses import replace
from typing import NamedTuple

from pytest_vf.dialects.base import EarlierTokens, Request, Response
from pytest_vf.interception.cache.episode import Lookup
from pytest_vf.interception.counting import CHARACTERS_PER_TOKEN, has_credible_usage, tokens_of
from pytest_vf.interception.meter import Meter
from pytest_vf.models.normalizing import Normalizer, options_of
from pytest_vf.models.replies import embedding_usage
from pytest_vf.records.graph import Graph
from pytest_vf.records.messages import Json, Message, Tool
from pytest_vf.records.trace import Call, Trace, Usage


class Route(NamedTuple):
    """How one call was answered."""

    requested: str
    model: str
    lookup: Lookup | None = None
    """Given if there is a cache. A reply that is new to that goes there when it is recorded."""

    @property
    def is_hit(self) -> bool:
        return bool(self.lookup and self.lookup.is_hit)

    def fields(self, reply: Json | None, usage: Usage | None, seconds: float) -> Json:
        entry = self.lookup.entry.id if self.lookup and self.is_hit else None
        if self.lookup and reply and not entry:
            entry = self.lookup.store(reply, seconds, usage.cost if usage else None)
        names = {"requested_model": self.requested, "model": self.model}
        return names | {
            "cached": self.is_hit,
            "cache_entry": entry,
            "usage": usage,
            "seconds": round(seconds, 4),
        }


class Recorder:
    def __init__(self, trace: Trace, meter: Meter) -> None:
        self.tokens = 0
        self.normalize = Normalizer()
        self.keeps_options = True
        self._trace, self._meter = trace, meter
        self._graph = Graph(trace.nodes)
        self._lock = threading.RLock()
        self._tools_at: dict[int, list[Tool]] = {}

    @property
    def calls_seen(self) -> int:
        return len(self._trace.calls) + len(self._trace.unrecorded_calls)

    def add_request(self, request: Request) -> list[int]:
        """Give the node of each message."""
        with self._lock:
            known = {tool.name for tool in self._trace.tools}
            self._trace.tools += [tool for tool in request.tools if tool.name not in known]
            return self._graph.add_history(request.messages)

    def with_earlier_tokens(self, request: Request, path: list[int]) -> Request:
        """The request with its replies as the model wrote them, and the ids that its prompt may extend."""
        nodes = [self._trace.nodes[index] for index in path]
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

    def count(self, request: Request, response: Response, model: str) -> None:
        if response.usage and not has_credible_usage(response):
            response.usage = None
        with self._lock:
            self.tokens += (tokens := tokens_of(request, response))
        if not response.replayed:
            self._meter.count(model, tokens, response.usage.cost if response.usage else None)

    def add_reply(
        self,
        request: Request,
        path: list[int],
        response: Response,
        route: Route,
        shown: Message,
        with_ids: bool,
    ) -> None:
        """`shown` is what the agent gets, which an intercept may have changed."""
        if route.lookup and response.native and response.native.dialect != route.lookup.entry.api:
            route.lookup.entry.reply_api = response.native.dialect
        fields = route.fields(
            response.native.body if response.native else None, response.usage, response.seconds
        )
        fields |= {"options": options_of(request, self.normalize)} if self.keeps_options else {}
        original = None if shown is response.message else response.message
        tokens = with_ids and response.tokens
        with self._lock:
            self._trace.answer = None
            parent, added = self._graph.add_tokens(path, tokens[0]) if tokens else (path[-1], [])
            index = self._graph.add_reply(parent, shown, response.logprobs)
            ending = ending_of(response, shown)
            fields |= {"attempts": response.attempts, "original": original, "stale": response.stale}
            self._add(Call(node=index, finish_reason=ending, **fields))
            node = self._trace.nodes[index]
            node.sampled = original is None
            if tokens:
                self._tools_at[index] = request.tools
                node.token_ids = added + tokens[1]
                node.mask = [False] * len(added) + [True] * len(tokens[1])

    def add_embedding(
        self, route: Route, reply: Json | None, usage: Usage | None, size: int, seconds: float
    ) -> None:
        """`size` is the request's, in characters."""
        tokens = usage.input_tokens if usage else size // CHARACTERS_PER_TOKEN + 1
        self._meter.count(route.model, tokens, usage.cost if usage else None)
        self._add(Call(node=None, finish_reason="stop", attempts=1, **route.fields(reply, usage, seconds)))

    def add_cached_embedding(self, route: Route) -> Json:
        assert route.lookup
        entry = route.lookup.entry
        usage = embedding_usage(json.dumps({"usage": entry.reply.get("usage")}))
        fields = route.fields(None, usage and usage.model_copy(update={"cost": entry.cost}), entry.seconds)
        self._add(Call(node=None, finish_reason="stop", attempts=1, **fields))
        return entry.reply

    def add_abandoned(self, route: Route, size: int, seconds: float) -> None:
        """A stream that its app left."""
        self._meter.count(route.model, size // CHARACTERS_PER_TOKEN + 1, None)
        self._add(Call(node=None, finish_reason="abandoned", attempts=1, **route.fields(None, None, seconds)))

    def add_unread(self, place: str) -> None:
        """The trace's usage is unknown from now on, and so is what a budget in dollars has left."""
        with self._lock:
            self._trace.unrecorded_calls.append(place)
            self._trace.usage = None
        self._meter.count(place, 0, None)

    def _add(self, call: Call) -> None:
        with self._lock:
            trace = self._trace
            trace.usage = Usage.total([trace.usage, call.usage]) if self.calls_seen else call.usage
            trace.calls.append(call)


def ending_of(response: Response, shown: Message) -> str:
    if shown is response.message or response.finish_reason not in ("stop", "tool_calls"):
        return response.finish_reason
    return "tool_calls" if shown.tool_calls else "stop"
