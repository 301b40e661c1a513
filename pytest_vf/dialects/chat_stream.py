"""Chat-completions streams, to and from whole replies."""

import json
from collections.abc import Iterator
from typing import Any

from pytest_vf.dialects import sse
from pytest_vf.dialects.dialect import WireError, as_json_text, present, raise_if_error
from pytest_vf.records.messages import Json, text_part

_TEXT_FIELDS = ("content", "reasoning", "reasoning_content", "refusal", "thinking")


def assemble(events: list[str]) -> Json:
    """Join the chunks of a stream into a whole reply.

    Servers may leave out `[DONE]` or the finish reason. Without the latter, a stream is whole only if it ends
    with the usage and then `[DONE]`.
    """
    body: Json = {}
    choice: Json = {"index": 0}
    message: Json = {"role": "assistant", "content": None}
    calls = _Calls()
    is_done = False
    ends_with_usage = False
    for data in events:
        if data.strip() == "[DONE]":
            is_done = True
            break
        chunk = json.loads(data)
        raise_if_error(chunk)
        body |= {name: value for name, value in chunk.items() if value}
        ends_with_usage = bool((chunk.get("usage") or {}).get("completion_tokens"))
        for part in chunk.get("choices") or []:
            delta = part.pop("delta", None) or {}
            ends_with_usage &= not any(delta.get(name) for name in (*_TEXT_FIELDS, "tool_calls"))
            for fragment in delta.pop("tool_calls", None) or []:
                calls.add(fragment)
            _extend(message, delta)
            if logprobs := part.pop("logprobs", None):
                _extend(choice.setdefault("logprobs", {}), logprobs)
            _extend(choice, part)
    if not (choice.get("finish_reason") or (is_done and ends_with_usage)):
        raise WireError("the stream ended before its last event")
    choice["message"] = message | present(tool_calls=calls.whole or None)
    return {**body, "object": "chat.completion", "choices": [choice]}


def split(body: Json, with_usage: bool) -> Iterator[bytes]:
    """Yield a whole reply as the events of a stream."""
    head = {name: value for name, value in body.items() if name not in ("choices", "usage")}
    head["object"] = "chat.completion.chunk"
    choice = {**body["choices"][0], "index": 0}
    delta = dict(choice.pop("message"))
    if delta.get("tool_calls"):
        delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(delta["tool_calls"])]
    reason = choice.get("finish_reason") or "stop"
    yield sse.event({**head, "choices": [{**choice, "delta": delta, "finish_reason": None}]})
    yield sse.event({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
    if with_usage and body.get("usage"):  # other clients do not expect a chunk without choices
        yield sse.event({**head, "choices": [], "usage": body["usage"]})
    yield b"data: [DONE]\n\n"


def _extend(whole: Json, delta: Json) -> None:
    """Add a delta to what has come so far. Texts and lists grow, and other values are replaced."""
    for name, value in delta.items():
        old = whole.get(name)
        if name == "content" and old and value and isinstance(old, list) != isinstance(value, list):
            old = _as_parts(old)
            value = _as_parts(value)
        if old and isinstance(value, list):
            for item in value:
                _append(old, item)
            whole[name] = old
        elif old and value and name == "function_call":
            old["name"] = old.get("name") or value.get("name")
            old["arguments"] = (old.get("arguments") or "") + (value.get("arguments") or "")
        elif old and value and name in _TEXT_FIELDS:
            whole[name] = old + value
        elif value or (value is not None and not old):
            whole[name] = value


def _as_parts(content: str | list[Json]) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else content


def _append(items: list[Any], item: Any) -> None:
    """Add an item to a list, or join it to the last one if both are pieces of one text or thought."""
    last = items[-1]
    continues = (
        isinstance(item, dict)
        and item.get("type") in ("text", "reasoning.text")
        and (last.get("type"), last.get("index")) == (item["type"], item.get("index"))
    )
    if isinstance(item, dict) and item.get("type") == last.get("type") == "thinking":
        _extend(last, {name: value for name, value in item.items() if name != "type"})
    elif continues:
        last |= {**present(**item), "text": (last.get("text") or "") + (item.get("text") or "")}
    else:
        items.append(item)


class _Calls:
    """Joins fragments of tool calls. Some servers give every parallel call the index 0."""

    def __init__(self) -> None:
        self.whole: list[Json] = []
        self._open: dict[int | None, Json] = {}

    def add(self, fragment: Json) -> None:
        index = fragment.pop("index", None)
        function = fragment.pop("function", None) or {}
        custom = fragment.pop("custom", None) or {}
        arguments = function.get("arguments")
        text = "" if arguments is None else as_json_text(arguments)
        call = self._open.get(index)
        is_new = call is None or fragment.get("id") not in (None, call.get("id"))
        if is_new and custom.get("name") and not function.get("name"):
            call = self._open[index] = {**fragment, "type": "custom", "custom": {**custom, "input": ""}}
            self.whole.append(call)
        if call and "custom" in call and not function.get("name"):
            call["custom"]["input"] += custom.get("input") or ""
            return
        if call is None or self._starts_another(call, fragment.get("id"), function.get("name")):
            call = self._open[index] = {"type": "function", "function": {"name": "", "arguments": ""}}
            self.whole.append(call)
        call |= {name: value for name, value in fragment.items() if value and name not in call}
        so_far = call["function"]
        so_far["name"] = so_far["name"] or function.get("name") or ""
        if so_far["arguments"] == "{}" and text.startswith("{"):  # a placeholder came first
            so_far["arguments"] = text
        elif not (text == so_far["arguments"] and _is_whole(text)):  # the closing event may repeat them
            so_far["arguments"] += text

    @staticmethod
    def _starts_another(call: Json, new_id: str | None, name: str | None) -> bool:
        if not name:
            return False
        if "custom" in call:
            return True
        if new_id and call.get("id"):
            return bool(new_id != call["id"])
        return bool(call["function"]["name"]) and _is_whole(call["function"]["arguments"])


def _is_whole(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False
