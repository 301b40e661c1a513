"""Compares the tool calls of a trace with those that were expected."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

from pydantic_core import PydanticSerializationError, to_jsonable_python

from pytest_vf.records.messages import ToolCall
from pytest_vf.text import clip

Order = Literal["exact", "in_order", "any"]
Arguments = Literal["exact", "subset"]
Wanted = str | tuple[str, Mapping[str, Any]] | Mapping[str, Any]


class Expected(NamedTuple):
    """A tool call that a check expects."""

    name: str
    arguments: Any = None
    """None if any will do."""
    allows_more: bool = False
    """Whether the call may have further arguments."""

    @classmethod
    def of(cls, given: Wanted, arguments: Arguments = "exact") -> "Expected":
        """Read a name, a name with arguments, or a call as OpenAI spells it, with JSON text for arguments."""
        if arguments not in get_args(Arguments):
            raise ValueError(f'`arguments` is "exact" or "subset", not {arguments!r}')
        allows_more = arguments == "subset"
        match given.get("function", given) if isinstance(given, Mapping) else given:
            case str(name):
                return cls(name)
            case [str(name), Mapping() as values]:
                return cls(name, _as_json(values), allows_more)
            case {"name": str(name), **rest} if rest.keys() <= {"arguments", "id", "type"}:
                written = rest.get("arguments")
                if isinstance(written, str):
                    return cls(name, json.loads(written), allows_more)
                return cls(name, _as_json(written), allows_more)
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
            given = json.loads(call.arguments.strip() or "{}")
        except (ValueError, RecursionError):
            return f"its arguments are not JSON: {clip(call.arguments, 100)}"
        if self.allows_more and isinstance(given, dict) and isinstance(self.arguments, dict):
            given = {name: value for name, value in given.items() if name in self.arguments}
        return _difference(self.arguments, given, "")


def problem_with(calls: Sequence[ToolCall], expected: Sequence[Expected], order: Order) -> str | None:
    """Return the first way in which the calls are not the expected ones, or None."""
    if order == "exact":
        return _problem_with_exact(calls, expected)
    if order == "any":
        return _problem_in_any_order(calls, expected)
    left = list(calls)
    for want in expected:
        at = next((at for at, call in enumerate(left) if not want.problem_with(call)), None)
        if at is None:
            return _missing(want, left, came_too_early=not all(map(want.problem_with, calls)))
        del left[: at + 1]
    return None


def _problem_in_any_order(calls: Sequence[ToolCall], expected: Sequence[Expected]) -> str | None:
    """Pair each expected call with a call of its own. One that fits several makes way where it must."""
    taken: dict[int, Expected] = {}

    def pair(want: Expected, tried: set[int]) -> bool:
        fitting = [at for at, call in enumerate(calls) if not want.problem_with(call)]
        for at in sorted(fitting, key=taken.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in taken or pair(taken[at], tried):
                    taken[at] = want
                    return True
        return False

    for want in expected:
        if not pair(want, set()):
            left = [call for at, call in enumerate(calls) if at not in taken]
            return _missing(want, left, came_too_early=False)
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
    is_a_number = isinstance(expected, int | float)
    if expected == given and not (is_a_number and isinstance(expected, bool) != isinstance(given, bool)):
        return None
    subject = f"the argument {path}" if path else "its argument"
    return f"{subject} is {_shown(given)}, not {_shown(expected)}"


def _as_json(value: Any) -> Any:
    """Return a value as JSON has it, except for what is only there to be compared, as `mock.ANY` is."""
    if isinstance(value, Mapping):
        keys = to_jsonable_python(dict.fromkeys(value))
        return dict(zip(keys, map(_as_json, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        return value


def _shown(value: Any) -> str:
    return clip(json.dumps(value, ensure_ascii=False, default=repr), 100)
