"""Gemini's contents and parts, to and from messages."""

import json
import re
from collections.abc import Iterator
from hashlib import sha256
from itertools import groupby
from typing import Any

from pytest_vf.dialects import gemini_builtins
from pytest_vf.dialects.dialect import UnusableReply, WireError, as_json_text, as_object
from pytest_vf.dialects.provider_calls import add_result
from pytest_vf.records.messages import (
    Json,
    Message,
    ProviderCall,
    ToolCall,
    image_part,
    simplest,
    split_data_url,
    text_part,
)

_OUR_ID = "gemini_"
_UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
"""What Gemini 3 takes in place of the signature of a call that it did not make."""
_PLAIN = {"text", "thought", "thoughtSignature", "functionCall"}
_KNOWN = {
    *_PLAIN,
    *("functionResponse", "executableCode", "codeExecutionResult", "toolCall", "toolResponse"),
    *("inlineData", "fileData", "audioTranscription", "mediaResolution", "mediaProcessing"),
}


def camel(table: Any) -> Json:
    """Return a table with its keys in camelCase. The API also takes snake_case, and its SDK mixes the two."""
    pairs = (table or {}).items()
    return {re.sub("_(.)", lambda m: m[1].upper(), key): value for key, value in pairs if value is not None}


def listed(value: Any) -> list[Any]:
    """Return a value as a list, since the API takes a single item for a list of one."""
    if isinstance(value, list):
        return value
    return [value] if value else []


def read_contents(contents: list[Json], foreign: list[str]) -> Iterator[Message]:
    """Yield the contents as messages, and add to `foreign` whatever no other dialect can say."""
    unanswered: list[ToolCall] = []
    for from_model, group in groupby(contents, key=lambda content: content.get("role") == "model"):
        turns = [list(map(camel, listed(content.get("parts")))) for content in group]
        if from_model:  # a chat keeps each piece of a stream as a turn of its own
            reply = read_reply([part for parts in turns for part in parts], foreign)
            yield reply
            unanswered = list(reply.tool_calls)
            continue
        for parts in turns:
            for result in (part["functionResponse"] for part in parts if "functionResponse" in part):
                yield _read_result(result, unanswered, foreign)
            said = [_read_part(part, foreign) for part in parts if "functionResponse" not in part]
            if said:
                yield Message(role="user", content=simplest(said))


def read_reply(parts: list[Json], foreign: list[str]) -> Message:
    foreign += [f"a part with {name}" for part in parts for name in part.keys() - _PLAIN]
    asked = [part for part in parts if "functionCall" in part]
    calls = [_read_call(part, number) for number, part in enumerate(asked)]
    provider_calls = gemini_builtins.in_parts(parts)
    for answer in (part["functionResponse"] for part in parts if "functionResponse" in part):
        by_id = {call.id: call for call in calls}
        result = _read_result(answer, calls, foreign)  # the provider has run that one
        if call := by_id.get(result.tool_call_id or ""):
            provider_calls.append(ProviderCall(**call.model_dump()))
        add_result(provider_calls, result.tool_call_id or "", answer["name"], result.text, result.is_error)
    return Message(
        role="assistant",
        content="".join(part.get("text", "") for part in parts if not part.get("thought")) or None,
        reasoning="".join(part.get("text", "") for part in parts if part.get("thought")) or None,
        tool_calls=calls,
        provider_calls=provider_calls,
    )


def require_known(parts: list[Json]) -> None:
    """Raise for a part of a reply that is of no known kind, since it may hide the use of a tool."""
    for part in parts:
        unknown = [name for name in camel(part) if name not in _KNOWN and not name.endswith("Metadata")]
        if unknown and not part.get("text"):
            raise UnusableReply(f"the reply has a part with {unknown[0]!r}, which pytest-vf does not know")


def _read_call(part: Json, number: int) -> ToolCall:
    """Read a tool call. Older models give no id, so we make one that is the same when the call comes back."""
    call = part["functionCall"]
    signature = re.sub(r"[^A-Za-z0-9]", "", part.get("thoughtSignature", ""))  # in either kind of base64
    content = json.dumps([call["name"], call.get("args") or {}, signature, number], sort_keys=True)
    made = _OUR_ID + sha256(content.encode()).hexdigest()[:16]
    return ToolCall(id=call.get("id") or made, name=call["name"], arguments=as_json_text(call.get("args")))


def _read_result(result: Json, unanswered: list[ToolCall], foreign: list[str]) -> Message:
    """Read a tool's result, and take the call that it answers out of `unanswered`."""
    by_id = [call for call in unanswered if call.id == result.get("id")]
    matching = by_id or [call for call in unanswered if call.name == result["name"]]
    if matching:
        unanswered.remove(matching[0])
        call_id = matching[0].id
    else:
        call_id = result.get("id") or result["name"]
    response = result.get("response") or {}
    is_wrapped = len(response) == 1 and response.keys() <= {"output", "result", "error"}
    value = next(iter(response.values())) if is_wrapped else response
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    media = [_read_part(camel(part), foreign) for part in result.get("parts") or []]
    return Message(
        role="tool",
        tool_call_id=call_id,
        content=simplest([text_part(text), *media]),
        is_error=is_wrapped and "error" in response,
    )


def _read_part(part: Json, foreign: list[str]) -> Json:
    if "text" in part:
        return text_part(part["text"])
    inline = camel(part.get("inlineData"))
    if inline.get("mimeType", "").startswith("image/"):
        data = inline["data"].translate(str.maketrans("-_", "+/"))  # the SDK writes the URL-safe kind
        return image_part(f"data:{inline['mimeType']};base64,{data}")
    kind = next((name for name in ("inlineData", "fileData", *part) if name in part), "nothing")
    foreign.append(f"a part with {kind}")
    return {"type": kind, **part}


def write_contents(messages: list[Message]) -> list[Json]:
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    contents = []
    # Results stand in a turn of their own, with one for each call of the turn before.
    for role, group in groupby(messages, key=lambda m: m.role.replace("system", "user")):
        parts = []
        media = []
        for message in group:
            if role == "tool":
                parts.append(_write_result(message, names))
                media += [_write_part(part) for part in message.parts if part["type"] != "text"]
            else:
                parts += _write_message(message)
        speaker = "model" if role == "assistant" else "user"
        contents.append({"role": speaker, "parts": parts or [{"text": " "}]})
        if media:
            contents.append({"role": "user", "parts": media})
    return contents


def write_call(call: ToolCall) -> Json:
    return {"functionCall": _id_of(call.id) | {"name": call.name, "args": as_object(call.arguments)}}


def _write_message(message: Message) -> list[Json]:
    if kept := (message.provider_state or {}).get("gemini"):
        return list(kept["parts"])
    calls = list(map(write_call, message.tool_calls))
    if calls:
        calls[0]["thoughtSignature"] = _UNSIGNED
    return [_write_part(part) for part in message.parts if part.get("text") != ""] + calls


def _write_result(result: Message, names: dict[str, str]) -> Json:
    call_id = result.tool_call_id or ""
    response = {"error" if result.is_error else "output": result.text}
    return {"functionResponse": _id_of(call_id) | {"name": names.get(call_id, call_id), "response": response}}


def _id_of(call_id: str) -> Json:
    return {} if call_id.startswith(_OUR_ID) else {"id": call_id}


def _write_part(part: Json) -> Json:
    if part["type"] == "text":
        return {"text": part["text"]}
    if part["type"] not in ("image_url", "file") or "file_id" in part.get("file", ()):
        raise WireError(f"it holds content of type {part['type']!r}")
    url = part["image_url"]["url"] if "image_url" in part else part["file"]["file_data"]
    if inline := split_data_url(url):
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    return {"fileData": {"fileUri": url}}
