"""Why a request is not in the cache: a short diff against the stored one that is most like it."""

import json
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from typing import Any

from pytest_vf.interception.cache.delta import equal_start
from pytest_vf.interception.cache.entry_files import EMBEDDINGS, Entry
from pytest_vf.text import count

_MOST_LINES = 16
_CONTEXT = 60
"""How many characters are shown before the change in a long line."""
_WIDTH = 200


def from_the_nearest(wanted: Entry, stored: Sequence[Entry]) -> str:
    """Say how a request differs from the stored one that is most like it."""
    if not stored:
        return "It holds no reply for this task."
    lines = list(_lines_of(wanted, wanted))

    def distance(entry: Entry) -> tuple[bool, bool, int, bool, int]:
        return (
            entry.role != wanted.role,
            (entry.api == EMBEDDINGS) != (wanted.api == EMBEDDINGS),
            len(set(_lines_of(entry, wanted)).symmetric_difference(lines)),
            entry.rollout != wanted.rollout,
            -entry.number,
        )

    nearest = min(stored, key=distance)
    diff = list(unified_diff(list(_lines_of(nearest, wanted)), lines, n=0, lineterm=""))
    changes = [line for line in diff[2:] if not line.startswith("@@")]  # the first two lines name files
    if not changes and nearest.rollout != wanted.rollout:
        return f"It holds this request for rollout {nearest.rollout}, and not for rollout {wanted.rollout}."
    if not changes:
        return f"It holds {count(nearest.number + 1, 'answer')} to it, and this episode has asked once more."
    shown = list(_around_the_change(changes[:_MOST_LINES]))
    if len(changes) > _MOST_LINES:
        shown.append(f"and {count(len(changes) - _MOST_LINES, 'more line')}")
    return "\n  ".join(["The difference from the nearest stored request:", *shown])


def _lines_of(entry: Entry, wanted: Entry) -> Iterator[str]:
    yield f"model: {entry.model}"
    routed = wanted if entry.url is None else entry  # what an entry did not store is no difference
    yield f"url: {routed.url}"
    for name, value in routed.headers.items():
        yield f"{name}: {value}"
    yield from _flattened({key: value for key, value in entry.request.items() if key != "model"}, "")


def _flattened(value: Any, path: str) -> Iterator[str]:
    """Give `path: value` lines. A path has no list positions, so an added message changes no other line."""
    if isinstance(value, dict) and value:
        if path.rpartition(".")[2] == "properties":
            yield f"{path}: in the order {', '.join(value)}"
        for key, inner in sorted(value.items()):
            yield from _flattened(inner, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list) and value:
        for inner in value:
            yield from _flattened(inner, path)
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        for line in text.split("\n"):
            yield f"{path}: {line}"


def _around_the_change(changes: list[str]) -> Iterator[str]:
    """Cut each line of a diff down to where it changed, since a prompt is often one long line."""
    for line in changes:
        sign = line[0]
        text = line[1:]
        other_side = [other[1:] for other in changes if other[0] != sign]
        same = max((equal_start(text, other) for other in other_side), default=0)
        name = text.partition(": ")[0]
        if same > len(name) + 2 * _CONTEXT:
            text = f"{name}: ...{text[same - _CONTEXT :]}"
        if len(text) > _WIDTH:
            text = f"{text[:_WIDTH]}..."
        yield f"{sign} {text}"
