"""JSON Lines, with errors that name the file and the line."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_vf.config.files import open_text
from pytest_vf.errors import DataError
from pytest_vf.records.messages import Json

MAX_DEPTH = 100
TOO_DEEP = f"it is nested over the limit of {MAX_DEPTH} levels"


def is_too_deep(value: Any) -> bool:
    """Whether a value nests deeper than `MAX_DEPTH`.

    Python would parse ten times as deep, but such a value could not be stored or copied.
    """
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = [item for item in level if isinstance(item, dict | list)]
        if not holders:
            return False
        level = [inner for item in holders for inner in (item.values() if isinstance(item, dict) else item)]
    return True


def shallow(value: Any) -> Any:
    """Return the value, or raise a ValueError if it is nested too deeply."""
    if is_too_deep(value):
        raise ValueError(TOO_DEEP)
    return value


def parse_shallow(text: str | bytes) -> Any:
    """Parse JSON as `json.loads` does, but raise a ValueError for what is nested too deeply."""
    value = json.loads(text)
    return shallow(value) if _could_be_too_deep(text) else value


def _could_be_too_deep(text: str | bytes) -> bool:
    """A cheap test on the text, which spares most values the walk of `is_too_deep`."""
    if not isinstance(text, str):
        return len(text) > MAX_DEPTH
    return text.count("[") + text.count("{") > MAX_DEPTH


def read_jsonl(path: Path, parse_float: Callable[[str], Any] = float) -> Iterator[tuple[str, Json]]:
    """Yield each object of a file, after its place in words for use in messages."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                row = parse_json(line.rstrip("\n"), path, number, parse_float)
                if not isinstance(row, dict):
                    raise DataError(f"{path}, line {number}: expected one JSON object on each line")
                if _could_be_too_deep(line) and is_too_deep(row):
                    raise DataError(f"{path}, line {number}: {TOO_DEEP}")
                yield f"{path}, line {number}", row


def parse_json(text: str, path: Path, first_line: int = 1, parse_float: Callable[[str], Any] = float) -> Any:
    """Parse text that starts at this line of a file, or raise an error that says where it is wrong."""
    try:
        return json.loads(text, parse_float=parse_float, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise DataError(f"{path}, {place}: not valid JSON: {_cause(error)}") from None
    except RecursionError:
        raise DataError(f"{path}, from line {first_line}: {TOO_DEEP}") from None
    except ValueError as error:
        raise DataError(f"{path}, from line {first_line}: {error}") from None


def _cause(error: json.JSONDecodeError) -> str:
    before = error.doc[: error.pos].strip()
    after = error.doc[error.pos :].lstrip()
    if not before and not after:
        return "the file is empty"
    if before == "[" and not after:
        return "a list that spans lines belongs in a .json file"
    if after.startswith(("```", "#", "//")):
        return "it can hold no comment or Markdown fence"
    if before.endswith(",") and after[:1] in "]}":
        return "a comma has nothing after it"
    return error.msg


def without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """Make a JSON object from its pairs, and refuse a key that appears twice."""
    table = dict(pairs)
    if len(table) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(table, key=keys.count)!r} appears twice in one object")
    return table
