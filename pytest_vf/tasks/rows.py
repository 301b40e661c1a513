"""Makes tasks of the rows of a data file, giving each value the type that its field wants."""

import ast
import io
import json
import math
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError

from pytest_vf.agents.prompts import to_messages
from pytest_vf.config.tables import explain
from pytest_vf.errors import DataError, suggest
from pytest_vf.records.jsonl import shallow
from pytest_vf.records.messages import Json
from pytest_vf.tasks.identity import to_json_value
from pytest_vf.tasks.readers import Cell, WrittenFloat, fold, read_rows

M = TypeVar("M", bound=BaseModel)
_BOOLS = {"true": True, "false": False}
_EXPONENT = re.compile(r"-?\d+(\.\d+)?[eE][+-]?\d\d?")


def read_models(cls: type[M], source: str | Path, field_to_column: Mapping[str, str]) -> Iterator[M]:
    for name in field_to_column.keys() - cls.model_fields.keys():
        raise DataError(
            f'from_file takes field="column", and {cls.__name__} has no field {name!r}. '
            + suggest(name, cls.model_fields)
        )
    columns = {name: field_to_column.get(name, name) for name in cls.model_fields}
    required = [name for name, field in cls.model_fields.items() if field.is_required()]
    needed = [columns[name] for name in dict.fromkeys([*field_to_column, *required])]
    numeric = [columns[name] for name, field in cls.model_fields.items() if _is_numeric(field.annotation)]
    for index, (place, row) in enumerate(read_rows(source, needed or ["prompt"], numeric)):
        values = {}
        for name, column in columns.items():
            key = _key_for(column, row, place)
            if key is None:
                if name in required or (name in field_to_column and index == 0):
                    raise DataError(f"{place}: no column {column!r}. {suggest(column, row)}")
                continue
            annotation = cls.model_fields[name].annotation
            value = _value_of_field(name, row[key], annotation)
            if name == "prompt" and value == "":
                raise DataError(f"{place}: {key!r} is empty")
            if value is not None or (name in required and NoneType in _options(annotation)):
                values[name] = value
            elif name in required or name in ("id", "prompt"):
                raise DataError(f"{place}: {key!r} is empty")
        yield _build(cls, values, place)


def _value_of_field(name: str, given: Any, annotation: Any) -> Any:
    value = _typed(given, annotation)
    if name == "prompt" and isinstance(given, Cell) and not _is_conversation(value):
        return str(given) or None
    if isinstance(value, float) and math.isnan(value):  # as pandas writes null
        return None
    return value


def _build(cls: type[M], values: Json, place: str) -> M:
    try:
        return cls(**values)
    except ValidationError as error:
        raise DataError(f"{place}: {'; '.join(explain(error, cls)[:3])}") from None


def _key_for(column: str, keys: Iterable[str], place: str) -> str | None:
    if column in keys:
        return column
    found = [key for key in keys if fold(key) == fold(column)]
    if len(found) > 1:
        raise DataError(f"{place}: both {found[0]!r} and {found[1]!r} could be the column {column!r}")
    return found[0] if found else None


def _typed(value: Any, annotation: Any) -> Any:
    """Convert a value to the type that its field wants, where the file's format could not say."""
    options = _options(annotation) - {NoneType}
    if isinstance(value, WrittenFloat):
        return value.written if options == {str} else float(value)
    if isinstance(value, Cell):
        return _of_cell(value, options) if value else None
    if isinstance(value, float) and math.isnan(value) and str in options:
        return None
    inner = Any
    if len(options) == 1:
        [kind] = options
        inner = (get_args(kind) or [Any])[-1]
    if isinstance(value, dict):
        return {key: _typed(item, inner) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, inner) for item in value]
    return value


def _of_cell(cell: Cell, options: set[Any]) -> Any:
    """Convert a table's cell to what the same row would hold in JSON.

    Where the field allows text, the cell stays text unless it fits another of the field's types exactly.
    """
    others = options - {str}
    if options == {int} and _EXPONENT.fullmatch(cell):  # as spreadsheets write large numbers
        return Decimal(cell)
    value = _read_literal(cell) if others else None
    if isinstance(value, str | None):
        return str(cell)
    if str in options:
        fitting = next((kind for kind in others if _fits(value, kind)), None)
        return _typed(value, fitting) if fitting else str(cell)
    # pydantic converts such text itself.
    is_typed_later = not isinstance(value, list | dict) and not others & {Any, object, float}
    if is_typed_later and not any(get_origin(kind) is Literal and _fits(value, kind) for kind in others):
        return str(cell)
    return _typed(value, next(iter(others)) if len(others) == 1 else Any)


def _read_literal(text: str) -> Any:
    """Read a cell as JSON, or as pandas writes a Python object. Plain text gives None."""
    with suppress(ValueError, RecursionError):
        return shallow(json.loads(text, parse_float=WrittenFloat))
    if not text.startswith(("[", "{", "(")):
        return _BOOLS.get(text.lower())
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError, tokenize.TokenError):
        with warnings.catch_warnings(action="ignore"):  # about a backslash in LaTeX
            value = ast.literal_eval(_with_commas(text))
        if isinstance(value, list | tuple | set | dict):
            return shallow(to_json_value(value))
    return None


def _with_commas(text: str) -> str:
    """Put commas between the items of a list. numpy writes ['a' 'b'], which Python reads as one text."""
    words: list[str] = []
    previous = None
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if not token.string.strip():
            continue
        if text[0] == "[" and token.type == previous and token.type in (tokenize.STRING, tokenize.NUMBER):
            words.append(",")
        words.append(token.string)
        previous = token.type
    return " ".join(words)


def _fits(value: Any, kind: Any) -> bool:
    with suppress(ValidationError, PydanticUserError):
        _adapter(kind).validate_json(json.dumps(value), strict=True)
        return True
    return False


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _is_conversation(value: Any) -> bool:
    """Whether it is a list of messages. A prompt may well be the text of some other JSON."""
    with suppress(ValueError):
        return isinstance(value, list) and bool(to_messages(value))
    return False


def _is_numeric(annotation: Any) -> bool:
    kinds = {get_args(kind)[0] if get_origin(kind) is Annotated else kind for kind in _options(annotation)}
    return kinds <= {int, float, Decimal, NoneType}


def _options(annotation: Any) -> set[Any]:
    return set(get_args(annotation)) if get_origin(annotation) in (Union, UnionType) else {annotation}
