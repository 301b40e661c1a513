"""Compares the tool calls of a trace with those that were expected."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic_core import to_jsonable_python

from pytest_vf.records.messages import ToolCall
from pytest_vf.text import clip

Order = Literal["exact", "in_order", "any"]
Wanted = str | tuple[str, Mapping[str, Any]] | Mapping[str, Any]


class Expected(NamedTuple):
    """A tool call that a check expects."""

    name: str
    arguments: Any = None
    """None if any will do."""

    @classmethod
    def of(cls, given: Wanted) -> "Expected":
        """Read a name, a name with arguments, or a call as OpenAI spells it, with JSON text for arguments."""
        match given.get("function", given) if isinstance(given, Mapping) else given:
            case str(name):
                return cls(name)
            case [str(name), Mapping() as arguments]:
                return cls(name, to_jsonable_python(dict(arguments)))
            case {"name": str(name), **rest} if rest.keys() <= {"arguments", "id", "type"}:
                written = rest.get("arguments")
                if isinstance(written, str):
                    return cls(name, json.loads(written))
                return cls(name, to_jsonable_python(written))
        raise ValueError(
            f'An expected call is "name", ("name", {{...}}) or {{"name": ..., "arguments": ...}}: {given!r}'
        )

    def __str__(self) -> str:
        return self.name if self.arguments is None else f"{self.name}({_shown(self.arguments)})"

    def problem_with(self, call: ToolCall) -> str | None:
        if call.name != self.name:
            return f"it is {call.name}"
        if self.arguments is None:
            return None
        try:
            return _difference(self.arguments, json.loads(call.arguments.strip() or "{}"), "")
        except (ValueError, RecursionError):
            return f"its arguments are not JSON: {clip(call.arguments, 100)}"


def problem_with(calls: Sequence[ToolCall], expected: Sequence[Expected], order: Order) -> str | None:
    """Return the first way in which the calls are not the expected ones, or None."""
    if order == "exact":
        return _problem_with_exact(calls, expected)
    if order == "any":
        # Those with arguments choose first, since a bare name takes any call of that name.
        expected = sorted(expected, key=lambda one: one.arguments is None)
    left = list(calls)
    for want in expected:
        at = next((at for at, call in enumerate(left) if not want.problem_with(call)), None)
        if at is None:
            came_too_early = order == "in_order" and not all(map(want.problem_with, calls))
            return _missing(want, left, came_too_early)
        if order == "in_order":
            del left[: at + 1]
        else:
            del left[at]
    return None


def _problem_with_exact(calls: Sequence[ToolCall], expected: Sequence[Expected]) -> str | None:
    for number, (want, call) in enumerate(zip(expected, calls, strict=False), 1):
        if problem := want.problem_with(call):
            return f"Call {number} should be {want}, but {problem}."
    if len(calls) > len(expected):
        return f"Call {len(expected) + 1}, to {calls[len(expected)].name}, was not expected."
    if len(calls) < len(expected):
        return f"The call {expected[len(calls)]} is missing."
    return None


def _missing(want: Expected, left: Sequence[ToolCall], came_too_early: bool) -> str:
    for call in left:
        if call.name == want.name:
            return f"{want.name} was called, but {want.problem_with(call)}."
    if came_too_early:
        return f"The call {want} is missing after the calls expected before it."
    return f"The call {want} is missing."


def _difference(expected: Any, given: Any, path: str) -> str | None:
    """Describe the first difference between two JSON values. 1 equals 1.0, and true equals neither."""
    if isinstance(expected, dict) and isinstance(given, dict):
        for key in (*expected, *given):
            inner = f"{path}.{key}".lstrip(".")
            if key not in given:
                return f"the argument {inner} is missing"
            if key not in expected:
                return f"the argument {inner} is not expected"
            if problem := _difference(expected[key], given[key], inner):
                return problem
        return None
    if isinstance(expected, list) and isinstance(given, list) and len(expected) == len(given):
        for at, item in enumerate(expected):
            if problem := _difference(item, given[at], f"{path}[{at}]"):
                return problem
        return None
    if expected == given and isinstance(expected, bool) == isinstance(given, bool):
        return None
    subject = f"the argument {path}" if path else "its argument"
    return f"{subject} is {_shown(given)}, not {_shown(expected)}"


def _shown(value: Any) -> str:
    return clip(json.dumps(value, ensure_ascii=False), 100)
