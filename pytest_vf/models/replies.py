"""From the text that a provider sent to a response, or to the reason why it is none."""

import json
import re
from contextlib import suppress

from pytest_vf.config.secrets import redact
from pytest_vf.dialects import DIALECTS, sse
from pytest_vf.dialects.dialect import Dialect, Response, UnusableReply, WireError, error_text, reading
from pytest_vf.models.failures import Failure, classify
from pytest_vf.records.jsonl import parse_shallow, shallow
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage

MAX_REPLY_BYTES = 256 << 20
_CHAT = DIALECTS["chat"]
_MCP_CALL = re.compile(r'"type":\s*"(mcp_call|mcp_tool_use)"')
_BLANK_LINE = re.compile(r"\n\r?\n")


def embedding_usage(text: str) -> Usage | None:
    """Read the usage in a reply with embeddings. The rest is not parsed, since it may be megabytes."""
    with suppress(ValueError, AttributeError):
        after_the_name = text[text.rindex('"usage"') :].partition(":")[2]
        found, _ = json.JSONDecoder().raw_decode(after_the_name.lstrip())
        usage = Usage(input_tokens=found.get("prompt_tokens") or found.get("total_tokens"), output_tokens=0)
        return usage if usage.is_credible else None
    return None


def parse_reply(dialect: Dialect, text: str) -> Response:
    """Read a reply, which is JSON or a stream of events, or raise the `Failure` that it reports."""
    try:
        with reading("the reply"):
            if text.lstrip().startswith("{"):
                return dialect.read_response(parse_shallow(text))
            if events := sse.read_events(text):
                return dialect.read_response(shallow(dialect.read_stream(events)))
            raise WireError(f"the reply is not JSON: {complaint(text)}")
    except WireError as error:
        failure = _failure_of(error.error, str(error), text)
        failure.is_unusable_reply = isinstance(error, UnusableReply)
        raise failure from None


def reported_error(text: str) -> Failure | None:
    """Find an error in a reply of any API that came with a good status, as one in the middle of a stream."""
    if "error" not in text:
        return None
    # Gemini ends a stream with an error that is plain JSON, and no event.
    last_block = _BLANK_LINE.split(text.strip())[-1]
    for data in (*sse.read_events(text), last_block):
        with suppress(ValueError, RecursionError):
            match json.loads(data):
                case {"error": error} | {"response": {"error": error}} if error:
                    return _failure_of(error, error_text(error), text)
                case ({"type": "error"} | {"choices": [{"finish_reason": "error"}]}) as error:
                    return _failure_of(error, error_text(error), text)
    return None


def _failure_of(error: object, message: str, text: str) -> Failure:
    codes = (error.get("code"), error.get("status_code")) if isinstance(error, dict) else ()
    status = next((code for code in codes if isinstance(code, int)), 200)
    failure = Failure(classify(status, json.dumps(error)), _brief(message), status)
    failure.text = text
    if _MCP_CALL.search(text):
        failure.has_side_effects = True
        failure.may_pass = False
        failure.advice = "It is not sent again, since the provider had already called an MCP server."
    return failure


def failed_generation(text: str) -> Response | None:
    """Read an error that holds what the model wrote, as Groq sends for a wrong tool call or wrong JSON."""
    with suppress(WireError), reading("the error"):
        *before, last = sse.read_events(text) or [text]
        error = json.loads(last)["error"]
        written = error["failed_generation"]
        choice = {"delta": {"content": written}, "finish_reason": "stop"}
        if error.get("code") == "tool_use_failed" and (call := _call_in(written)):
            choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        ending = json.dumps({"choices": [choice]})
        return _CHAT.read_response(_CHAT.read_stream([*before, ending]))
    return None


def _call_in(written: str) -> Json | None:
    with suppress(ValueError, RecursionError):
        match parse_shallow(written):
            case {"name": str(name), "arguments": arguments}:
                return {"index": -1, "function": {"name": name, "arguments": arguments}}
    return None


def complaint(text: str) -> str:
    """Give the message in a provider's error, as one short line."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return _brief(text) or "(empty)"
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    return _brief(error_text(body))


def _brief(text: str) -> str:
    """Shorten a text to one line and hide its keys, since some servers echo the request's headers."""
    return " ".join(redact(text)[:10_000].split())[:500]
