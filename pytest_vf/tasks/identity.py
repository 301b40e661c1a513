"""A task's hash. Baselines and recordings depend on it, so the algorithm must never change."""

import hashlib
import json
from typing import Any

from pydantic_core import to_jsonable_python

SCALARS = frozenset({type(None), str, int, float, bool})
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(value: Any) -> str:
    return hashlib.sha256(_canonical(to_json_value(value)).encode()).hexdigest()[:16]


def to_json_value(value: Any, *, lenient: bool = False) -> Any:
    """Convert a value to plain JSON values that are the same in every process.

    If `lenient`, an unknown object becomes its repr.
    """
    if type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        return {str(key): to_json_value(item, lenient=lenient) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item, lenient=lenient) for item in value]
    if isinstance(value, set | frozenset):  # their order changes with the hash seed
        return sorted((to_json_value(item, lenient=lenient) for item in value), key=_canonical)
    if hasattr(value, "tolist"):  # numpy
        return to_json_value(value.tolist(), lenient=lenient)
    if lenient and hasattr(value, "__next__"):  # serializing an iterator would use it up
        return repr(value)
    return to_jsonable_python(value, bytes_mode="base64", fallback=repr if lenient else None)
