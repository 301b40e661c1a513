"""A model that gives recorded replies."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pytest_vf.config.base import explain
from pytest_vf.config.settings import Sampling
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Request, Response, WireError, reading
from pytest_vf.errors import DataError, Fault, Stopped
from pytest_vf.models.providers import split_name
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.jsonl import read_jsonl
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.trace import LIMITS, Trace

_Index = Annotated[int, Field(ge=0)]


@dataclass
class _Take:
    """The replies of one trace."""

    hash: str | None
    replies: list[Response]
    limit: str | None = None
    """The limit that ended the recorded run. It ends the replay at the same turn."""
    model: str = "replay"


Takes = dict[tuple[str, int, str, int], _Take]


class _Row(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    task: str
    replies: list[str | Json]
    taskset: str | None = None
    harness: str | None = None
    rollout: _Index = 0
    agent: str = "agent"
    trace: _Index = 0
    hash: str | None = None


class Replay(Upstream):
    is_free = True

    def __init__(self, source: str, takes: Takes) -> None:
        self._source = source
        self._takes = takes
        self.name = next(iter(takes.values())).model  # so that an agent offers the tools that it offered then

    async def complete(self, request: Request, sampling: Sampling, position: Position, turn: int) -> Response:
        task, task_hash, rollout, agent, trace = position
        take = self._takes.get((task, rollout, agent, trace))
        if take is None:
            if (task, 0, agent, 0) not in self._takes:
                raise self._miss(f"has no replies for task {task}")
            if (task, rollout, agent, 0) not in self._takes:
                raise self._miss(f"has too few rollouts: rollout {rollout} of task {task} is missing")
            raise self._miss(f"has no trace {trace} for task {task}")
        if take.hash not in (None, task_hash):
            raise self._miss(f"was recorded before task {task} changed")
        if turn < len(take.replies):
            return take.replies[turn]
        if take.limit:
            raise Stopped(take.limit)
        raise self._miss(f"has no reply {turn + 1} for task {task}; it holds {len(take.replies)}")

    def _miss(self, problem: str) -> Fault:
        return Fault("provider", f"replay:{self._source} {problem}")


def from_path(path: Path, cell: Cell) -> Takes:
    if path.is_dir() or (path.name == "episodes.jsonl" and (path.parent / "config.json").exists()):
        return _from_run(RunFolder(path if path.is_dir() else path.parent), cell)
    return from_rows(read_jsonl(path), cell)


def from_rows(rows: Iterable[tuple[str, Any]], cell: Cell) -> Takes:
    takes: Takes = {}
    for place, fields in rows:
        try:
            row = _Row.model_validate(fields)
            replies = [_read_reply(reply, turn) for turn, reply in enumerate(row.replies)]
        except ValidationError as error:
            raise DataError(f"{place}: {' '.join(explain(error, _Row))}") from None
        except WireError as error:
            raise DataError(f"{place}: {error}") from None
        if row.taskset in (None, cell.taskset) and row.harness in (None, cell.harness):
            key = (row.task, row.rollout, row.agent, row.trace)
            if key in takes:
                raise DataError(f"{place}: task {row.task}, rollout {row.rollout} is recorded twice")
            takes[key] = _Take(row.hash, replies)
    return takes


def _read_reply(reply: str | Json, turn: int) -> Response:
    if isinstance(reply, str):
        return Response(Message(role="assistant", content=reply), "stop")
    if reply.get("role", "assistant") != "assistant" or not reply.keys() & {"content", "tool_calls"}:
        raise WireError(f"reply {turn + 1} is neither text nor an assistant message")
    with reading(f"reply {turn + 1}"):
        calls = [{"id": f"call_{turn}_{n}", **call} for n, call in enumerate(reply.get("tool_calls") or [])]
        response = DIALECTS["chat"].read_response({"choices": [{"message": {**reply, "tool_calls": calls}}]})
    return Response(response.message, response.finish_reason)


def _from_run(folder: RunFolder, cell: Cell) -> Takes:
    by_cell: dict[Cell, Takes] = {}
    for episode in folder.episodes():
        if episode.taskset == cell.taskset:
            by_cell.setdefault(episode.cell, {}).update(_takes_of(episode))
    if not by_cell:
        raise DataError(f"{folder.path} has no episodes of the taskset {cell.taskset}")
    fitting = [other for other in by_cell if other._replace(model=cell.model) == cell] or list(by_cell)
    if len(fitting) > 1:
        names = "; ".join(" ".join(filter(None, other[1:])) for other in fitting)
        raise DataError(f"{folder.path} is ambiguous: several cells of {cell.taskset} fit ({names})")
    return by_cell[fitting[0]]


def _takes_of(episode: Episode) -> Takes:
    takes: Takes = {}
    scheme, name = split_name(episode.model)
    for at, trace in enumerate(episode.traces):
        number = sum(earlier.agent == trace.agent for earlier in episode.traces[:at])
        limit = trace.stop_condition if trace.stop_condition in LIMITS else None
        key = (episode.task.id, episode.rollout, trace.agent, number)
        takes[key] = _Take(
            episode.task.hash, _replies_of(trace), limit, "replay" if scheme == "replay" else name
        )
    return takes


def _replies_of(trace: Trace) -> list[Response]:
    nodes = trace.nodes
    return [
        Response(nodes[c.node].message, c.finish_reason, c.usage, nodes[c.node].logprobs) for c in trace.calls
    ]
