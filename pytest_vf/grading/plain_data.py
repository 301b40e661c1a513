"""Turns any value that a grader is given into JSON values, or raises. Nothing is left out."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping, Set, ValuesView
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Trace

RECORDS = (Trace, Episode, Message)
"""Our own records. As JSON they would show thoughts and timings, so each has a transcript instead."""


def plain(value: Any) -> Any:
    """Return the value as dicts, lists and scalars that are the same in every process. `RECORDS` stay."""
    if type(value) is str or isinstance(value, RECORDS):
        return value
    if isinstance(value, BaseModel):
        return plain(value.model_dump(serialize_as_any=True, warnings=False))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        entries = {str(key): plain(item) for key, item in value.items()}
        if len(entries) < len(value):  # such as the keys 1 and "1"
            return plain(list(value.items()))
        return entries
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, Set):  # its order changes with the hash seed
        return sorted(map(plain, value), key=repr)
    if hasattr(value, "tolist") and not hasattr(value, "keys"):  # numpy; a series would lose its index
        return plain(value.tolist())
    # Other iterables are refused, since they may yield only a part: a data frame yields its columns' names.
    if isinstance(value, list | tuple | deque | range | ValuesView | Iterator):
        return [plain(item) for item in value]
    try:
        return to_jsonable_python(value)
    except ValueError:
        problem = f"A grader cannot be shown a {type(value).__name__}, which JSON cannot hold."
        raise TypeError(f"{problem} Give the part that is to be graded.") from None


def leaves(data: Any) -> Iterator[Any]:
    """Yield each value of plain data that is no dict and no list."""
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from leaves(item)
    else:
        yield data
