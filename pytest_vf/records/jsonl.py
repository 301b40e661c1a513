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
    """Python would parse ten times as deep, but such a value could not be stored or copied."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = [item for item in level if isinstance(item, dict | list)]
        if not holders:
            return False
        level = [inner for item in holders for inner in (item.values() if isinstance(item, dict) else item)]
    return True


def shallow(value: Any) -> Any:
    if is_too_deep(value):
        raise ValueError(TOO_DEEP)
    return value


def parse_shallow(text: str | bytes) -> Any:
    """Like `json.loads`, but it raises a ValueError for what is nested too deeply."""
    value = json.loads(text)
    brackets = text.count("[") + text.count("{") if isinstance(text, str) else len(text)
    return shallow(value) if brackets > MAX_DEPTH else value


def read_jsonl(path: Path, parse_float: Callable[[str], Any] = float) -> Iterator[tuple[str, Json]]:
    """Each object, with its place for use in messages."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                row = parse_json(line.rstrip("\n"), path, number, parse_float)
                if not isinstance(row, dict):
                    raise DataError(f"{path}, line {number}: expected one JSON object on each line")
                if line.count("[") + line.count("{") > MAX_DEPTH and is_too_deep(row):
                    raise DataError(f"{path}, line {number}: {TOO_DEEP}")
                yield f"{path}, line {number}", row


def parse_json(text: str, path: Path, first_line: int = 1, parse_float: Callable[[str], Any] = float) -> Any:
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
    return "a comma has nothing after it" if before.endswith(",") and after[:1] in "]}" else error.msg


def without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    table = dict(pairs)
    if len(table) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(table, key=keys.count)!r} appears twice in one object")
    return table
