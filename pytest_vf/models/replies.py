"""From the text that a provider sent to a response, or to the reason why it is none."""

import json
from contextlib import suppress

from pytest_vf.config.secrets import redact_complaint
from pytest_vf.dialects import DIALECTS, sse
from pytest_vf.dialects.base import Dialect, Response, WireError, error_text, reading
from pytest_vf.models.failures import Failure, classify
from pytest_vf.records.jsonl import parse_shallow, shallow
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage

MAX_REPLY_BYTES = 256 << 20
_CHAT = DIALECTS["chat"]


def embedding_usage(text: str) -> Usage | None:
    """Only the part that names it is parsed, since the vectors may be megabytes."""
    with suppress(ValueError, AttributeError):
        found, _ = json.JSONDecoder().raw_decode(text[text.rindex('"usage"') :].partition(":")[2].lstrip())
        usage = Usage(input_tokens=found.get("prompt_tokens") or found.get("total_tokens"), output_tokens=0)
        return usage if usage.is_credible else None
    return None


def parse_reply(dialect: Dialect, text: str) -> Response:
    try:
        with reading("the reply"):
            if text.lstrip().startswith("{"):
                return dialect.read_response(parse_shallow(text))
            if events := sse.read_events(text):
                return dialect.read_response(shallow(dialect.read_stream(events)))
            raise WireError(f"the reply is not JSON: {complaint(text)}")
    except WireError as failure:
        error = failure.error
        codes = (error.get("code"), error.get("status_code")) if isinstance(error, dict) else ()
        status = next((code for code in codes if isinstance(code, int)), 200)
        found = Failure(classify(status, json.dumps(error)), _brief(str(failure)), status)
        found.text = text
        raise found from None


def failed_generation(text: str) -> Response | None:
    """Groq reports a tool call or JSON that the model got wrong as an error, with what the model wrote."""
    with suppress(WireError), reading("the error"):
        *before, last = sse.read_events(text) or [text]
        written = json.loads(last)["error"]["failed_generation"]
        ending = json.dumps({"choices": [{"delta": {"content": written}, "finish_reason": "stop"}]})
        if json.loads(last)["error"].get("code") == "tool_use_failed" and (call := _call_in(written)):
            ending = json.dumps(
                {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
            )
        return _CHAT.read_response(_CHAT.read_stream([*before, ending]))
    return None


def _call_in(written: str) -> Json | None:
    with suppress(ValueError, RecursionError):
        match parse_shallow(written):
            case {"name": str(name), "arguments": arguments}:
                return {"index": -1, "function": {"name": name, "arguments": arguments}}
    return None


def complaint(text: str) -> str:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return _brief(text) or "(empty)"
    return _brief(error_text(body.get("error") or body if isinstance(body, dict) else body))


def _brief(text: str) -> str:
    """Some servers echo the request's headers."""
    return " ".join(redact_complaint(text)[:10_000].split())[:500]
