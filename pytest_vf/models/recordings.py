"""Recorded replies, from a JSONL file or from a run."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pytest_vf.config.base import explain
from pytest_vf.config.secrets import HIDDEN
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Response, WireError, reading
from pytest_vf.errors import DataError
from pytest_vf.models.providers import split_name
from pytest_vf.records.episode import TEST_HARNESS, Cell, Episode
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.jsonl import read_jsonl
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.trace import LIMITS, Trace, replies_in

_Index = Annotated[int, Field(ge=0)]


@dataclass
class RecordedTrace:
    """The replies of one trace."""

    hash: str | None
    replies: list[Response]
    limit: str | None
    """The limit that ended the recorded run. It ends the replay at the same turn."""
    requests: list[str] | None
    """For a judge: the `request_key` that each reply answered."""
    model: str
    sampling: Json
    redacted: bool = False
    """Whether a key is hidden in the replies, or in what a judge was asked."""
    asked: "Asked | None" = None

    @property
    def name(self) -> str:
        """The model, as agents were told it."""
        scheme, name = split_name(self.model)
        return "replay" if scheme == "replay" else name


RecordedTraces = dict[tuple[str, int, str, int], RecordedTrace]


class AskedOnce(BaseModel):
    messages: list[int]
    """Indices into `Asked.messages`."""
    options: str | None = None
    model: str | None = None
    was_stale: bool = False


class Asked(BaseModel):
    """What the replies of a trace were given for."""

    prompts: list[str | None] | None = None
    """As `configured_prompts` gives them, if they are known."""
    messages: list[Any] = []
    by_reply: list[AskedOnce] | None = None
    """None for an agent program, whose requests never come back the same."""


class _Row(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    task: str
    replies: list[str | Json]
    taskset: str | None = None
    harness: str | None = None
    variant: str | None = None
    rollout: _Index = 0
    agent: str = "agent"
    trace: _Index = 0
    hash: str | None = None
    limit: str | None = None
    requests: list[str] | None = None
    model: str = "replay:"
    sampling: Json = {}
    redacted: bool = False
    asked: Asked | None = None


def from_path(path: Path, cell: Cell) -> RecordedTraces:
    if path.is_dir() or (path.name == "episodes.jsonl" and (path.parent / "config.json").exists()):
        return _from_run(RunFolder(path if path.is_dir() else path.parent), cell)
    return from_rows(read_jsonl(path), cell)


def from_rows(rows: Iterable[tuple[str, Any]], cell: Cell) -> RecordedTraces:
    traces: RecordedTraces = {}
    for place, fields in rows:
        try:
            row = _Row.model_validate(fields)
            replies = [read_reply(reply, turn) for turn, reply in enumerate(row.replies)]
        except ValidationError as error:
            raise DataError(f"{place}: {' '.join(explain(error, _Row))}") from None
        except WireError as error:
            raise DataError(f"{place}: {error}") from None
        if all(
            getattr(row, axis) in (None, getattr(cell, axis)) for axis in ("taskset", "harness", "variant")
        ):
            key = (row.task, row.rollout, row.agent, row.trace)
            if key in traces:
                raise DataError(f"{place}: task {row.task}, rollout {row.rollout} is recorded twice")
            traces[key] = RecordedTrace(
                row.hash, replies, row.limit, row.requests, row.model, row.sampling, row.redacted, row.asked
            )
    return traces


def read_reply(reply: str | Json, turn: int) -> Response:
    if isinstance(reply, str):
        return Response(Message(role="assistant", content=reply), "stop", replayed=True)
    if reply.get("role", "assistant") != "assistant" or not reply.keys() & {"content", "tool_calls"}:
        raise WireError(f"reply {turn + 1} is neither text nor an assistant message")
    with reading(f"reply {turn + 1}"):
        calls = [{"id": f"call_{turn}_{n}", **call} for n, call in enumerate(reply.get("tool_calls") or [])]
        choice = {
            "message": {**reply, "tool_calls": calls},
            "finish_reason": reply.get("finish_reason") or "stop",
        }
        response = DIALECTS["chat"].read_response({"choices": [choice]})
    return Response(response.message, response.finish_reason, replayed=True)


def _from_run(folder: RunFolder, cell: Cell) -> RecordedTraces:
    by_cell: dict[Cell, RecordedTraces] = {}
    settings = settings_in(folder)
    for episode in folder.episodes(with_confirming=True):
        if episode.taskset == cell.taskset:
            by_cell.setdefault(episode.cell, {}).update(
                recorded_traces_of(episode, settings.get(episode.cell))
            )
    if not by_cell:
        raise DataError(f"{folder.path} has no episodes of the taskset {cell.taskset}")
    fitting = [other for other in by_cell if other._replace(model=cell.model) == cell] or list(by_cell)
    if len(fitting) > 1:
        names = "; ".join(" ".join(filter(None, other[1:])) for other in fitting)
        raise DataError(f"{folder.path} is ambiguous: several cells of {cell.taskset} fit ({names})")
    return by_cell[fitting[0]]


def settings_in(folder: RunFolder) -> dict[Cell, Json]:
    cells = folder.cells() if (folder.path / "config.json").exists() else {}
    return {cell: stored.settings for cell, stored in cells.items()}


def recorded_traces_of(episode: Episode, settings: Json | None = None) -> RecordedTraces:
    """`settings` are those that its run stored for its cell."""
    traces: RecordedTraces = {}
    for at, trace in enumerate(episode.traces):
        number = sum(earlier.agent == trace.agent for earlier in episode.traces[:at])
        asked = (trace.path_to(trace.nodes[node].parent) for node, _ in replies_in(trace))
        replies = _replies_of(trace)
        traces[episode.task.id, episode.rollout, trace.agent, number] = RecordedTrace(
            episode.task.hash,
            replies,
            trace.stop_condition if trace.stop_condition in LIMITS else None,
            list(map(request_key, asked)) if trace.grades else None,
            trace.model,
            trace.sampling,
            episode.redacted and HIDDEN in repr(trace.nodes if trace.grades else replies),
            None if trace.grades else _asked_in(trace, episode, settings),
        )
    return traces


def configured_prompts(
    system_prompt: str | None, of_task: str | None, template: str | None
) -> list[str | None]:
    return [(of_task if system_prompt is None else system_prompt) or None, template]


def as_compared(message: Message) -> list[Any]:
    """Agents send the model's own messages back altered, so only the core of those counts."""
    if message.role == "assistant":
        return [message.role, [call.id for call in message.tool_calls] or message.text.strip()]
    return [message.role, message.parts]


def _asked_in(trace: Trace, episode: Episode, settings: Json | None) -> Asked:
    asked = Asked()
    is_main = trace.agent == "agent"
    harness = episode.harness
    if own := settings if is_main else (settings or {}).get("agents", {}).get(trace.agent):
        of_task = episode.task.data.get("system_prompt") if is_main else None
        asked.prompts = configured_prompts(own.get("system_prompt"), of_task, own.get("prompt_template"))
        harness = own.get("harness", harness)
    if harness in ("null", TEST_HARNESS) or ":" in harness or any(call.stale for call in trace.calls):
        asked.messages = [as_compared(node.message) for node in trace.nodes]
        asked.by_reply = [
            AskedOnce(
                messages=trace.indices_to(trace.nodes[node].parent),
                options=call.options,
                model=call.requested_model,
                was_stale=call.stale,
            )
            for node, call in replies_in(trace)
        ]
    return asked


def request_key(messages: Iterable[Message]) -> str:
    """The model's own messages are left out, since agents send them back altered."""
    return sha256(
        json.dumps([(m.role, m.parts) for m in messages if m.role != "assistant"]).encode()
    ).hexdigest()


def _replies_of(trace: Trace) -> list[Response]:
    return [
        Response(call.original or node.message, call.finish_reason, call.usage, node.logprobs, replayed=True)
        for node, call in ((trace.nodes[at], call) for at, call in replies_in(trace))
    ]
