"""Checks that say why they failed. Each gives a `vf.Score`, which a reward may return and a test may assert.

A check ignores what the model only thought. It raises if its own arguments are wrong.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from pytest_vf.errors import Fault
from pytest_vf.grading import math_processes
from pytest_vf.grading.json_text import json_in
from pytest_vf.grading.plain_data import RECORDS
from pytest_vf.grading.reply_text import without_thoughts
from pytest_vf.grading.score import LONGEST_LABEL, Score
from pytest_vf.grading.tool_calls import Arguments, Expected, Order, Wanted, problem_with
from pytest_vf.records.trace import Trace, unread_replies_in
from pytest_vf.text import clip

__all__ = ["contains", "json", "label", "matches", "math", "retrieved", "tools"]

_SHOWN = 120


def contains(reply: str, expected: str | Iterable[str], *, ignore_case: bool = False) -> Score:
    """Whether the reply holds this text, or each of these texts."""
    wanted = [expected] if isinstance(expected, str) else list(expected)
    if (
        isinstance(expected, Mapping)
        or not wanted
        or not all(isinstance(text, str) and text for text in wanted)
    ):
        raise ValueError(f"contains needs one or more texts to look for; got {expected!r}")
    said = without_thoughts(reply)
    missing = [text for text in wanted if _plain(text, ignore_case) not in _plain(said, ignore_case)]
    if not missing:
        return Score(1)
    reason = f"The reply lacks {', '.join(map(repr, missing))}."
    if all(_plain(text, ignore_case=True) in _plain(said, ignore_case=True) for text in missing):
        reason += " It is there in other capitals."
    return Score(0, reason)


def matches(reply: str, pattern: str | re.Pattern[str]) -> Score:
    """Whether a regular expression is found in the reply. With `^` and `$` it must match all of it."""
    compiled = re.compile(pattern)
    said = without_thoughts(reply).strip()
    if compiled.search(said):
        return Score(1)
    return Score(0, f"Nothing matches {compiled.pattern} in {clip(said, _SHOWN)!r}.")


def json(reply: Any, schema: Any = None) -> Score:
    """Whether the reply's last JSON value fits `schema`, which is a pydantic type or a JSON Schema.

    The JSON may be in a code fence or in prose. Without a schema, it only has to be valid.
    """
    problems = _by_json_schema(schema) if isinstance(schema, Mapping | bool) else _by_type(schema)
    has_schema = schema not in (None, Any, True, {})
    _refuse_a_record(reply, "json")
    if reply is None and not has_schema:
        return Score(0, "The reply is None.")
    try:
        written = reply.decode() if isinstance(reply, bytes) else reply
        text, value = json_in(
            written if isinstance(written, str) else to_json(written).decode(), has_schema=has_schema
        )
    except ValueError as error:
        return Score(0, str(error))
    found = [f"{_path(path)}: {clip(message, _SHOWN)}" for path, message in problems(text, value)]
    if len(found) > 3:
        found[3:] = [f"and {len(found) - 3} more"]
    return Score(not found, "; ".join(found) or None)


def tools(
    trace: Trace,
    expected: str | Sequence[Wanted] | None = None,
    *,
    order: Order = "exact",
    arguments: Arguments = "exact",
    forbidden: str | Iterable[str] = (),
) -> Score:
    """Whether the model called the `expected` tools, and none of the `forbidden` ones.

    An expected call is a name, or a name and its arguments: `["search", ("refund", {"order": 7})]`.
    With `order="exact"` there is no other call. `"in_order"` and `"any"` allow other calls.
    With `arguments="subset"` a call may have further arguments. Values compare by `==`, so `mock.ANY` works.
    It raises a `vf.Fault` if the trace lacks a reply because that could not be read.
    """
    if not isinstance(trace, Trace):
        raise TypeError(f"tools takes a trace; got a {type(trace).__name__}")
    banned = {forbidden} if isinstance(forbidden, str) else set(forbidden)
    if not all(isinstance(name, str) for name in banned):  # no call would ever match
        raise ValueError(f"tools needs the names of the forbidden tools; got {forbidden!r}")
    if order not in get_args(Order) or (expected is None and not banned):
        raise ValueError(
            'tools needs `expected` or `forbidden`, and an order of "exact", "in_order" or "any"'
        )
    listed = [expected] if isinstance(expected, str | Mapping) else expected or ()
    wanted = [Expected.of(one, arguments) for one in listed]
    if unread_replies_in(trace):
        places = clip(", ".join(dict.fromkeys(trace.unrecorded_calls)), 3 * _SHOWN)
        cause = f"check.tools cannot tell which tools were called, since pytest-vf cannot read {places}."
        raise Fault("provider", cause)
    calls = trace.tool_calls
    problem = next((f"{call.name} must not be called." for call in calls if call.name in banned), None)
    if expected is not None:
        problem = problem or problem_with(calls, wanted, order)
    if problem:
        names = ", ".join(call.name for call in calls)
        return Score(0, f"{problem} The calls were: {clip(names, _SHOWN) or 'none'}.")
    return Score(1)


def math(reply: str, answer: str | float) -> Score:
    """Whether the reply's final formula equals `answer`, which is LaTeX. It needs the extra `math`."""
    if answer is None or answer != answer or not str(answer).strip():
        raise ValueError(f"math needs a gold answer; got {answer!r}")
    try:
        is_equal, found = math_processes.compare(without_thoughts(reply), str(answer).strip())
    except TimeoutError:
        return Score(0, f"Its answer could not be compared with {answer} in {math_processes.SECONDS} s.")
    if is_equal:
        return Score(1)
    if not found:
        return Score(0, "It gives no formula.")
    return Score(0, f"Its answer is {clip(found, _SHOWN)}, not {answer}.")


def label(predicted: object, expected: object, *, ignore_case: bool = False) -> Score:
    """Whether a classifier gave the expected label. The run then shows precision, recall and F1."""
    if expected is None or expected != expected:
        raise ValueError(f"label needs an expected label; got {expected!r}")
    _refuse_a_record(predicted, "label")
    gold = _as_label(expected, ignore_case)
    given = _as_label(predicted, ignore_case)
    score = Score(1) if gold == given else Score(0, f"It is {clip(given, _SHOWN)!r}, not {gold!r}.")
    score.labels = clip(gold, LONGEST_LABEL), clip(given, LONGEST_LABEL)
    return score


def retrieved(found: Iterable[Any], relevant: str | Iterable[Any], k: int | None = None) -> Score:
    """The share of `relevant` that is among the first `k` of `found`, which is recall at k.

    Items, such as the ids of documents, compare by `==`. The reason names those that are missing.
    """
    if isinstance(found, str | bytes | Mapping) or isinstance(relevant, bytes | Mapping):
        raise TypeError("retrieved takes lists, such as of ids: what was found, and what is relevant")
    if k is not None and (isinstance(k, bool) or k < 1 or isinstance(found, set | frozenset)):
        raise ValueError(
            f"retrieved needs a k of 1 or more, and with it a list in order of rank; got k={k!r}"
        )
    wanted: list[Any] = []
    for item in [relevant] if isinstance(relevant, str) else relevant:
        if item not in wanted:
            wanted.append(item)
    if not wanted:
        raise ValueError("retrieved needs one or more relevant items")
    first = list(found)[:k]
    missing = sorted(repr(item) for item in wanted if item not in first)
    if not missing:
        return Score(1)
    share = (len(wanted) - len(missing)) / len(wanted)
    return Score(share, f"It lacks {clip(', '.join(missing), _SHOWN)} among {clip(repr(first), _SHOWN)}.")


def _refuse_a_record(reply: object, check: str) -> None:
    """Raise if this is a trace or a conversation, which as JSON or as a text is not what the model said."""
    for item in reply if isinstance(reply, list | tuple) else [reply]:
        if isinstance(item, RECORDS):
            raise TypeError(f"{check} takes a reply, such as trace.last_reply; got a {type(item).__name__}")


def _as_label(value: object, ignore_case: bool) -> str:
    text = str(value.value if isinstance(value, Enum) else value)
    return _plain(without_thoughts(text).strip(), ignore_case)


def _plain(text: str, ignore_case: bool) -> str:
    return unicodedata.normalize("NFC", text.casefold() if ignore_case else text)


def _by_type(kind: Any) -> Any:
    """Return a function that lists the path and the message of each way in which JSON misses this type."""
    if isinstance(kind, str):
        raise TypeError("json takes a pydantic type, or a JSON Schema as a dict")
    adapter = TypeAdapter[Any](Any if kind is None else kind)

    def problems(text: str, value: Any) -> list[tuple[Sequence[str | int], str]]:
        try:
            adapter.validate_json(text)
        except ValidationError as error:
            return [(one["loc"], one["msg"]) for one in error.errors()]
        return []

    return problems


def _by_json_schema(schema: Any) -> Any:
    """Return a function that lists the path and the message of each way in which JSON misses this schema."""
    from jsonschema.exceptions import best_match
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry

    kind = validator_for(schema, Draft202012Validator)
    kind.check_schema(schema)
    validator = kind(schema, registry=Registry())  # which fetches no reference from the network

    def problems(text: str, value: Any) -> list[tuple[Sequence[str | int], str]]:
        errors = (best_match([error]) for error in validator.iter_errors(value))
        return [(error.absolute_path, error.message) for error in errors]

    return problems


def _path(parts: Sequence[str | int]) -> str:
    return "$" + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
