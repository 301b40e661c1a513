"""An episode's error and conversation, as plain text."""

import sys
from pathlib import Path
from textwrap import indent

from pytest_vf.config.secrets import redact
from pytest_vf.records.attachments import stored_file
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Call, Trace
from pytest_vf.report.table import label
from pytest_vf.text import clip, count, one_line, printable

_FIRST = 3
_LAST = 12
"""How many messages of a long conversation are shown, from its start and from its end."""
_MESSAGE_LENGTH = 1200
_NAMED_FILES = 12


def explain_episode(headline: str, episode: Episode, run: Path) -> str:
    """Show why an episode failed: the headline, its files, and the two ends of each conversation."""
    files = [f"Files:\n{file_paths(episode, run)}"] if episode.files else []
    traces = [_trace(trace) for trace in episode.traces if trace.nodes]
    return printable(redact("\n\n".join([headline, *files, *traces])))


def file_paths(episode: Episode, run: Path) -> str:
    """List where an episode's first files are, given the run's folder."""
    lines = [f"  {one_line(str(run / path))}" for path in episode.files.values()]
    if len(lines) > _NAMED_FILES:
        lines[_NAMED_FILES:] = [f"  and {len(lines) - _NAMED_FILES:,} more, which `vf show` lists"]
    return "\n".join(lines)


def model_calls(episode: Episode) -> str:
    """Show the calls of a failed eval test, whose app may hold several conversations with several models."""
    lines = []
    for trace in episode.traces:
        shown: set[int] = set()
        for number, call in enumerate(trace.calls, 1):
            lines.append(_heading_of(call, number, trace))
            path = trace.indices_to(call.node)
            lines += [_message(trace.nodes[at].message) for at in path if at not in shown]
            shown.update(path)
        lines += [f"a call to {place}, not recorded" for place in trace.unrecorded_calls]
    if len(lines) > 3 * _LAST:
        lines[_LAST : -2 * _LAST] = ["  [... the rest is in episodes.jsonl ...]"]
    return printable(redact("\n".join(lines)))


def whole_episode(episode: Episode, run: Path) -> str:
    """Show an episode with nothing left out: its outcome, scores, files and all branches of its traces."""
    outcome = episode.status if episode.reward is None else f"{episode.status}, reward {episode.reward:g}"
    kind = " (confirming)" if episode.confirming else ""
    lines = [f"{one_line(episode.task.id)}, rollout {episode.rollout}{kind}: {outcome}", label(episode.cell)]
    if episode.error:
        lines.append(f"{episode.error.kind} error: {episode.error.message}")
    for name, part in episode.rewards.items():
        lines.append(f"  {name} {part.score:g} (weight {part.weight:g})")
        if part.reason:
            lines.append(indent(part.reason, " " * 4))
    lines += [f"  {one_line(name)} {value}" for name, value in episode.metrics.items()]
    if episode.files:
        lines += ["", "Files:", *(_file(name, path, run) for name, path in episode.files.items())]
    for trace in episode.traces:
        lines += _whole_trace(trace)
    return printable("\n".join(lines))


def _file(name: str, path: str, run: Path) -> str:
    file = stored_file(run, path)
    size = count(file.stat().st_size, "byte") if file else "missing"
    return "  " + one_line(f"{name} ({size}): {run / path}")


def _heading_of(call: Call, number: int, trace: Trace) -> str:
    role = "" if trace.under_test else f"{trace.agent}'s "
    heading = f"{role}call {number}, to {call.model}"
    if call.requested_model != call.model:
        heading += f" in place of {call.requested_model}"
    if call.node is None:
        heading += ", an embedding" if call.finish_reason == "stop" else f", {call.finish_reason}"
    return heading


def _whole_trace(trace: Trace) -> list[str]:
    """Show each branch, without the messages that it shares with an earlier one."""
    lines = []
    shown: set[int] = set()
    branches = trace.branches
    for number, branch in enumerate(branches, 1):
        heading = f"Transcript of {trace.agent}"
        if len(branches) > 1:
            heading += f", branch {number} of {len(branches)}"
        new = [message for message in branch if id(message) not in shown]
        if len(new) < len(branch):
            heading += f", after {count(len(branch) - len(new), 'message')} shown above"
        lines += ["", f"{heading} ({trace.stop_condition}):"]
        lines += [_message(message, sys.maxsize) for message in new]
        shown.update(map(id, branch))
    if trace.answer is not None:
        lines.append(f"  {'answer':<10}{trace.answer}")
    return lines


def _trace(trace: Trace) -> str:
    messages = trace.messages
    left_out = len(messages) - _FIRST - _LAST
    if left_out > 0:
        messages = messages[:_FIRST] + messages[-_LAST:]
    lines = [_message(message) for message in messages]
    if left_out > 0:
        lines.insert(_FIRST, f"  [... {left_out} messages, which are in episodes.jsonl ...]")
    return "\n".join([f"Transcript of {trace.agent}:", *lines])


def _message(message: Message, length: int = _MESSAGE_LENGTH) -> str:
    pieces = [f"(reasoning) {message.reasoning}"] if message.reasoning else []
    for call in message.provider_calls:
        pieces.append(f"calls {call.name}({call.arguments}) at the provider")
        if call.result is not None:
            pieces.append(f"({'error' if call.is_error else 'result'}) {call.result}")
    pieces += [part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in message.parts]
    pieces += [f"calls {call.name}({call.arguments})" for call in message.tool_calls]
    body = "\n".join(clip(redact(piece), length) for piece in pieces) or "(empty)"
    return f"  {message.role:<10}" + indent(body, " " * 12).lstrip(" ")
