"""An episode's error and conversation, as plain text."""

from textwrap import indent

from pytest_vf.config.secrets import redact
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Trace
from pytest_vf.report.text import clip, printable

_FIRST, _LAST = 3, 12
_MESSAGE_LENGTH = 1200


def explain_episode(headline: str, episode: Episode) -> str:
    traces = [_trace(trace) for trace in episode.traces if trace.nodes]
    return printable(redact("\n\n".join([headline, *traces])))


def _trace(trace: Trace) -> str:
    messages = trace.messages
    left_out = len(messages) - _FIRST - _LAST
    lines = list(map(_message, messages if left_out <= 0 else messages[:_FIRST] + messages[-_LAST:]))
    if left_out > 0:
        lines.insert(_FIRST, f"  [... {left_out} messages, which are in episodes.jsonl ...]")
    return "\n".join([f"Transcript of {trace.agent}:", *lines])


def _message(message: Message) -> str:
    pieces = [f"(reasoning) {message.reasoning}"] if message.reasoning else []
    pieces += [part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in message.parts]
    pieces += [f"calls {call.name}({call.arguments})" for call in message.tool_calls]
    body = "\n".join(clip(redact(piece), _MESSAGE_LENGTH) for piece in pieces) or "(empty)"
    return f"  {message.role:<10}" + indent(body, " " * 12).lstrip(" ")
