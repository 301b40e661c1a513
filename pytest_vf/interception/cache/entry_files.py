"""The cache on disk: a folder for each taskset, and in it a JSON file for each task."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from pytest_vf.config.files import locked, open_text, write_whole
from pytest_vf.config.tables import explain
from pytest_vf.errors import DataError
from pytest_vf.models.normalizing import digest
from pytest_vf.records.folder import check_format
from pytest_vf.records.jsonl import parse_json
from pytest_vf.records.messages import Json

UNREAD = "bytes"
"""The API of a call that we cannot read."""
EMBEDDINGS = "embeddings"
"""The `api` of an entry that holds embeddings. Any other names a dialect."""
_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_SAME = "$same"
_WORTH_SHARING = 400
_NAME_LENGTH = 60
_FORMAT = 1


class Entry(BaseModel):
    """One cached call: where it was made, what was asked, and what came back."""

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
    """The reply's dialect, if the server had the request sent again in another one."""
    seconds: float
    waited: float
    """The part of `seconds` in which no earlier call of the episode was still running."""
    cost: float | None

    @cached_property
    def id(self) -> str:
        return digest([self.cell, self.rollout, self.role, self.model, self.api, self.number, self.request])


class TaskFile(BaseModel):
    """The cached calls of one task, from all of its cells and rollouts."""

    taskset: str
    task: str
    calls: list[Entry] = []


def path_of(folder: Path, taskset: str, task: str) -> Path:
    return folder / _file_name(taskset) / f"{_file_name(task)}.json"


def files_in(folder: Path) -> Iterator[Path]:
    """Give the cache's files. The folder may hold others too, which lack the digest in their names."""
    ours = re.compile(r".*-[0-9a-f]{8}")
    paths = sorted(folder.glob("*/*.json"))
    return (path for path in paths if ours.fullmatch(path.stem) and ours.fullmatch(path.parent.name))


def read(path: Path) -> TaskFile | None:
    """Read a task's file, if there is one. A damaged file is a `DataError` that says what to do."""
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
    """Change a file's entries under a lock, since other processes may be changing it too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.parent, wait=True):
        found = read(path) or empty
        calls = sorted(change(list(found.calls)), key=_place_in_file)
        if not calls:
            path.unlink(missing_ok=True)
        elif calls != found.calls:
            write_whole(path, [_as_text(found, calls).encode(errors="backslashreplace")])


def _place_in_file(entry: Entry) -> tuple[Any, ...]:
    """Give a sort key. A conversation's requests grow, so size is mostly the order of the calls."""
    return entry.cell, entry.rollout, entry.role, len(json.dumps(entry.request)), entry.number, entry.id


def _as_text(file: TaskFile, calls: list[Entry]) -> str:
    seen: set[str] = set()
    rows = []
    for entry in calls:
        request = _with_parts(entry.request, lambda part: _shared(part, seen))
        rows.append(entry.model_dump() | {"request": request})
    return _readable({"format": _FORMAT, "taskset": file.taskset, "task": file.task, "calls": rows}) + "\n"


def _with_parts(request: Json, change: Callable[[Any], Any]) -> Json:
    """Change each part of a request: a field's value, or each item of it if it is a list."""
    changed = {}
    for name, value in request.items():
        changed[name] = list(map(change, value)) if isinstance(value, list) else change(value)
    return changed


def _shared(part: Any, seen: set[str]) -> Any:
    """Replace a long part that was written before by its digest. An agent resends its whole history."""
    if len(json.dumps(part)) < _WORTH_SHARING:
        return part
    name = digest(part)
    if name in seen:
        return {_SAME: name}
    seen.add(name)
    return part


def _expanded(part: Any, parts: dict[str, Any]) -> Any:
    """Undo `_shared`. `parts` collects the long parts that were read so far, by digest."""
    if isinstance(part, dict) and part.keys() == {_SAME}:
        return parts[part[_SAME]]
    if len(json.dumps(part)) >= _WORTH_SHARING:
        parts[digest(part)] = part
    return part


def _readable(value: Any, indent: str = "") -> str:
    """Write indented JSON, but keep a list of plain values on one line.

    These files are committed and reviewed, and `json.dumps(indent=2)` gives each number of a vector a line.
    """
    inner = indent + "  "
    if isinstance(value, dict) and value:
        rows = (f"{inner}{_readable(key)}: {_readable(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        return "[\n" + ",\n".join(inner + _readable(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, ensure_ascii=False)


def _file_name(text: str) -> str:
    """Make a safe name. Its digest keeps apart texts that differ only in case or in other characters."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:_NAME_LENGTH] or "task"
    return f"{readable}-{digest(text)[:8]}"
