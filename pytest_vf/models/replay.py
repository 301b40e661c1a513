"""Models that give recorded replies."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from itertools import count, takewhile
from typing import NamedTuple

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects.base import Request, Response
from pytest_vf.errors import Fault, Stopped
from pytest_vf.models.normalizing import Normalizer, options_of
from pytest_vf.models.recordings import (
    Asked,
    RecordedTrace,
    RecordedTraces,
    as_compared,
    read_reply,
    request_key,
)
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.messages import MCP_PREFIX, Json, Message
from pytest_vf.records.redaction import WHY_NOT_AGAIN

EARLIER_WORDING: ContextVar[str | None] = ContextVar("earlier_wording", default=None)
"""How a ready-made judge put its question in format 1. Without a live judge, that answer is replayed."""


class Comparison(NamedTuple):
    """How an episode's requests are compared with the recorded ones."""

    normalize: Normalizer
    prompts: list[str | None]
    is_of_a_program: bool


class Replay(Upstream):
    def __init__(self, source: str, traces: RecordedTraces) -> None:
        self._source = source
        self._traces = traces
        # As it was named then, so that an agent offers the tools that it offered then.
        self.name = next((recorded.name for key, recorded in traces.items() if key[2] == "agent"), "replay")
        self._comparison = Comparison(Normalizer(), [None, None], is_of_a_program=False)
        self._given: set[tuple[int, int]] = set()
        """By trace and turn, the replies that this episode's own requests have had."""

    def for_episode(self, comparison: Comparison) -> "Replay":
        own = copy(self)
        own._comparison, own._given = comparison, set()
        return own

    def traces_for(self, task: str, rollout: int, role: str) -> list[RecordedTrace]:
        found = (self._traces.get((task, rollout, role, number)) for number in count())
        return list(filter(None, takewhile(bool, found)))

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        task, task_hash, rollout, agent, trace = position
        recorded = self._traces.get((task, rollout, agent, trace))
        if recorded is None:
            if (task, 0, agent, 0) not in self._traces:
                role = "" if agent == "agent" else f" from {agent}. Name its model: agents.{agent}.model"
                raise self._miss(f"has no replies for task {task}{role}")
            if (task, rollout, agent, 0) not in self._traces:
                raise self._miss(f"has too few rollouts: rollout {rollout} of task {task} is missing")
            raise self._miss(f"has no trace {trace} for task {task}")
        if recorded.hash not in (None, task_hash):
            raise self._miss(f"was recorded before task {task} changed")
        if recorded.redacted:
            raise self._miss(f"cannot give task {task}: it {WHY_NOT_AGAIN}")
        if found := self._by_request(request, sampling, position):
            return _for_tools_of(request, found)
        if turn < len(recorded.replies):
            unused = (at for at in (turn, *range(len(recorded.replies))) if (trace, at) not in self._given)
            at = next(unused, turn)
            return _for_tools_of(
                request, replace(recorded.replies[at], stale=self._is_stale(recorded, sampling))
            )
        if recorded.limit:
            raise Stopped(recorded.limit)
        raise self._miss(f"has no reply {turn + 1} for task {task}; it holds {len(recorded.replies)}")

    def _by_request(self, request: Request, sampling: Sampling, position: Position) -> Response | None:
        """Calls that run side by side may start in any order, also in different traces of one role."""
        normalize = self._comparison.normalize
        traces = self.traces_for(position.task, position.rollout, position.agent)
        if self._comparison.is_of_a_program or not any(
            recorded.asked and recorded.asked.by_reply for recorded in traces
        ):
            return None
        now = normalize(list(map(as_compared, request.messages)))
        options = options_of(request, normalize)
        model = request.native.body.get("model") if request.native else None
        for trace, recorded in sorted(enumerate(traces), key=lambda pair: pair[0] != position.trace):
            asked = recorded.asked or Asked()
            for at, once in enumerate((asked.by_reply or [])[: len(recorded.replies)]):
                if (
                    (trace, at) in self._given
                    or len(once.messages) != len(now)
                    or _differs(recorded, sampling)
                ):
                    continue
                is_alike = once.model is None or (
                    once.options == options and model in (None, once.model, self.name)
                )
                if is_alike and all(
                    normalize(asked.messages[index : index + 1]) == [message]
                    for index, message in zip(reversed(once.messages), reversed(now), strict=True)
                ):
                    self._given.add((trace, at))
                    return replace(recorded.replies[at], stale=once.was_stale)
        return None

    def _is_stale(self, recorded: RecordedTrace, sampling: Sampling) -> bool:
        """For a reply that is given by position. A script holds no requests, so its replies fit any."""
        asked, (normalize, prompts, is_of_a_program) = recorded.asked, self._comparison
        if asked is None:
            return False
        if asked.by_reply is not None and (not is_of_a_program or any(o.was_stale for o in asked.by_reply)):
            return True
        return _differs(recorded, sampling) or (
            asked.prompts is not None and normalize(asked.prompts) != normalize(prompts)
        )

    def _miss(self, problem: str) -> Fault:
        return Fault("provider", f"replay:{self._source} {problem}")


class ReusedReplies(Upstream):
    """One episode's judge. A recorded reply is used once, and only for the request that it answered."""

    def __init__(
        self, name: str, traces: Iterable[RecordedTrace], live: Callable[[], Upstream] | None
    ) -> None:
        self.name, self._live = name, live
        self._replies: dict[str, deque[Response]] = defaultdict(deque)
        self._redacted = False
        for recorded in traces:
            self._redacted |= recorded.redacted
            for key, reply in zip(recorded.requests or [], recorded.replies, strict=False):
                self._replies[key].append(reply)

    def as_sent(self, request: Request, sampling: Sampling) -> tuple[str, str, Json] | None:
        if self._live is None or self._redacted or self._replies[request_key(request.messages)]:
            return None
        return self._live().as_sent(request, sampling)

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        if self._redacted:
            raise Fault("judge", f"The recording of {position.agent} {WHY_NOT_AGAIN}")
        if recorded := self._replies[request_key(request.messages)]:
            return recorded.popleft()
        if self._live is None:
            earlier = [
                *request.messages[:1],
                Message(role="user", content=EARLIER_WORDING.get()),
                *request.messages[2:],
            ]
            if EARLIER_WORDING.get() and (recorded := self._replies[request_key(earlier)]):
                return recorded.popleft()
            role = position.agent
            raise Fault("judge", f"No reply to this request is recorded. Name a model: agents.{role}.model")
        return await self._live().complete(request, sampling, position, turn)


class Scripted(Upstream):
    """Gives these replies in turn, and the last one ever after."""

    name = "scripted"

    def __init__(self, replies: Sequence[str | Json]) -> None:
        self._replies, self._given = replies, 0

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        self._given += 1
        return read_reply(self._replies[min(self._given, len(self._replies)) - 1], self._given - 1)


def _differs(recorded: RecordedTrace, sampling: Sampling) -> bool:
    """A replay need not repeat the run's sampling, but it must not ask for another."""
    return any(
        recorded.sampling.get(key) != value
        for key, value in sampling.model_dump(exclude_defaults=True).items()
    )


def _for_tools_of(request: Request, response: Response) -> Response:
    """A call of a task's tool replays under any harness, with or without the prefix that MCP adds."""
    if not response.message.tool_calls:
        return response
    offered = {tool.name.removeprefix(MCP_PREFIX): tool.name for tool in request.tools}
    calls = [
        call.model_copy(update={"name": offered.get(call.name.removeprefix(MCP_PREFIX), call.name)})
        for call in response.message.tool_calls
    ]
    return replace(response, message=response.message.model_copy(update={"tool_calls": calls}))
