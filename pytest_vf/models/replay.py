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
from pytest_vf.models.recordings import Asked, Take, Takes, as_compared, read_reply, request_key
from pytest_vf.models.steady import Steady, options_of
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.messages import MCP_PREFIX, Json, Message
from pytest_vf.records.redaction import WHY_NOT_AGAIN

EARLIER_WORDING: ContextVar[str | None] = ContextVar("earlier_wording", default=None)
"""How a ready-made judge put its question in format 1. Without a live judge, that answer is replayed."""


class Comparison(NamedTuple):
    """How an episode's requests are compared with the recorded ones."""

    steady: Steady
    prompts: list[str | None]
    is_of_a_program: bool


class Replay(Upstream):
    def __init__(self, source: str, takes: Takes) -> None:
        self._source = source
        self._takes = takes
        # As it was named then, so that an agent offers the tools that it offered then.
        self.name = next((take.name for key, take in takes.items() if key[2] == "agent"), "replay")
        self._comparison = Comparison(Steady(), [None, None], is_of_a_program=False)
        self._given: set[tuple[int, int]] = set()
        """By trace and turn, the replies that this episode's own requests have had."""

    def for_episode(self, comparison: Comparison) -> "Replay":
        own = copy(self)
        own._comparison, own._given = comparison, set()
        return own

    def takes_for(self, task: str, rollout: int, role: str) -> list[Take]:
        found = (self._takes.get((task, rollout, role, number)) for number in count())
        return list(filter(None, takewhile(bool, found)))

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        task, task_hash, rollout, agent, trace = position
        take = self._takes.get((task, rollout, agent, trace))
        if take is None:
            if (task, 0, agent, 0) not in self._takes:
                role = "" if agent == "agent" else f" from {agent}. Name its model: agents.{agent}.model"
                raise self._miss(f"has no replies for task {task}{role}")
            if (task, rollout, agent, 0) not in self._takes:
                raise self._miss(f"has too few rollouts: rollout {rollout} of task {task} is missing")
            raise self._miss(f"has no trace {trace} for task {task}")
        if take.hash not in (None, task_hash):
            raise self._miss(f"was recorded before task {task} changed")
        if take.redacted:
            raise self._miss(f"cannot give task {task}: it {WHY_NOT_AGAIN}")
        if found := self._by_request(request, sampling, position):
            return _for_tools_of(request, found)
        if turn < len(take.replies):
            unused = (at for at in (turn, *range(len(take.replies))) if (trace, at) not in self._given)
            at = next(unused, turn)
            return _for_tools_of(request, replace(take.replies[at], stale=self._is_stale(take, sampling)))
        if take.limit:
            raise Stopped(take.limit)
        raise self._miss(f"has no reply {turn + 1} for task {task}; it holds {len(take.replies)}")

    def _by_request(self, request: Request, sampling: Sampling, position: Position) -> Response | None:
        """Calls that run side by side may start in any order, also in different traces of one role."""
        steady = self._comparison.steady
        takes = self.takes_for(position.task, position.rollout, position.agent)
        if self._comparison.is_of_a_program or not any(take.asked and take.asked.by_reply for take in takes):
            return None
        now = steady(list(map(as_compared, request.messages)))
        options = options_of(request, steady)
        model = request.native.body.get("model") if request.native else None
        for trace, take in sorted(enumerate(takes), key=lambda pair: pair[0] != position.trace):
            asked = take.asked or Asked()
            for at, once in enumerate((asked.by_reply or [])[: len(take.replies)]):
                if (trace, at) in self._given or len(once.messages) != len(now) or _differs(take, sampling):
                    continue
                is_alike = once.model is None or (
                    once.options == options and model in (None, once.model, self.name)
                )
                if is_alike and all(
                    steady(asked.messages[index : index + 1]) == [message]
                    for index, message in zip(reversed(once.messages), reversed(now), strict=True)
                ):
                    self._given.add((trace, at))
                    return replace(take.replies[at], stale=once.was_stale)
        return None

    def _is_stale(self, take: Take, sampling: Sampling) -> bool:
        """For a reply that is given by position. A script holds no requests, so its replies fit any."""
        asked, (steady, prompts, is_of_a_program) = take.asked, self._comparison
        if asked is None:
            return False
        if asked.by_reply is not None and (not is_of_a_program or any(o.was_stale for o in asked.by_reply)):
            return True
        return _differs(take, sampling) or (
            asked.prompts is not None and steady(asked.prompts) != steady(prompts)
        )

    def _miss(self, problem: str) -> Fault:
        return Fault("provider", f"replay:{self._source} {problem}")


class Recalled(Upstream):
    """One episode's judge. A recorded reply is used once, and only for the request that it answered."""

    def __init__(self, name: str, takes: Iterable[Take], live: Callable[[], Upstream] | None) -> None:
        self.name, self._live = name, live
        self._replies: dict[str, deque[Response]] = defaultdict(deque)
        self._redacted = False
        for take in takes:
            self._redacted |= take.redacted
            for key, reply in zip(take.requests or [], take.replies, strict=False):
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


def _differs(take: Take, sampling: Sampling) -> bool:
    """A replay need not repeat the run's sampling, but it must not ask for another."""
    return any(
        take.sampling.get(key) != value for key, value in sampling.model_dump(exclude_defaults=True).items()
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
