"""Models that give recorded replies."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count, takewhile

from pytest_vf.config.settings import Sampling
from pytest_vf.dialects.base import Request, Response
from pytest_vf.errors import Fault, Stopped
from pytest_vf.models.recordings import Take, Takes, read_reply, request_key
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.messages import MCP_PREFIX, Json
from pytest_vf.records.redaction import WHY_NOT_AGAIN


class Replay(Upstream):
    def __init__(self, source: str, takes: Takes) -> None:
        self._source = source
        self._takes = takes
        # As it was named then, so that an agent offers the tools that it offered then.
        self.name = next((take.name for key, take in takes.items() if key[2] == "agent"), "replay")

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
        if turn < len(take.replies):
            return _for_tools_of(request, take.replies[turn])
        if take.limit:
            raise Stopped(take.limit)
        raise self._miss(f"has no reply {turn + 1} for task {task}; it holds {len(take.replies)}")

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

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        if self._redacted:
            raise Fault("judge", f"The recording of {position.agent} {WHY_NOT_AGAIN}")
        if recorded := self._replies[request_key(request.messages)]:
            return recorded.popleft()
        if self._live is None:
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
