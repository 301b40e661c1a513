"""The items of the Responses API's built-in tools, which either the provider or the agent runs.

A tool is named by its item's type without `_call`, as `web_search` is, unless the item has a name.
"""

from collections.abc import Iterable

from pytest_vf.dialects.dialect import as_json_text, as_object
from pytest_vf.dialects.provider_calls import add_result, as_text, fields_besides, provider_call
from pytest_vf.records.messages import Content, Json, Message, ProviderCall, ToolCall, image_part

_OF_THE_AGENT = ("computer", "local_shell", "shell", "apply_patch")
"""The built-in tools that the agent runs, unless their item says otherwise."""
_BOOKKEEPING = (
    *("type", "id", "call_id", "status", "name", "execution", "caller", "created_by"),
    *("container_id", "environment", "fingerprint"),
)
_RESULT_FIELDS = ("error", "output", "outputs", "result", "results", "tools")


def is_call(item: Json) -> bool:
    """Whether an item is the use of a tool. Other servers put their name and a colon before their own."""
    kind = item.get("type") or ""
    return kind.endswith("_call") or kind in ("program", "mcp_approval_request") or ":" in kind


def is_result(item: Json) -> bool:
    kind = item.get("type") or ""
    return kind.endswith("_call_output") or kind in ("program_output", "tool_search_output")


def is_for_the_agent(call: Json) -> bool:
    """Whether the agent is to run a call."""
    if call.get("execution"):
        return bool(call["execution"] == "client")
    if (call.get("environment") or {}).get("type", "local") != "local":
        return False
    return call["type"].removesuffix("_call") in (*_OF_THE_AGENT, "function", "custom_tool", "tool_search")


def id_of(item: Json) -> str:
    """Give the id that a call shares with its result. A tool search on the server may have none."""
    if item["type"].startswith("tool_search"):
        return item.get("call_id") or "tool_search"
    return item.get("approval_request_id") or item.get("call_id") or item.get("id") or ""


def _result_of(item: Json) -> object:
    return next((item[name] for name in _RESULT_FIELDS if item.get(name) is not None), None)


def read_call(item: Json) -> ToolCall:
    arguments = item.get("arguments")
    if arguments is None:
        given = fields_besides(item, (*_BOOKKEEPING, *_RESULT_FIELDS))
        arguments = {name: value for name, value in given.items() if value != []}
    return ToolCall(id=id_of(item), name=_name_of(item), arguments=as_json_text(arguments))


def read_result(item: Json) -> Message:
    """Read what the agent gives back for a built-in tool."""
    result = _result_of(item)
    content: Content = as_text(result)
    if isinstance(result, dict) and result.get("image_url"):
        content = [image_part(result["image_url"])]
    return Message(role="tool", tool_call_id=id_of(item), content=content, is_error=_has_failed(item))


def write_call(call: ToolCall, declared: Iterable[Json]) -> Json | None:
    """Write the fields of a call to one of the `declared` built-in tools, or give None if it is to none."""
    kinds = {tool["type"].removesuffix("_use_preview") for tool in declared}
    if call.name not in kinds.intersection(_OF_THE_AGENT):
        return None
    required: Json = {"pending_safety_checks": []} if call.name == "computer" else {}
    return required | as_object(call.arguments) | {"type": f"{call.name}_call"}


def add_to(calls: list[ProviderCall], item: Json) -> None:
    """Add an item that is a call which the provider ran, or the result of one."""
    result = _result_of(item)
    if is_result(item):
        add_result(calls, id_of(item), _name_of(item), result, _has_failed(item))
        return
    if item["type"] == "image_generation_call" and isinstance(result, str):
        result = "(an image)"
    read = read_call(item)
    call = provider_call(read.id, read.name, read.arguments, result)
    call.is_error = _has_failed(item)
    call.is_continued = bool(item.get("approval_request_id"))
    calls.append(call)


def _has_failed(item: Json) -> bool:
    return bool(item.get("error")) or item.get("status") == "failed"


def _name_of(item: Json) -> str:
    return str(item.get("name") or item["type"].removesuffix("_output").removesuffix("_call"))
