"""An episode's error and conversation, as plain text."""

import sys
from textwrap import indent

from pytest_vf.config.secrets import redact
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Trace
from pytest_vf.report.table import label
from pytest_vf.text import clip, count, one_line, printable

_FIRST, _LAST = 3, 12
_MESSAGE_LENGTH = 1200


def explain_episode(headline: str, episode: Episode) -> str:
    traces = [_trace(trace) for trace in episode.traces if trace.nodes]
    return printable(redact("\n\n".join([headline, *traces])))


def model_calls(episode: Episode) -> str:
    """For a failed eval test. An app may hold several conversations, with several models."""
    lines = []
    for trace in episode.traces:
        shown: set[int] = set()
        for number, call in enumerate(trace.calls, 1):
            asked = f" in place of {call.requested_model}" * (call.requested_model != call.model)
            what = ""
            if call.node is None:
                what = ", an embedding" if call.finish_reason == "stop" else ", abandoned"
            role = "" if trace.under_test else f"{trace.agent}'s "
            lines.append(f"{role}call {number}, to {call.model}{asked}{what}")
            lines += [
                _message(trace.nodes[at].message) for at in trace.indices_to(call.node) if at not in shown
            ]
            shown.update(trace.indices_to(call.node))
        lines += [f"a call to {place}, not recorded" for place in trace.unrecorded_calls]
    if len(lines) > 3 * _LAST:
        lines[_LAST : -2 * _LAST] = ["  [... the rest is in episodes.jsonl ...]"]
    return printable(redact("\n".join(lines)))


def whole_episode(episode: Episode) -> str:
    outcome = episode.status if episode.reward is None else f"{episode.status}, reward {episode.reward:g}"
    kind = " (confirming)" * episode.confirming
    lines = [f"{one_line(episode.task.id)}, rollout {episode.rollout}{kind}: {outcome}", label(episode.cell)]
    lines += [f"{episode.error.kind} error: {episode.error.message}"] if episode.error else []
    for name, part in episode.rewards.items():
        lines += [
            f"  {name} {part.score:g} (weight {part.weight:g})",
            *filter(None, [indent(part.reason or "", " " * 4)]),
        ]
    lines += [f"  {one_line(name)} {value}" for name, value in episode.metrics.items()]
    for trace in episode.traces:
        shown: set[int] = set()
        for number, branch in enumerate(branches := trace.branches, 1):
            which = f", branch {number} of {len(branches)}" if len(branches) > 1 else ""
            fresh = [message for message in branch if id(message) not in shown]
            shared = f", after {count(len(branch) - len(fresh), 'message')} shown above" * (
                len(fresh) < len(branch)
            )
            lines += ["", f"Transcript of {trace.agent}{which}{shared} ({trace.stop_condition}):"]
            lines += [_message(message, sys.maxsize) for message in fresh]
            shown.update(map(id, branch))
        lines += [] if trace.answer is None else [f"  {'answer':<10}{trace.answer}"]
    return printable("\n".join(lines))


def _trace(trace: Trace) -> str:
    messages = trace.messages
    left_out = len(messages) - _FIRST - _LAST
    lines = list(map(_message, messages if left_out <= 0 else messages[:_FIRST] + messages[-_LAST:]))
    if left_out > 0:
        lines.insert(_FIRST, f"  [... {left_out} messages, which are in episodes.jsonl ...]")
    return "\n".join([f"Transcript of {trace.agent}:", *lines])


def _message(message: Message, length: int = _MESSAGE_LENGTH) -> str:
    pieces = [f"(reasoning) {message.reasoning}"] if message.reasoning else []
    pieces += [part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in message.parts]
    pieces += [f"calls {call.name}({call.arguments})" for call in message.tool_calls]
    body = "\n".join(clip(redact(piece), length) for piece in pieces) or "(empty)"
    return f"  {message.role:<10}" + indent(body, " " * 12).lstrip(" ")
