"""JSON Lines, with errors that name the file and the line."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pytest_vf.config.files import open_text
from pytest_vf.errors import DataError
from pytest_vf.records.messages import Json


def read_jsonl(path: Path, parse_float: Callable[[str], Any] = float) -> Iterator[tuple[str, Json]]:
    """Each object, with its place for use in messages."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                row = parse_json(line.rstrip("\n"), path, number, parse_float)
                if not isinstance(row, dict):
                    raise DataError(f"{path}, line {number}: expected one JSON object on each line")
                yield f"{path}, line {number}", row


def parse_json(text: str, path: Path, first_line: int = 1, parse_float: Callable[[str], Any] = float) -> Any:
    try:
        return json.loads(text, parse_float=parse_float, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise DataError(f"{path}, {place}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}, from line {first_line}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    table = dict(pairs)
    if len(table) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {max(table, key=keys.count)!r} appears twice in one object")
    return table
