"""The cache on disk: a folder for each taskset, and in it a JSON file for each task.

A call takes three lines: where it was made, its request, and its reply. It may name an earlier call as its
`base`, and then holds only how it differs from that one, as `delta.py` describes. The name is a digest of the
base's request and reply, so an edit or a bad merge is noticed. A base is always of the same cell and role, so
branches that change different cells can be merged.
"""

import json
import re
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pytest_vf.config import secrets
from pytest_vf.config.files import locked, open_text, write_whole
from pytest_vf.config.tables import explain
from pytest_vf.errors import DataError
from pytest_vf.interception.cache.delta import SAME, packed, unpacked
from pytest_vf.models.normalizing import digest, field_order
from pytest_vf.records.folder import check_format
from pytest_vf.records.jsonl import parse_json
from pytest_vf.records.messages import Json

UNREAD = "bytes"
"""The API of a call that we cannot read."""
EMBEDDINGS = "embeddings"
"""The `api` of an entry that holds embeddings. Any other but `UNREAD` names a dialect."""
_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_SHARED_IN_FORMAT_1 = 400
_NAME_LENGTH = 60
_FORMAT = 2


class Entry(BaseModel):
    """One cached call: where it was made, what was asked, and what came back."""

    cell: str
    rollout: int
    role: str
    model: str
    api: str
    url: str | None = None
    """The server's host and path. It is None in an entry from format 1, which had no `headers` either."""
    headers: dict[str, str] = {}
    """Only those that turn on beta features."""
    number: int
    """How many equal requests the episode had made before."""
    request: Json
    reply: Json
    reply_api: str | None = None
    """The reply's dialect, if the server had the request sent again in another one."""
    seconds: float
    waited: float
    """The part of `seconds` in which no earlier call of the episode was still running."""
    cost: float | None
    priced_in_full: bool = False
    """Whether `cost` covers the reply's tier, searches and model. If not, a hit is priced anew."""

    @cached_property
    def id(self) -> str:
        """The name by which a run's records say that they used it."""
        parts = [self.cell, self.rollout, self.role, self.model, self.api, self.number, self.request]
        if self.url is not None:
            parts += [self.url, self.headers, field_order(self.request)]
        return digest(parts)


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
        if record["format"] == 1:
            _expand_format_1(found.calls)
        else:
            _expand(found.calls, [row.get("base") for row in record.get("calls", ())])
    except (KeyError, TypeError):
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
        calls = sorted(_without_secrets(change(list(found.calls))), key=_place_in_file)
        if not calls:
            path.unlink(missing_ok=True)
        elif {entry.id: entry for entry in calls} != {entry.id: entry for entry in found.calls}:
            # It is not synced, since every episode in flight would wait for that.
            write_whole(path, [_as_text(found, calls).encode(errors="backslashreplace")], synced=False)


def _without_secrets(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Hide what was not known as a secret when an entry was made.

    An entry with one in its reply is dropped, since that reply may score otherwise once it is hidden.
    """
    for entry in entries:
        if secrets.keys_in(repr(entry.reply)):
            continue
        if entry.url is None or secrets.keys_in(repr([entry.url, entry.request])):
            hidden = secrets.redact_values({"url": entry.url, "request": entry.request})
            yield Entry.model_validate(entry.model_dump() | hidden)
        else:
            yield entry


def _place_in_file(entry: Entry) -> tuple[Any, ...]:
    """Give a sort key. A conversation's requests grow, so size is mostly the order of the calls."""
    return entry.cell, entry.role, entry.rollout, len(json.dumps(entry.request)), entry.number, entry.id


def _as_text(file: TaskFile, calls: list[Entry]) -> str:
    rows = []
    for _, group in groupby(calls, lambda entry: (entry.cell, entry.role)):
        rows += [_as_row(entry, base) for entry, base in _with_bases(group)]
    head = _json({"format": _FORMAT, "taskset": file.taskset, "task": file.task}).removesuffix("}")
    return f'{head}, "calls": [\n' + ",\n".join(rows) + "\n]}\n"


def _with_bases(entries: Iterable[Entry]) -> Iterator[tuple[Entry, Entry | None]]:
    """Give each entry with the earlier one against which its request is shortest.

    Only three are tried. One is the entry before it. The others are its neighbours in the alphabetical order
    of the requests, one of which has the longest start in common with it.
    """
    texts: list[str] = []
    alphabetical: list[Entry] = []
    previous: list[Entry] = []
    for entry in entries:
        text = json.dumps(entry.request)
        at = bisect(texts, text)
        candidates = {one.id: one for one in alphabetical[max(at - 1, 0) : at + 1] + previous}
        yield entry, min(candidates.values(), key=partial(_size_against, entry), default=None)
        texts.insert(at, text)
        alphabetical.insert(at, entry)
        previous = [entry]


def _size_against(entry: Entry, base: Entry) -> int:
    return len(_json(packed(entry.request, base.request)))


def _as_row(entry: Entry, base: Entry | None) -> str:
    head = entry.model_dump(exclude={"request", "reply"}, exclude_defaults=True)
    content = _content_of(entry)
    if base:
        shorter = [packed(entry.request, base.request), packed(entry.reply, base.reply)]
        if shorter != content:
            content = shorter
            head["base"] = _name_as_base(base)
    request, reply = map(_json, content)
    return f'{_json(head).removesuffix("}")},\n  "request": {request},\n  "reply": {reply}}}'


def _expand(entries: list[Entry], base_names: list[str | None]) -> None:
    """Make each entry whole that was written against a base."""
    if not any(base_names):
        return
    bases: dict[str, Entry] = {}
    for entry, name in zip(entries, base_names, strict=True):
        if name:
            entry.request = unpacked(entry.request, bases[name].request)
            entry.reply = unpacked(entry.reply, bases[name].reply)
        bases[_name_as_base(entry)] = entry


def _content_of(entry: Entry) -> list[Json]:
    return [entry.request, entry.reply]


def _name_as_base(entry: Entry) -> str:
    return sha256(json.dumps(_content_of(entry)).encode()).hexdigest()[:16]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _expand_format_1(entries: list[Entry]) -> None:
    """Make each request whole, and hide its credentials from now on, which format 1 stored as they were.

    A long field of a request, or a long item of such a field, was written once and then named by its digest.
    """
    parts: dict[str, Any] = {}

    def expanded(part: Any) -> Any:
        if isinstance(part, dict) and part.keys() == {SAME}:
            return parts[part[SAME]]
        if len(json.dumps(part)) >= _SHARED_IN_FORMAT_1:
            parts[digest(part)] = part
        return part

    for entry in entries:
        for name, value in entry.request.items():
            if isinstance(value, list):
                entry.request[name] = list(map(expanded, value))
            else:
                entry.request[name] = expanded(value)
        secrets.remember_credentials("", {}, entry.request)


def _file_name(text: str) -> str:
    """Make a safe name. Its digest keeps apart texts that differ only in case or in other characters."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:_NAME_LENGTH] or "task"
    return f"{readable}-{digest(text)[:8]}"
