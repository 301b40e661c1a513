"""Anthropic's content blocks, to and from messages."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from pytest_vf.dialects.dialect import UnusableReply, WireError, as_json_text, as_object
from pytest_vf.dialects.provider_calls import add_result, provider_call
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

THINKING = ("thinking", "redacted_thinking")
_NO_TOOL_USE = (
    "text",
    *THINKING,
    "connector_text",
    "compaction",
    "fallback",
    "container_upload",
    "mcp_tool_listing",
)


def read_turn(role: Any, content: str | list[Json], foreign: list[str]) -> Iterator[Message]:
    """Yield one turn as messages, and add to `foreign` whatever no other dialect can say."""
    blocks = _as_blocks(content)
    if role == "assistant":
        yield read_reply(blocks, foreign)
        return
    for result in (block for block in blocks if block["type"] == "tool_result"):
        parts = [_read_part(block, foreign) for block in _as_blocks(result.get("content") or [])]
        yield Message(
            role="tool",
            tool_call_id=result["tool_use_id"],
            content=simplest(parts),
            is_error=bool(result.get("is_error")),
        )
    parts = [_read_part(block, foreign) for block in blocks if block["type"] != "tool_result"]
    if parts:
        yield Message(role=role, content=simplest(parts))


def read_reply(blocks: list[Json], foreign: list[str]) -> Message:
    foreign += [
        f"a block of type {b['type']!r}" for b in blocks if b["type"] not in ("text", "tool_use", *THINKING)
    ]
    # Citations cut one sentence into several blocks.
    runs = groupby(blocks, key=lambda block: block["type"] == "text")
    texts = ["".join(block["text"] for block in run) for is_text, run in runs if is_text]
    return Message(
        role="assistant",
        content=simplest([text_part(text) for text in texts if text]),
        reasoning="\n\n".join(block["thinking"] for block in blocks if block["type"] == "thinking") or None,
        tool_calls=[
            ToolCall(id=block["id"], name=block["name"], arguments=as_json_text(block.get("input")))
            for block in blocks
            if block["type"] == "tool_use"
        ],
        provider_calls=_provider_calls(blocks),
    )


def require_known(blocks: list[Json]) -> None:
    """Raise for a block of a reply that is of no known kind, since it may hide the use of a tool."""
    for kind in (block["type"] for block in blocks):
        if kind not in _NO_TOOL_USE and not kind.endswith(("tool_use", "tool_result")):
            raise UnusableReply(f"the reply has a block of type {kind!r}, which pytest-vf does not know")


def _provider_calls(blocks: list[Json]) -> list[ProviderCall]:
    calls = []
    for block in blocks:
        kind = block["type"]
        if kind.endswith("_tool_use"):
            calls.append(provider_call(block["id"], block["name"], block.get("input")))
        elif kind.endswith("tool_result"):
            result = block.get("content")
            is_an_error = isinstance(result, dict) and result.get("type", "").endswith("_error")
            name = kind.removesuffix("_tool_result")
            add_result(calls, block["tool_use_id"], name, result, is_an_error or bool(block.get("is_error")))
    return calls


def _as_blocks(content: str | list[Json]) -> list[Json]:
    return [text_part(content)] if isinstance(content, str) else content


def _read_part(block: Json, foreign: list[str]) -> Json:
    source = block.get("source") if block["type"] == "image" else None
    if block["type"] == "text":
        return text_part(block["text"])
    if source and source["type"] == "base64":
        return image_part(f"data:{source['media_type']};base64,{source['data']}")
    if source and source["type"] == "url":
        return image_part(source["url"])
    foreign.append(f"a block of type {block['type']!r}")
    return {name: value for name, value in block.items() if name != "cache_control"}


def write_turns(messages: list[Message]) -> list[Json]:
    turns = []
    for from_model, group in groupby(messages, key=lambda message: message.role == "assistant"):
        blocks = [block for message in group for block in _write_blocks(message)]
        blocks.sort(key=lambda block: block["type"] != "tool_result")  # the API wants results first
        role = "assistant" if from_model else "user"
        # The API refuses an empty turn, which a model may well have given.
        turns.append({"role": role, "content": blocks or [text_part("(empty)")]})
    return turns


def write_call(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments)}


def _write_blocks(message: Message) -> list[Json]:
    if kept := (message.provider_state or {}).get("messages"):
        return list(kept["content"])
    blocks = [_write_part(part) for part in message.parts if part["type"] != "text" or part["text"].strip()]
    if message.role == "tool":
        result = {
            "type": "tool_result",
            "tool_use_id": _legal_id(message.tool_call_id or ""),
            "content": blocks,
        }
        return [result | {"is_error": True} if message.is_error else result]
    return blocks + [write_call(call) | {"id": _legal_id(call.id)} for call in message.tool_calls]


def _write_part(part: Json) -> Json:
    if part["type"] == "text":
        return text_part(part["text"])
    if part["type"] != "image_url":
        raise WireError(f"it holds content of type {part['type']!r}")
    url = part["image_url"]["url"]
    if inline := split_data_url(url):
        return {"type": "image", "source": {"type": "base64", "media_type": inline[0], "data": inline[1]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _legal_id(call_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)
