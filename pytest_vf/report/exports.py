"""A run's episodes in other formats, a line at a time."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping

from pytest_vf.agents.prompts import text_of
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Request, present
from pytest_vf.models.recordings import recorded_traces_of
from pytest_vf.records.episode import Cell, Episode, tags_of, usage_under_test
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.summary import CellSummary
from pytest_vf.records.trace import Trace, replies_in
from pytest_vf.report.time_profile import numbers_of
from pytest_vf.text import printable

Episodes = Callable[[], Iterable[Episode]]
"""Gives the episodes anew each time, so that they need not fit in memory."""
_LONGEST_CELL = 32_000  # Excel holds 32,767 characters


def as_csv(episodes: Episodes, cells: Mapping[Cell, CellSummary]) -> Iterator[str]:
    """Yield a row for each episode. Its last columns have the means of its cell, its rewards and its tags."""
    own: Json = {}
    means: Json = {}
    for episode in episodes():  # a first pass finds the columns
        own |= csv_row(episode)
        means |= _means(episode, cells[episode.cell])
    columns = [*own, *means]
    yield _csv_line(columns)
    for episode in episodes():
        row = csv_row(episode) | _means(episode, cells[episode.cell])
        yield _csv_line(row.get(name) for name in columns)


def as_recording(episodes: Episodes, settings: Mapping[Cell, Json]) -> Iterator[str]:
    """Yield a line for each trace, with the replies that `replay:` gives back."""
    for episode in episodes():
        traces = recorded_traces_of(episode, settings.get(episode.cell))
        for (task, rollout, agent, trace), recorded in traces.items():
            replies = [
                _as_chat([reply.message])["messages"][0]
                | present(finish_reason=reply.finish_reason, seconds=reply.seconds or None)
                for reply in recorded.replies
            ]
            place = {"taskset": episode.taskset, "task": task, "hash": recorded.hash, "rollout": rollout}
            role = {"agent": agent, "trace": trace, "model": recorded.model}
            rest = present(sampling=recorded.sampling or None, limit=recorded.limit)
            rest |= present(
                redacted=recorded.redacted or None,
                asked=recorded.asked and recorded.asked.model_dump(exclude_defaults=True),
            )
            yield json.dumps(place | role | rest | {"replies": replies}) + "\n"


def as_sft(episodes: Episodes) -> Iterator[str]:
    """Yield a conversation for each branch of the scored trace, up to the model's last message in it."""
    for episode in episodes():
        if episode.main_trace is not None:
            trace = episode.traces[episode.main_trace]
            for last in _last_replies(trace):
                yield json.dumps(_as_chat(trace.path_to(last), trace)) + "\n"


def as_msgpack(episodes: Episodes, whole_groups: Iterable[Episode]) -> Iterator[bytes]:
    """Yield training samples. Advantages come from `whole_groups`, so that a filter does not shift them."""
    from pytest_vf.records import wire  # these load numpy, which a plain run does not need
    from pytest_vf.records.samples import group_means, samples_of, set_advantages

    means = group_means(whole_groups)
    for episode in episodes():
        set_advantages(episode, means)
        yield from map(wire.pack, samples_of(episode))


def as_prediction(episode: Episode, patch: str) -> str:
    """Return an episode's line in a file of predictions for SWE-bench's harness."""
    model = episode.model or episode.harness
    return (
        json.dumps({"instance_id": episode.task.id, "model_name_or_path": model, "model_patch": patch}) + "\n"
    )


def _last_replies(trace: Trace) -> list[int]:
    """Return the nodes of the replies that no other reply follows."""
    replies = [node for node, _ in replies_in(trace)]
    followed = set[int]()
    for reply in replies:
        index = trace.nodes[reply].parent
        while index is not None and index not in followed:
            followed.add(index)
            index = trace.nodes[index].parent
    return [reply for reply in replies if reply not in followed]


def _as_chat(messages: list[Message], trace: Trace | None = None) -> Json:
    """Write messages as a request of chat completions, with the trace's tools if one is given."""
    spoken = {"chat": {"reasoning_field": "reasoning_content"}}
    plain = [m.model_copy(update={"provider_state": spoken if m.reasoning else None}) for m in messages]
    return DIALECTS["chat"].write_request(Request(plain, trace.tools if trace else []))


def csv_row(episode: Episode) -> Json:
    usage = usage_under_test(episode)
    return {
        **episode.cell._asdict(),
        "task": episode.task.id,
        "rollout": episode.rollout,
        "status": episode.status,
        "error": episode.error and f"{episode.error.kind}: {episode.error.message}",
        "prompt": prompt_of(episode),
        "reply": reply_of(episode),
        **{name: getattr(usage, name, None) for name in ("input_tokens", "output_tokens", "cost")},
        "seconds": episode.timing.run,
        **numbers_of(episode),
        **{f"metrics.{name}": value for name, value in episode.metrics.items()},
        **{f"reasons.{name}": part.reason for name, part in episode.rewards.items() if part.reason},
    }


def _means(episode: Episode, cell: CellSummary) -> Json:
    tags = tags_of(episode)
    return {
        "tags": ", ".join(tags),
        "mean": cell.mean,
        **{f"mean.rewards.{name}": mean for name, mean in cell.rewards.items()},
        **{f"mean.tags.{tag}": cell.tags.get(tag) for tag in tags},
    }


def prompt_of(episode: Episode) -> str:
    """Return the task's prompt as text, or else the first user message of the first trace."""
    opening = (
        node.message.text
        for trace in episode.traces[:1]
        for node in trace.nodes
        if node.message.role == "user"
    )
    return text_of(episode.task.data.get("prompt")) or next(opening, "")


def reply_of(episode: Episode) -> str:
    return "" if episode.main_trace is None else episode.traces[episode.main_trace].last_reply


def _csv_line(values: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(as_cell(value) if isinstance(value, str) else value for value in values)
    return line.getvalue()


def as_cell(text: str) -> str:
    """Make text safe for a spreadsheet, which would run a cell that starts like a formula."""
    if len(text) > _LONGEST_CELL:
        text = f"{text[:_LONGEST_CELL]} [cut]"
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
