"""Takes out of a request what changes every time, so that two requests can be compared."""

import json
import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from pytest_vf.config.secrets import redact_values
from pytest_vf.dialects.dialect import Request
from pytest_vf.dialects.request_options import BOOKKEEPING

_IGNORED = "[ignored]"
_SESSION_FIELDS = ("client_metadata", "metadata", "prompt_cache_key", "safety_identifier", "user")


class Normalizer:
    """Hides secrets in JSON values, and replaces the text that its patterns match.

    With `of_a_program` it also drops the ids that an agent program makes up for its session and its messages,
    which no model reads.
    """

    def __init__(self, patterns: Iterable[str] = (), *, of_a_program: bool = False) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._of_a_program = of_a_program

    def __call__(self, value: Any) -> Any:
        if self._of_a_program and isinstance(value, dict):
            value = {key: inner for key, inner in value.items() if key not in _SESSION_FIELDS}
            if isinstance(value.get("input"), list):
                value["input"] = [_without_id(item) for item in value["input"]]
        return self._in_all_text(redact_values(value))

    def _in_all_text(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): self._in_all_text(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._in_all_text, value))
        if not isinstance(value, str):
            return value
        text = value
        for pattern in self._patterns:
            # Only between the marks, so that doing it twice changes nothing.
            text = _IGNORED.join(pattern.sub(_mark, part) for part in text.split(_IGNORED))
        return text


def digest(value: Any) -> str:
    """Give a short hash of JSON values. Caches and runs store these, so it must not change."""
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def field_order(value: Any) -> list[list[str]]:
    """List the fields of each schema in a value, in their order, which `digest` ignores.

    A model writes the fields in that order, so it matters whether the reasoning comes before the answer.
    """
    if not isinstance(value, dict | list) or '"properties"' not in json.dumps(value, default=str):
        return []
    if isinstance(value, list):
        return [names for item in value for names in field_order(item)]
    found = field_order([value[name] for name in sorted(value)])
    if isinstance(value.get("properties"), dict):
        found.append(list(value["properties"]))
    return found


def options_of(request: Request, normalize: Normalizer) -> str | None:
    """Give a digest of what a request holds besides its messages and its model, or None if it has nothing.

    If it has schemas, a dash and a digest of the order of their fields follow. Older records lack those.
    """
    sampling = request.sampling.model_dump(exclude_defaults=True) or None
    options: list[Any] = [request.tool_choice, request.parallel_tool_calls, request.response_format, sampling]
    options += [(name, value) for name, value in sorted(request.options.items()) if name not in BOOKKEEPING]
    if not request.tools and all(option is None for option in options):
        return None
    tools = [tool.model_dump() for tool in request.tools]
    compared = normalize([tools, options])
    if order := field_order(compared):
        return f"{digest(compared)}-{digest(order)}"
    return digest(compared)


def _mark(match: re.Match[str]) -> str:
    return _IGNORED if match[0] else ""


def _without_id(item: Any) -> Any:
    if not isinstance(item, dict) or item.get("type") == "item_reference":
        return item
    return {key: value for key, value in item.items() if key != "id"}
