"""Reads recorded replies, and the requests that they answered, from a JSONL file or from a run."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pytest_vf.config.secrets import HIDDEN
from pytest_vf.config.tables import explain
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Response, WireError, reading
from pytest_vf.errors import DataError
from pytest_vf.models.endpoints import split_name
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.jsonl import read_jsonl
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.trace import LIMITS, Trace, replies_in

_Index = Annotated[int, Field(ge=0)]


class RecordedRequest(BaseModel):
    """The request that one reply answered."""

    messages: list[int]
    """Indices into `Asked.messages`."""
    content: str | None = None
    """The digest of its messages, if the recording holds that in their place."""
    options: str | None = None
    model: str | None = None
    """If it is None, the options were not recorded either."""
    was_stale: bool = False


class Asked(BaseModel):
    """What the model was asked in one trace."""

    grades: bool = False
    """Whether the trace ran for a reward or a metric, as a judge's does."""
    prompts: list[str | None] | None = None
    """What `configured_prompts` gave for it, if that is known."""
    messages: list[Any] = []
    """Each message once, as `as_compared` gives it."""
    by_reply: list[RecordedRequest] = []


@dataclass
class RecordedTrace:
    """The replies of one trace."""

    hash: str | None
    replies: list[Response]
    limit: str | None
    """The limit that ended the recorded run. It ends the replay at the same turn."""
    model: str
    sampling: Json
    redacted: bool
    """Whether a key is hidden in the replies, or in what a judge was asked."""
    asked: Asked | None
    """A script holds no requests."""

    @property
    def name(self) -> str:
        """The model's name, as agents were told it."""
        scheme, name = split_name(self.model)
        return "replay" if scheme == "replay" else name

    @property
    def grades(self) -> bool:
        return self.asked is not None and self.asked.grades


RecordedTraces = dict[tuple[str, int, str, int], RecordedTrace]
"""Traces by their task, rollout, role and number among that role's traces."""


class _Row(BaseModel):
    """One line of a JSONL recording."""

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

    def is_for(self, cell: Cell) -> bool:
        axes = ("taskset", "harness", "variant")
        return all(getattr(self, axis) in (None, getattr(cell, axis)) for axis in axes)

    def upgrade(self) -> None:
        """Bring a row of format 1 up to date. For a judge, it has only a digest of each request."""
        if self.requests is not None:
            by_reply = [RecordedRequest(messages=[], content=content) for content in self.requests]
            self.asked = Asked(grades=True, by_reply=by_reply)


def from_path(path: Path, cell: Cell, *, for_a_program: bool) -> RecordedTraces:
    """Read a cell's traces from a run's folder or from a JSONL file.

    An agent program's messages are never compared, so `for_a_program` keeps a run's out of memory.
    """
    if path.name == "episodes.jsonl" and (path.parent / "config.json").exists():
        path = path.parent
    if path.is_dir():
        return _from_run(RunFolder(path), cell, for_a_program)
    return from_rows(read_jsonl(path), cell)


def from_rows(rows: Iterable[tuple[str, Any]], cell: Cell) -> RecordedTraces:
    """Read a cell's traces from rows, each of which comes with its place for error messages."""
    traces: RecordedTraces = {}
    for place, fields in rows:
        try:
            row = _Row.model_validate(fields)
            replies = [read_reply(reply, turn) for turn, reply in enumerate(row.replies)]
        except ValidationError as error:
            raise DataError(f"{place}: {' '.join(explain(error, _Row))}") from None
        except WireError as error:
            raise DataError(f"{place}: {error}") from None
        if not row.is_for(cell):
            continue
        key = (row.task, row.rollout, row.agent, row.trace)
        if key in traces:
            raise DataError(f"{place}: task {row.task}, rollout {row.rollout} is recorded twice")
        row.upgrade()
        traces[key] = RecordedTrace(
            row.hash, replies, row.limit, row.model, row.sampling, row.redacted, row.asked
        )
    return traces


def read_reply(reply: str | Json, turn: int) -> Response:
    """Read a reply that is written as text, or as an assistant message of chat completions."""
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
        seconds = float(reply.get("seconds", 0))
    return Response(response.message, response.finish_reason, seconds=seconds, replayed=True)


def _from_run(folder: RunFolder, cell: Cell, for_a_program: bool) -> RecordedTraces:
    by_cell: dict[Cell, RecordedTraces] = {}
    settings = settings_in(folder)
    for episode in folder.episodes(with_confirming=True):
        if episode.taskset != cell.taskset:
            continue
        traces = recorded_traces_of(episode, settings.get(episode.cell))
        for (_, _, role, _), recorded in traces.items():
            if for_a_program and role == "agent" and recorded.asked and not recorded.grades:
                recorded.asked.messages = []
        by_cell.setdefault(episode.cell, {}).update(traces)
    if not by_cell:
        raise DataError(f"{folder.path} has no episodes of the taskset {cell.taskset}")
    fitting = [other for other in by_cell if other._replace(model=cell.model) == cell] or list(by_cell)
    if len(fitting) > 1:
        names = "; ".join(" ".join(filter(None, other[1:])) for other in fitting)
        raise DataError(f"{folder.path} is ambiguous: several cells of {cell.taskset} fit ({names})")
    return by_cell[fitting[0]]


def settings_in(folder: RunFolder) -> dict[Cell, Json]:
    """Give the settings that a run stored for each of its cells."""
    if not (folder.path / "config.json").exists():
        return {}
    return {cell: stored.settings for cell, stored in folder.cells().items()}


def recorded_traces_of(episode: Episode, settings: Json | None = None) -> RecordedTraces:
    """Turn an episode into a recording. `settings` are those that its run stored for its cell."""
    traces: RecordedTraces = {}
    seen = Counter[str]()
    for trace in episode.traces:
        replies = _replies_of(trace)
        must_be_intact = trace.nodes if trace.grades else replies
        traces[episode.task.id, episode.rollout, trace.agent, seen[trace.agent]] = RecordedTrace(
            hash=episode.task.hash,
            replies=replies,
            limit=trace.stop_condition if trace.stop_condition in LIMITS else None,
            model=trace.model,
            sampling=trace.sampling,
            redacted=episode.redacted and HIDDEN in repr(must_be_intact),
            asked=_asked_in(trace, _prompts_of(trace, episode, settings or {})),
        )
        seen[trace.agent] += 1
    return traces


def configured_prompts(
    system_prompt: str | None, of_task: str | None, template: str | None
) -> list[str | None]:
    """Give the system prompt and the template that a role plays with. Config replaces the task's own."""
    if system_prompt is None:
        system_prompt = of_task
    return [system_prompt or None, template]


def as_compared(message: Message) -> list[Any]:
    """Give the part of a message that is compared. Agents alter the rest of a reply when they resend it."""
    if message.role == "assistant":
        return [message.role, [call.id for call in message.tool_calls] or message.text.strip()]
    return [message.role, message.parts]


def _prompts_of(trace: Trace, episode: Episode, settings: Json) -> list[str | None] | None:
    of_task = episode.task.data.get("system_prompt")
    if trace.agent != "agent":
        of_task = None
        settings = settings.get("agents", {}).get(trace.agent)
    if not settings:
        return None
    return configured_prompts(settings.get("system_prompt"), of_task, settings.get("prompt_template"))


def _asked_in(trace: Trace, prompts: list[str | None] | None) -> Asked:
    messages = [as_compared(node.message) for node in trace.nodes]
    by_reply = [
        RecordedRequest(
            messages=trace.indices_to(trace.nodes[index].parent),
            options=call.options,
            model=call.requested_model,
            was_stale=call.stale,
        )
        for index, call in replies_in(trace)
    ]
    return Asked(grades=bool(trace.grades), prompts=prompts, messages=messages, by_reply=by_reply)


def _replies_of(trace: Trace) -> list[Response]:
    replies = []
    for index, call in replies_in(trace):
        node = trace.nodes[index]
        message = call.original or node.message
        replies.append(Response(message, call.finish_reason, call.usage, node.logprobs, replayed=True))
        if trace.stop_condition == "timeout":  # so that a replay runs out of time at the same step
            replies[-1].seconds = call.seconds
    return replies
