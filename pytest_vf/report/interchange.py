"""What the exports to ATIF and OpenTelemetry share: a trace's branches, an episode's facts, and media.

Nodes are numbered in the order in which they came. Here 1 calls a tool and 4 is its result:

    0 user - 1 assistant - 4 tool - 5 assistant
    2 user - 3 assistant
    6 user - 7 assistant

The second branch took place while the tool ran, so it is a sub-agent of 1. The third is the agent's own.
"""

import hashlib
import json
from typing import Any, NamedTuple

from pytest_vf.dialects.dialect import present
from pytest_vf.records.episode import Episode, tags_of
from pytest_vf.records.messages import Json, split_data_url
from pytest_vf.records.trace import Trace, replies_in


class Branch(NamedTuple):
    """The nodes of one conversation, without those that it shares with an earlier one."""

    nodes: list[int]
    caller: int | None
    """For a sub-agent: the reply whose tools were running."""


class Media(NamedTuple):
    """An image, a sound or a document that a message holds."""

    media_type: str
    base64: str


def branches_of(trace: Trace) -> list[Branch]:
    """Split a trace's nodes into branches, in the order in which they began."""
    chains: list[list[int]] = []
    ending_at: dict[int | None, list[int]] = {}
    for index, node in enumerate(trace.nodes):
        chain = ending_at.pop(node.parent, [])
        if not chain:
            chains.append(chain)
        chain.append(index)
        ending_at[index] = chain
    answered_at = {reply: result for (reply, _), result in results_in(trace).items()}
    # Only the agent's own replies count, since sub-agents that run at once would seem to call each other.
    callers: list[int] = []
    branches = []
    for chain in chains:
        waiting = (reply for reply in callers if reply < chain[0] and chain[-1] < answered_at[reply])
        caller = next(waiting, None)
        if caller is None:
            callers += [index for index in chain if index in answered_at]
        branches.append(Branch(chain, caller))
    return branches


def results_in(trace: Trace) -> dict[tuple[int, str], int]:
    """Return the node of the first result of each tool call, by the node of the reply and the call's id."""
    replies = dict(replies_in(trace))
    newest: dict[str, int] = {}
    results: dict[tuple[int, str], int] = {}
    for index, node in enumerate(trace.nodes):
        if index in replies:
            newest |= {call.id: index for call in node.message.tool_calls}
        call_id = node.message.tool_call_id
        if call_id in newest:
            reply = caller_of(trace, index)
            if reply not in replies:  # the agent rewrote its history, so the result follows a copy
                reply = newest[call_id]
            results.setdefault((reply, call_id), index)
    return results


def caller_of(trace: Trace, result: int) -> int | None:
    """Return the node, in a tool result's own conversation, that holds its call."""
    call_id = trace.nodes[result].message.tool_call_id
    index = trace.nodes[result].parent
    while index is not None and all(call.id != call_id for call in trace.nodes[index].message.tool_calls):
        index = trace.nodes[index].parent
    return index


def id_of(episode: Episode) -> str:
    """Return 32 hex digits that are the same in each export of a record, and differ after a rescore."""
    return hashlib.sha256(json.dumps(episode.to_record()).encode()).hexdigest()[:32]


def facts_of(episode: Episode, run: str) -> Json:
    """Return what says which episode this is, and how it ended."""
    return present(
        run=run,
        **episode.cell._asdict(),
        task=episode.task.id,
        rollout=episode.rollout,
        tags=tags_of(episode) or None,
        status=episode.status,
        reward=episode.reward,
    )


def role_of(trace: Trace) -> Json:
    """Return what says whose trace this is, and how it ended."""
    return present(
        role=trace.agent,
        under_test=trace.under_test,
        grades=trace.grades,
        title=trace.title,
        stop_condition=trace.stop_condition,
        unrecorded_calls=trace.unrecorded_calls or None,
    )


def media_in(part: Json) -> Media | None:
    """Return the data of a message's part, unless it is text or only points to its data."""
    match part:
        case {"image_url": {"url": str(url)}} | {"file": {"file_data": str(url)}}:
            found = split_data_url(url)
            return Media(*found) if found else None
        case {"input_audio": {"data": str(data), "format": str(kind)}}:
            return Media("audio/mpeg" if kind == "mp3" else f"audio/{kind}", data)
    return None


def strict_json(value: Any, indent: int | None = None) -> str:
    """Write JSON that any parser takes. A model can write NaN, or half of a surrogate pair."""
    try:
        text = json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False)
    except ValueError:
        return strict_json(json.loads(json.dumps(value), parse_constant=str), indent)
    return text.encode(errors="replace").decode()
