"""The cache on disk: a folder for each taskset, and in it a JSON file for each task."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from pytest_vf.config.base import explain
from pytest_vf.config.files import open_text, write_whole
from pytest_vf.config.locks import locked
from pytest_vf.errors import DataError
from pytest_vf.records.folder import check_format
from pytest_vf.records.jsonl import parse_json
from pytest_vf.records.messages import Json

_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_SAME, _WORTH_SHARING = "$same", 400
_NAME_LENGTH = 60
_FORMAT = 1


class Entry(BaseModel):
    cell: str
    rollout: int
    role: str
    model: str
    api: str
    number: int
    """How many equal requests the episode had made before."""
    request: Json
    reply: Json
    reply_api: str | None = Field(default=None, exclude_if=lambda value: not value)
    """If the server had the request sent in another dialect."""
    seconds: float
    waited: float
    """The part of `seconds` in which no earlier call of the episode was still running."""
    cost: float | None

    @cached_property
    def id(self) -> str:
        return digest([self.cell, self.rollout, self.role, self.model, self.api, self.number, self.request])


class TaskFile(BaseModel):
    taskset: str
    task: str
    calls: list[Entry] = []


def digest(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def path_of(folder: Path, taskset: str, task: str) -> Path:
    return folder / _file_name(taskset) / f"{_file_name(task)}.json"


def files_in(folder: Path) -> Iterator[Path]:
    """Only those named as ours are, since a cache may share its folder."""
    ours = re.compile(r".*-[0-9a-f]{8}")
    paths = sorted(folder.glob("*/*.json"))
    return (path for path in paths if ours.fullmatch(path.stem) and ours.fullmatch(path.parent.name))


def read(path: Path) -> TaskFile | None:
    if not path.exists():
        return None
    with open_text(path) as file:
        text = file.read()
    advice = "Restore it from git, or delete it to ask for its replies again."
    if _CONFLICT.search(text):
        raise DataError(f"The cache file {path} has merge conflict marks. Keep one side. Or: {advice}")
    try:
        record = parse_json(text, path)
    except DataError as error:
        raise DataError(f"A cache file is cut short or damaged: {error}. {advice}") from None
    check_format(record, str(path), _FORMAT)
    try:
        found = TaskFile.model_validate(record)
        parts = dict[str, Any]()
        for entry in found.calls:
            entry.request = _with_parts(entry.request, lambda part: _expanded(part, parts))
    except KeyError:
        cause = "a long text that later requests refer to was edited or removed"
        raise DataError(f"The cache file {path} is damaged: {cause}. {advice}") from None
    except ValidationError as error:
        cause = explain(error, TaskFile)[0]
        raise DataError(f"The cache file {path} is damaged: {cause}. {advice}") from None
    return found


def update(path: Path, empty: TaskFile, change: Callable[[list[Entry]], Iterable[Entry]]) -> None:
    """Other processes may be changing the same file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.parent, wait=True):
        found = read(path) or empty
        calls = sorted(change(list(found.calls)), key=_place_in_file)
        if not calls:
            path.unlink(missing_ok=True)
        elif calls != found.calls:
            write_whole(path, [_as_text(found, calls).encode(errors="backslashreplace")])


def _place_in_file(entry: Entry) -> tuple[Any, ...]:
    """A conversation's requests grow, so this is mostly the order in which they were made."""
    return entry.cell, entry.rollout, entry.role, len(json.dumps(entry.request)), entry.number, entry.id


def _as_text(file: TaskFile, calls: list[Entry]) -> str:
    seen: set[str] = set()
    rows = [
        {**e.model_dump(), "request": _with_parts(e.request, lambda part: _shared(part, seen))} for e in calls
    ]
    return _readable({"format": _FORMAT, "taskset": file.taskset, "task": file.task, "calls": rows}) + "\n"


def _with_parts(request: Json, change: Callable[[Any], Any]) -> Json:
    return {k: list(map(change, v)) if isinstance(v, list) else change(v) for k, v in request.items()}


def _shared(part: Any, seen: set[str]) -> Any:
    """An agent sends its whole history each time. A long part is written once, and then only named."""
    if len(json.dumps(part)) < _WORTH_SHARING:
        return part
    if (name := digest(part)) in seen:
        return {_SAME: name}
    seen.add(name)
    return part


def _expanded(part: Any, parts: dict[str, Any]) -> Any:
    if isinstance(part, dict) and part.keys() == {_SAME}:
        return parts[part[_SAME]]
    if len(json.dumps(part)) >= _WORTH_SHARING:
        parts[digest(part)] = part
    return part


def _readable(value: Any, indent: str = "") -> str:
    """Indented, except that a vector stays on one line."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        rows = (f"{inner}{_readable(key)}: {_readable(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        return "[\n" + ",\n".join(inner + _readable(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False)


def _file_name(text: str) -> str:
    """The digest keeps apart names that differ only in case, or in characters that a path cannot have."""
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', text).strip('-')[:_NAME_LENGTH] or 'task'}-{digest(text)[:8]}"
