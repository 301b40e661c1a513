"""Why a request is not in the cache: a short diff against the stored one that is most like it."""

import json
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from typing import Any

from pytest_vf.interception.cache.files import Entry
from pytest_vf.text import count

_MOST_LINES, _CONTEXT, _WIDTH = 16, 60, 200


def from_the_nearest(wanted: Entry, stored: Sequence[Entry]) -> str:
    if not stored:
        return "It holds no reply for this task."
    lines = list(_lines_of(wanted))

    def distance(entry: Entry) -> tuple[bool, bool, int, bool, int]:
        apart = len(set(_lines_of(entry)).symmetric_difference(lines))
        is_other = entry.api == "embeddings" or wanted.api == "embeddings"
        return (
            entry.role != wanted.role,
            is_other and entry.api != wanted.api,
            apart,
            entry.rollout != wanted.rollout,
            -entry.number,
        )

    nearest = min(stored, key=distance)
    changes = [
        line for line in unified_diff([*_lines_of(nearest)], lines, n=0, lineterm="") if line[:2] != "@@"
    ][2:]
    if not changes:
        if nearest.rollout != wanted.rollout:
            return (
                f"It holds this request for rollout {nearest.rollout}, and not for rollout {wanted.rollout}."
            )
        return f"It holds {count(nearest.number + 1, 'answer')} to it, and this episode has asked once more."
    shown = [f"  {line}" for line in _around_the_change(changes[:_MOST_LINES])]
    more = [f"  and {count(len(changes) - _MOST_LINES, 'more line')}"] if len(changes) > _MOST_LINES else []
    return "\n".join(["The difference from the nearest stored request:", *shown, *more])


def _lines_of(entry: Entry) -> Iterator[str]:
    yield f"model: {entry.model}"
    yield from _flattened({key: value for key, value in entry.request.items() if key != "model"}, "")


def _flattened(value: Any, path: str) -> Iterator[str]:
    """Without the positions in lists, so that one added message changes only its own lines."""
    if isinstance(value, dict) and value:
        for key, inner in sorted(value.items()):
            yield from _flattened(inner, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list) and value:
        for inner in value:
            yield from _flattened(inner, path)
    else:
        yield from (
            f"{path}: {line}" for line in (value if isinstance(value, str) else json.dumps(value)).split("\n")
        )


def _around_the_change(changes: list[str]) -> Iterator[str]:
    """A prompt is often one long line, whose start says nothing."""
    for line in changes:
        others = [other[1:] for other in changes if other[0] != line[0]]
        same = max((_equal_start(line[1:], other) for other in others), default=0)
        name = line[1:].partition(": ")[0]
        start = same - _CONTEXT if same > len(name) + 2 * _CONTEXT else 0
        text = f"{name}: ...{line[1 + start :]}" if start else line[1:]
        yield f"{line[0]} {text[:_WIDTH]}{'...' * (len(text) > _WIDTH)}"


def _equal_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
