"""Writes a JSON value as its difference from another one, the base. An agent resends its whole history.

What the base has at the same place is replaced by a mark, if it is long:

    {"$same": true}                  the whole value
    {"$same": 12}                    in a list, the next 12 items
    {"$same": 900, "then": "more"}   the first 900 characters of a text, and what follows them
    {"$same": 0, "then": {...}}      an object of the user's own that has the key "$same"

So the seventh request of a chat may have `"messages": [{"$same": 11}, REPLY, QUESTION]`.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

SAME = "$same"
_THEN = "then"
_WORTH_A_MARK = 200
"""The fewest characters that a mark replaces. Less than that is easier to read in place."""


def packed(value: Any, base: Any) -> Any:
    """Give a value with marks for what it shares with `base`."""
    if isinstance(value, dict) and SAME in value:
        return {SAME: 0, _THEN: value}
    if type(value) not in (dict, list, str) or type(value) is not type(base):
        return value
    if _is_same(value, base) and _is_long(value):
        return {SAME: True}
    if isinstance(value, dict):
        return {name: packed(inner, base.get(name)) for name, inner in value.items()}
    if isinstance(value, list):
        return list(_packed_items(value, base))
    shared = equal_start(value, base)
    if shared < _WORTH_A_MARK:
        return value
    return {SAME: shared, _THEN: value[shared:]}


def unpacked(value: Any, base: Any) -> Any:
    """Undo `packed`. The result shares objects with `base`. A mark that does not fit raises a TypeError."""
    if isinstance(value, dict) and SAME in value:
        if _THEN not in value:
            return base
        if value[SAME] == 0:
            return value[_THEN]
        return base[: value[SAME]] + value[_THEN]
    if isinstance(value, dict) and isinstance(base, dict):
        return {name: unpacked(inner, base.get(name)) for name, inner in value.items()}
    if isinstance(value, list) and isinstance(base, list):
        return _unpacked_items(value, base)
    return value


def equal_start(one: str, other: str) -> int:
    """Count the characters at the start of two texts that are the same."""
    for at, (mine, theirs) in enumerate(zip(one, other, strict=False)):
        if mine != theirs:
            return at
    return min(len(one), len(other))


def _packed_items(items: list[Any], base: list[Any]) -> Iterator[Any]:
    for is_same, group in groupby(zip(items, base, strict=False), lambda pair: _is_same(*pair)):
        pairs = list(group)
        if is_same and _is_long([item for item, _ in pairs]):
            yield {SAME: len(pairs)}
        else:
            yield from (packed(item, old) for item, old in pairs)
    yield from (packed(item, None) for item in items[len(base) :])


def _unpacked_items(items: list[Any], base: list[Any]) -> list[Any]:
    whole: list[Any] = []
    for item in items:
        at = len(whole)
        if isinstance(item, dict) and item.keys() == {SAME}:
            whole += base[at : at + item[SAME]]
        elif at < len(base):
            whole.append(unpacked(item, base[at]))
        else:
            whole.append(unpacked(item, None))
    return whole


def _is_same(one: Any, other: Any) -> bool:
    """Whether two values are written alike. `==` ignores the order of keys, and takes 1 for true."""
    return one is other or (one == other and repr(one) == repr(other))


def _is_long(value: Any) -> bool:
    if isinstance(value, list):
        value = value[:_WORTH_A_MARK]  # which is enough to tell
    return len(repr(value)) >= _WORTH_A_MARK
