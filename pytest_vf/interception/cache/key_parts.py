"""What the cache's key takes from a request's address, its headers and the ids of its tool calls."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from pytest_vf.records.messages import Json

_BETA_HEADERS = ("anthropic-beta", "openai-beta")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_CALL_IDS = {
    "chat": ["messages.tool_calls.id", "messages.tool_call_id"],
    "messages": ["messages.content.id", "messages.content.tool_use_id"],
    "responses": ["input.call_id"],
    "gemini": [
        f"contents.parts.{part}.id"
        for part in ("functionCall", "functionResponse", "function_call", "function_response")
    ],
}
"""For each API, where a request has the id of a tool call and of its result. A path leads through lists."""


@lru_cache(maxsize=64)
def keyed_address(url: str) -> str:
    """Give a URL's host, port and path. Loopback has one name, and no port: that is often random."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(parts.scheme, ""))
    if _is_loopback(parts.hostname or ""):
        host = "localhost"
    return host + parts.path.rstrip("/")


def betas_in(headers: Mapping[str, str]) -> dict[str, str]:
    """Give the headers that turn on a provider's beta features, with the features in a fixed order."""
    betas = {}
    for name in _BETA_HEADERS:
        if headers.get(name):
            features = {feature.strip() for feature in headers[name].split(",")}
            betas[name] = ",".join(sorted(features))
    return betas


def with_numbered_calls(api: str, body: Json) -> Json:
    """Replace the ids of a request's tool calls by numbers, since some clients make up random ones.

    An id that stands only once is kept. It names a call that the server holds, so its value matters.
    """
    paths = [path.split(".") for path in _CALL_IDS.get(api, ())]
    uses = Counter(call_id for path in paths for call_id in _texts_at(body, path))
    paired = [call_id for call_id, times in uses.items() if times > 1]
    if not paired:
        return body
    numbers = {call_id: f"[call {number}]" for number, call_id in enumerate(paired, 1)}
    for path in paths:
        body = _changed_at(body, path, lambda call_id: numbers.get(call_id, call_id))
    return body


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


def _texts_at(body: Json, path: Sequence[str]) -> list[str]:
    values: list[Any] = [body]
    for name in path:
        found = [value[name] for value in values if isinstance(value, dict) and name in value]
        values = []
        for value in found:
            values += value if isinstance(value, list) else [value]
    return [value for value in values if isinstance(value, str)]


def _changed_at(value: Any, path: Sequence[str], change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_changed_at(item, path, change) for item in value]
    if path and isinstance(value, dict) and path[0] in value:
        return value | {path[0]: _changed_at(value[path[0]], path[1:], change)}
    if not path and isinstance(value, str):
        return change(value)
    return value
