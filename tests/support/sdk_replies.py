"""Replies in each dialect, with their content checked and written by the maker's own SDK."""

import json

from anthropic.types.beta import BetaContentBlock
from google.genai.types import Candidate
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from pytest_vf.dialects import DIALECTS, sse
from pytest_vf.models.replies import parse_reply
from support.model_server import events

_TYPES = {
    "chat": TypeAdapter(ChatCompletionMessage),
    "responses": TypeAdapter(list[ResponseOutputItem]),
    "messages": TypeAdapter(list[BetaContentBlock]),
    "gemini": TypeAdapter(Candidate),
}


def body_of(dialect, content, ending=None):
    """`content` is a list of items, or the fields of a chat message or of a Gemini candidate."""
    if dialect == "chat":
        return {"choices": [{"message": content, "finish_reason": ending or "stop"}]}
    if dialect == "messages":
        return {"content": content, "stop_reason": ending or "end_turn"}
    if dialect == "gemini":
        return {"candidates": [_candidate(content) | {"finishReason": ending or "STOP"}]}
    status, _, reason = (ending or "completed").partition("/")
    return {"output": content, "status": status, "incomplete_details": {"reason": reason} if reason else None}


def built(dialect, content, ending=None):
    if dialect == "chat":
        content = {"role": "assistant", **content}
    elif dialect == "gemini":
        content = _candidate(content)
    kind = _TYPES[dialect]
    written = kind.dump_json(kind.validate_python(content), by_alias=True, exclude_unset=True)
    return body_of(dialect, json.loads(written), ending)


def streamed(dialect, body):
    """Give the events of a stream with this reply."""
    return sse.read_events(b"".join(DIALECTS[dialect].write_stream(body, {})).decode())


def read(dialect, body, stream=False):
    return parse_reply(
        DIALECTS[dialect], events(*streamed(dialect, body)).text if stream else json.dumps(body)
    )


def _candidate(content):
    return {"content": {"role": "model", "parts": content}} if isinstance(content, list) else content
