"""Collects the tool calls that a provider ran itself, and pairs them with their results."""

import json
from collections.abc import Collection
from typing import Any

from pytest_vf.dialects.dialect import as_json_text
from pytest_vf.records.messages import Json, ProviderCall, split_data_url

_OPAQUE = ("encrypted_content", "encrypted_stdout", "encrypted_index")


def provider_call(call_id: str, name: str, arguments: Any, result: Any = None) -> ProviderCall:
    return ProviderCall(id=call_id, name=name, arguments=as_json_text(arguments), result=as_text(result))


def add_result(calls: list[ProviderCall], call_id: str, name: str, result: Any, is_error: bool) -> None:
    """Give a result to the call that waits for it. If none does, an earlier reply has made the call."""
    call = next((call for call in calls if call.id == call_id and call.result is None), None)
    if call is None:
        call = ProviderCall(id=call_id, name=name, arguments="{}", is_continued=True)
        calls.append(call)
    call.result = as_text(result) or ""
    call.is_error |= is_error


def fields_besides(item: Json, names: Collection[str]) -> Json:
    """Return an item's other fields that have a value."""
    return {name: value for name, value in item.items() if name not in names and value is not None}


def as_text(result: Any) -> str | None:
    if result is None or isinstance(result, str):
        return result
    return json.dumps(_readable(result), ensure_ascii=False)


def _readable(value: Any) -> Any:
    """Leave out the encrypted data and the base64 of a result, which would fill a judge's context."""
    if isinstance(value, list):
        return list(map(_readable, value))
    if isinstance(value, dict):
        opaque = (*_OPAQUE, "data") if value.get("type") == "base64" else _OPAQUE
        return {name: _readable(inner) for name, inner in fields_besides(value, opaque).items()}
    if isinstance(value, str) and split_data_url(value):
        return value.partition(",")[0]
    return value
