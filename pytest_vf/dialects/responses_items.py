"""Responses' flat list of items, to and from messages."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from pytest_vf.dialects import responses_builtins as builtins
from pytest_vf.dialects import responses_tools as tools
from pytest_vf.dialects.dialect import UnusableReply, WireError, present, result_parts
from pytest_vf.records.messages import Content, Json, Message, ProviderCall, image_part, simplest, text_part

_RESULTS = ("function_call_output", "custom_tool_call_output")
_NOTES = ("mcp_list_tools", "reasoning_deadline", "current_time_reminder")
"""What the provider notes among a reply's items."""
_NO_TOOL_USE = (
    *("message", "reasoning", "compaction", "additional_tools", "configuration_update"),
    *("mcp_approval_response", *_NOTES),
)


def read_items(items: list[Json], foreign: list[str]) -> Iterator[Message]:
    """Yield the items as messages, and add to `foreign` whatever no other dialect can say."""
    calls = filter(builtins.is_call, items)
    run_by_provider = {builtins.id_of(call) for call in calls if not builtins.is_for_the_agent(call)}
    for from_model, group in groupby(items, key=lambda item: _is_of_a_reply(item, run_by_provider)):
        if from_model:
            yield read_reply(list(group), foreign)
            continue
        for item in group:
            kind = item.get("type") or "message"
            if kind == "message":
                role: Any = "system" if item["role"] == "developer" else item["role"]
                content = _read_content(item["content"], foreign)
                yield Message(role=role, content=content, is_developer=item["role"] == "developer")
            elif kind in _RESULTS:
                content = _read_content(item["output"], foreign)
                yield Message(role="tool", tool_call_id=item["call_id"], content=content)
            elif kind == "tool_search_output":
                yield Message(
                    role="tool", tool_call_id=item.get("call_id"), content=tools.describe_found(item)
                )
            elif kind != "additional_tools":
                foreign.append(f"an item of type {kind!r}")
                if builtins.is_result(item):
                    yield builtins.read_result(item)


def read_reply(items: list[Json], foreign: list[str]) -> Message:
    parts = []
    thoughts = []
    calls = []
    provider_calls: list[ProviderCall] = []
    answered = {builtins.id_of(item) for item in items if builtins.is_result(item)}
    for item in items:
        kind = item.get("type") or "message"
        if kind == "message":
            parts += Message(role="assistant", content=_read_content(item["content"], foreign)).parts
            continue
        if kind == "reasoning":
            thoughts += [part["text"] for part in item.get("content") or item.get("summary") or []]
            continue
        is_call = builtins.is_call(item)
        if is_call and builtins.is_for_the_agent(item) and builtins.id_of(item) not in answered:
            if kind in tools.CALLS:
                calls.append(tools.read_call(item))
                continue
            calls.append(builtins.read_call(item))
        elif is_call or builtins.is_result(item):
            builtins.add_to(provider_calls, item)
        foreign.append(f"an item of type {kind!r}")
    return Message(
        role="assistant",
        content=simplest(parts),
        reasoning="\n\n".join(thoughts) or None,
        tool_calls=calls,
        provider_calls=provider_calls,
    )


def require_known(output: list[Json]) -> None:
    """Raise for an item of a reply that is of no known kind, since it may hide the use of a tool."""
    for item in output:
        if not (item["type"] in _NO_TOOL_USE or builtins.is_call(item) or builtins.is_result(item)):
            kind = item["type"]
            raise UnusableReply(f"the reply has an item of type {kind!r}, which pytest-vf does not know")


def are_whole(output: list[Json]) -> bool:
    """Whether no message, and no call that the agent is to run, is marked as incomplete."""
    cut = (item for item in output if item.get("status") == "incomplete")
    return not any(item["type"] == "message" or builtins.is_for_the_agent(item) for item in cut)


def _is_of_a_reply(item: Json, run_by_provider: set[str]) -> bool:
    if builtins.is_result(item):
        return builtins.id_of(item) in run_by_provider
    is_said = item.get("role") == "assistant" or item.get("type") in ("reasoning", *_NOTES)
    return is_said or builtins.is_call(item)


def _read_content(content: str | list[Json], foreign: list[str]) -> Content:
    if isinstance(content, str):
        return content
    parts = []
    for part in content:
        if part["type"] in ("input_text", "output_text"):
            parts.append(text_part(part["text"]))
        elif part["type"] == "refusal":
            parts.append(text_part(part["refusal"]))
        elif part["type"] == "input_image" and part.get("image_url"):
            image = image_part(part["image_url"])
            if part.get("detail") in ("low", "high"):
                image["image_url"]["detail"] = part["detail"]
            parts.append(image)
        else:
            foreign.append(f"content of type {part['type']!r}")
            parts.append(part)
    return simplest(parts)


def write_items(message: Message) -> list[Json]:
    if message.role == "tool":
        output = _write_content(result_parts(message))
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": output}]
    if message.role != "assistant":
        role = "developer" if message.is_developer else message.role
        return [{"role": role, "content": _write_content(message.parts)}]
    if kept := (message.provider_state or {}).get("responses"):
        return list(kept["output"])
    said: Json = {"type": "message", "role": "assistant", "content": message.text}  # llama.cpp needs the type
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    if calls and not message.text:
        return calls
    return [said, *calls]


def _write_content(parts: list[Json]) -> str | list[Json]:
    if len(parts) < 2 and all(part["type"] == "text" for part in parts):
        return "".join(part["text"] for part in parts)
    return list(map(_write_part, parts))


def _write_part(part: Json) -> Json:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    if part["type"] == "file":
        return {"type": "input_file", **present(**part["file"])}
    raise WireError(f"it holds content of type {part['type']!r}")
