"""Answers a role's requests with recorded replies, in a replay or a rescore.

A `Replay` gives each request the reply that was recorded for it, and passes any other to a second upstream:

    the role is                  a miss goes to
    playing                      `_NextReply`, which takes the next recorded reply and marks it as stale
    grading, and has a model     that model
    grading, and has none        `Unavailable`, which fails
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects.dialect import Request, Response
from pytest_vf.errors import Fault, Stopped
from pytest_vf.models.normalizing import Normalizer, digest, options_of
from pytest_vf.models.recordings import RecordedTrace, RecordedTraces, as_compared, read_reply
from pytest_vf.models.reply_store import Key, ReplyStore, Slot
from pytest_vf.models.upstream import Position, Sent, Unavailable, Upstream
from pytest_vf.records.episode import WHY_NOT_AGAIN
from pytest_vf.records.messages import MCP_PREFIX, Json

_NO_OPTIONS = ""


@dataclass(frozen=True)
class Comparison:
    """What a role is today, as far as that decides whether a recorded reply fits its request."""

    normalize: Normalizer
    prompts: list[str | None]
    sampling: Json
    is_program: bool
    grades: bool

    def key_of(self, request: Request, own_name: str) -> Key:
        """Give the key of one of today's requests."""
        model = request.native.body.get("model") if request.native else None
        if model == own_name:  # the agent only repeats the name that it was told
            model = None
        messages = self._normalized(map(as_compared, request.messages))
        return self._key(messages, model, options_of(request, self.normalize) or _NO_OPTIONS)

    def keyed_replies(self, recorded: RecordedTrace) -> Iterator[tuple[Key, Response]]:
        """Give each reply whose request is recorded, with the key of that request."""
        if recorded.asked is None:
            return
        messages = self._normalized(recorded.asked.messages)
        for request, reply in zip(recorded.asked.by_reply, recorded.replies, strict=False):
            if request.content:
                key = Key(request.content)
            else:
                options = (request.options or _NO_OPTIONS) if request.model is not None else None
                key = self._key([messages[index] for index in request.messages], request.model, options)
            yield key, replace(reply, stale=request.was_stale)

    def has_sampling_of(self, recorded: RecordedTrace) -> bool:
        """A replay need not repeat the run's sampling, but it must not ask for another."""
        return all(recorded.sampling.get(name) == value for name, value in self.sampling.items())

    def _normalized(self, messages: Iterable[list[Any]]) -> list[list[Any]]:
        if self.grades:  # the text that `cache_ignore` matches may be the very text that is graded
            return list(messages)
        return [[role, self.normalize(content)] for role, content in messages]

    def _key(self, messages: list[list[Any]], model: str | None, options: str | None) -> Key:
        told = [message for message in messages if message[0] != "assistant"]
        content = sha256(
            json.dumps(told).encode()
        ).hexdigest()  # recordings hold these, so it must not change
        if self.is_program:  # the rest has ids that are new each time
            return Key(content)
        history = [(at, message) for at, message in enumerate(messages) if message[0] == "assistant"]
        order = None
        if options and "-" in options:
            options, order = options.split("-", 1)
        return Key(content, model, digest(history), options, order)


class Replay(Upstream):
    """One role's recorded replies in one episode.

    `on_miss` gives the upstream for every other request. If that is a real model, `full_name` names it.
    """

    def __init__(
        self,
        name: str,
        store: ReplyStore[Response],
        comparison: Comparison,
        on_miss: Callable[[], Upstream],
        full_name: str = "",
    ) -> None:
        self.name = name
        self.full_name = full_name
        self._store = store
        self._comparison = comparison
        self._on_miss = on_miss

    def as_sent(self, request: Request, sampling: Sampling) -> Sent | None:
        if not self.full_name or self._slot_for(request):
            return None
        return self._on_miss().as_sent(request, sampling)

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        slot = self._slot_for(request, position.trace)
        if slot is None or slot.reply is None:
            return await self._on_miss().complete(request, sampling, position, turn)
        slot.is_taken = True
        return _with_tool_names_of(request, slot.reply)

    def _slot_for(self, request: Request, trace: int | None = None) -> Slot[Response] | None:
        if not self._store:  # which spares a script the cost of a key
            return None
        return self._store.next_free(self._comparison.key_of(request, self.name), trace)


def for_grading(
    role: str,
    name: str,
    traces: Sequence[RecordedTrace],
    comparison: Comparison,
    live: Callable[[], Upstream] | None,
    in_old_words: Callable[[Request], Request],
) -> Upstream:
    """Give a judge the replies that it gave to the same requests. Any other request goes to `live`.

    Without `live`, a request that is not found is looked up once more, as `in_old_words` puts it.
    """
    if any(recorded.redacted for recorded in traces):
        return Unavailable(name, "judge", f"The recording of {role} {WHY_NOT_AGAIN}")
    store = ReplyStore[Response]()
    for recorded in traces:
        if recorded.grades:
            for key, reply in comparison.keyed_replies(recorded):
                store.add(key, reply)
    if live:
        return Replay(name, store, comparison, live, full_name=name)
    problem = f"No reply to this request is recorded. Name a model: agents.{role}.model"
    last_try = Replay(name, store, comparison, lambda: Unavailable(name, "judge", problem))
    return Replay(name, store, comparison, lambda: _Reworded(name, in_old_words, last_try))


@dataclass
class _Reworded(Upstream):
    """Passes each request on in other words."""

    name: str
    reword: Callable[[Request], Request]
    upstream: Upstream

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        return await self.upstream.complete(self.reword(request), sampling, position, turn)


class Recording:
    """All that `replay:SOURCE` holds for one cell."""

    def __init__(self, source: str, traces: RecordedTraces) -> None:
        self._source = source
        self._traces = traces
        # The model keeps the name that it had, so that an agent chooses the tools that it chose then.
        names = (recorded.name for (_, _, role, _), recorded in traces.items() if role == "agent")
        self._name = next(names, "replay")

    def traces_for(self, task: str, rollout: int, role: str) -> list[RecordedTrace]:
        traces: list[RecordedTrace] = []
        while recorded := self._traces.get((task, rollout, role, len(traces))):
            traces.append(recorded)
        return traces

    def for_playing(
        self, task: str, task_hash: str, rollout: int, role: str, comparison: Comparison
    ) -> Upstream:
        """Give a role the replies that it got in this episode, by request or else in order."""
        traces = self.traces_for(task, rollout, role)
        label = f"replay:{self._source}"
        if problem := self._problem_with(traces, task, task_hash, rollout, role):
            return Unavailable(self._name, "provider", f"{label} {problem}")
        store = ReplyStore[Response]()
        slots = {}
        # Calls that run side by side may start in any order, also in different traces of one role.
        for number, recorded in enumerate(traces):
            if not (comparison.is_program or recorded.grades) and comparison.has_sampling_of(recorded):
                for turn, (key, reply) in enumerate(comparison.keyed_replies(recorded)):
                    slots[number, turn] = store.add(key, reply, owner=number)
        next_reply = _NextReply(label, traces, slots, comparison)
        return Replay(self._name, store, comparison, lambda: next_reply)

    def _problem_with(
        self, traces: list[RecordedTrace], task: str, task_hash: str, rollout: int, role: str
    ) -> str | None:
        if not traces and self.traces_for(task, 0, role):
            return f"has too few rollouts: rollout {rollout} of task {task} is missing"
        if not traces and role != "agent":
            return f"has no replies for task {task} from {role}. Name its model: agents.{role}.model"
        if not traces:
            return f"has no replies for task {task}"
        if any(recorded.hash not in (None, task_hash) for recorded in traces):
            return f"was recorded before task {task} changed"
        if any(recorded.redacted and not recorded.grades for recorded in traces):
            return f"cannot give task {task}: it {WHY_NOT_AGAIN}"
        return None


@dataclass
class _NextReply(Upstream):
    """Gives a call the reply at its position in the recording, whatever that reply was recorded for."""

    name: str
    traces: list[RecordedTrace]
    slots: dict[tuple[int, int], Slot[Response]]
    """By trace and turn, the slots of the replies that their own requests can take."""
    comparison: Comparison

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        if position.trace >= len(self.traces):
            raise Fault("provider", f"{self.name} has no trace {position.trace} for task {position.task}")
        recorded = self.traces[position.trace]
        held = len(recorded.replies)
        if turn >= held and recorded.limit:
            raise Stopped(recorded.limit)
        if turn >= held:
            problem = f"has no reply {turn + 1} for task {position.task}; it holds {held}"
            raise Fault("provider", f"{self.name} {problem}")
        unused = (at for at in (turn, *range(held)) if not self._is_taken(position.trace, at))
        reply = recorded.replies[next(unused, turn)]
        return _with_tool_names_of(request, replace(reply, stale=self._is_stale(recorded)))

    def _is_taken(self, trace: int, turn: int) -> bool:
        slot = self.slots.get((trace, turn))
        return slot is not None and slot.is_taken

    def _is_stale(self, recorded: RecordedTrace) -> bool:
        asked = recorded.asked
        today = self.comparison
        if asked is None:  # a script holds no requests, so its replies fit any
            return False
        if asked.by_reply and not today.is_program:  # the request was looked up, and is not there
            return True
        if any(request.was_stale for request in asked.by_reply) or not today.has_sampling_of(recorded):
            return True
        return asked.prompts is not None and today.normalize(asked.prompts) != today.normalize(today.prompts)


class Scripted(Upstream):
    """Gives these replies in turn, and the last one ever after."""

    name = "scripted"

    def __init__(self, replies: Sequence[str | Json]) -> None:
        self._replies = replies
        self._given = 0

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        number = self._given
        self._given += 1
        return read_reply(self._replies[min(number, len(self._replies) - 1)], number)


def _with_tool_names_of(request: Request, response: Response) -> Response:
    """Spell a reply's tool calls as the request does, with or without the prefix that MCP adds."""
    if not response.message.tool_calls:
        return response
    names = {tool.name.removeprefix(MCP_PREFIX): tool.name for tool in request.tools}
    calls = [
        call.model_copy(update={"name": names.get(call.name.removeprefix(MCP_PREFIX), call.name)})
        for call in response.message.tool_calls
    ]
    return replace(response, message=response.message.model_copy(update={"tool_calls": calls}))
