"""What an eval test's id and hash are made of. Baselines depend on them, so this must never change."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel

from pytest_vf.tasks.identity import digest, to_json_value
from pytest_vf.tasks.source import shape_of, syntax_of

_DEEPEST = 50
_ID_LENGTH = 8


class Parameter:
    """A test's parameter as JSON.

    A value with no such form is opaque, and is spelt by its type and `name`. Its repr may hold an address.
    """

    def __init__(self, value: Any, name: str, root: Path) -> None:
        self.is_opaque = False
        self._name = name
        self._root = root
        self.json = self._plain(value, 0)

    def _plain(self, value: Any, depth: int) -> Any:
        inner = partial(self._plain, depth=depth + 1)
        if depth > _DEEPEST:
            return self._opaque(value)
        if isinstance(value, Enum):
            return inner(value.value)
        if isinstance(value, BaseModel):
            return {name: inner(field) for name, field in value}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {
                field.name: inner(getattr(value, field.name, None)) for field in dataclasses.fields(value)
            }
        if isinstance(value, Mapping):
            return {str(inner(key)): inner(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(inner, value))
        if isinstance(value, set | frozenset):
            return sorted(map(inner, value), key=digest)
        if isinstance(value, PurePath):
            if value.is_relative_to(self._root):  # a checkout may be anywhere
                value = value.relative_to(self._root)
            return value.as_posix()
        if isinstance(value, partial):
            return inner([value.func, value.args, value.keywords])
        name = getattr(value, "__name__", None) if callable(value) else None
        if isinstance(name, str):
            self.is_opaque |= name == "<lambda>"
            return name
        with suppress(Exception):
            if not hasattr(value, "__next__") and type(value).__module__ != "unittest.mock":
                return to_json_value(value)
        return self._opaque(value)

    def _opaque(self, value: object) -> str:
        self.is_opaque = True
        return f"<{type(value).__name__} {self._name}>"


def with_digest(text: str, value: Any) -> str:
    """Make a part of an id that stands for this JSON value, whatever its place among the cases."""
    return f"{text}_{digest(value)[:_ID_LENGTH]}"


def without_numbers(text: str, parameters: Mapping[str, Parameter], names: Iterable[str]) -> str:
    """Where an id has one of these names and a number, as in `case3`, put the digest of its value."""
    for name in names:
        if not parameters[name].is_opaque:
            numbered = rf"(?:^|(?<=-)){re.escape(name)}\d+(?=-|\]$)"
            text = re.sub(numbered, with_digest(name, parameters[name].json), text, count=1)
    return text


def digest_of_body(function: Any) -> str:
    """Digest a test's own code, without its decorators, comments and layout."""
    tree = syntax_of(inspect.unwrap(function))
    if tree:
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                node.decorator_list = []
    return digest(shape_of(tree))
