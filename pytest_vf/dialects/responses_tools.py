"""Custom and namespaced tools, which other dialects can carry only as plain functions."""

import hashlib
import json
from collections.abc import Iterator
from secrets import token_hex

from pytest_vf.dialects import responses_builtins
from pytest_vf.dialects.dialect import as_json_text, as_object, present
from pytest_vf.records.messages import Json, Tool, ToolCall

CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_LONGEST_NAME = 64
_TEXT_INPUT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def declared_in(request: Json) -> Iterator[Json]:
    """Yield every tool of a request, each with the `namespace` that it stands in."""
    items = request["input"] if isinstance(request.get("input"), list) else []
    added = [item for item in items if item.get("type") in ("additional_tools", "tool_search_output")]
    for tool in (tool for holder in (request, *added) for tool in holder.get("tools") or []):
        if tool["type"] == "namespace":
            yield from ({**inner, "namespace": tool["name"]} for inner in tool["tools"])
        else:
            yield tool


def flat_name(tool_or_call: Json) -> str:
    """Join a tool's namespace and name into one name that other APIs take."""
    namespace = tool_or_call.get("namespace")
    name = str(tool_or_call.get("name", "tool_search"))
    if namespace not in (None, "", "functions"):
        name = f"{str(namespace).removesuffix('__')}__{name}"
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return name


def as_function(tool: Json) -> Tool | None:
    """Return a declared tool as a plain function, or None if the provider itself runs it."""
    description = tool.get("description") or ""
    if tool["type"] == "custom":
        if grammar := (tool.get("format") or {}).get("definition"):
            description += (
                f"\n\n`input` must follow this {tool['format'].get('syntax', '')} grammar:\n{grammar}"
            )
        return Tool(name=flat_name(tool), description=description, parameters=_TEXT_INPUT, strict=False)
    if tool["type"] == "function" or (tool["type"], tool.get("execution")) == ("tool_search", "client"):
        given = present(parameters=tool.get("parameters"), strict=tool.get("strict"))
        return Tool(name=flat_name(tool), description=description, **given)
    return None


def read_call(item: Json) -> ToolCall:
    arguments = {"input": item["input"]} if item["type"] == "custom_tool_call" else item.get("arguments")
    return ToolCall(id=item["call_id"], name=flat_name(item), arguments=as_json_text(arguments))


def write_call(call: ToolCall, request: Json) -> Json:
    """Write a call as the kind of item that the agent declared its tool to take."""
    tools = (tool for tool in declared_in(request) if as_function(tool) and flat_name(tool) == call.name)
    tool = next(tools, {"type": "function", "name": call.name})
    item = {"id": f"fc_{token_hex(12)}", "call_id": call.id, "status": "completed"}
    if built_in := responses_builtins.write_call(call, declared_in(request)):
        return built_in | item
    if tool["type"] == "tool_search":
        return item | {
            "type": "tool_search_call",
            "execution": "client",
            "arguments": as_object(call.arguments),
        }
    item |= present(name=tool["name"], namespace=tool.get("namespace"))
    if tool["type"] == "custom":
        text = as_object(call.arguments).get("input")
        return item | {"type": "custom_tool_call", "input": text if isinstance(text, str) else call.arguments}
    return item | {"type": "function_call", "arguments": call.arguments}


def describe_found(item: Json) -> str:
    return f"These tools are available now: {json.dumps([flat_name(tool) for tool in declared_in(item)])}"
