"""Fits a JSON Schema to what Anthropic takes for structured outputs and strict tools."""

import json
import re
from typing import Any

from pytest_vf.records.messages import Json

_TAKEN = ("type", "title", "description", "default", "required", "enum", "const", "$ref")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_REFUSED_IN_A_PATTERN = re.compile(r"\(\?<?[=!]|\\[1-9bB]")


def fitted(schema: Any, moved: set[str]) -> Any:
    """Return a schema that the API takes.

    A keyword that the API would refuse goes into the description, and its name is added to `moved`.
    """
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    rest: Json = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions"):
            kept[key] = {name: fitted(inner, moved) for name, inner in value.items()}
        elif key in ("anyOf", "oneOf", "allOf"):
            kept[key.replace("one", "any")] = [fitted(inner, moved) for inner in value]
        elif key == "items" and isinstance(value, dict):
            kept[key] = fitted(value, moved)
        elif _is_taken(key, value):
            kept[key] = value
        elif not key.startswith("$"):
            rest[key] = value
    if "anyOf" in kept and "properties" not in kept:
        kept.pop("type", None)
    if "properties" in kept or "object" in kept.get("type", ()):
        kept["additionalProperties"] = False
    if rest:
        moved.update(rest)
        kept["description"] = f"{kept.get('description', '')}\n\n{json.dumps(rest)}".lstrip()
    return kept


def _is_taken(key: str, value: Any) -> bool:
    match key:
        case "format":
            return value in _FORMATS
        case "pattern":
            return not _REFUSED_IN_A_PATTERN.search(value)
        case "minItems":
            return value in (0, 1)
        case "additionalProperties":
            return value is False
    return key in _TAKEN
