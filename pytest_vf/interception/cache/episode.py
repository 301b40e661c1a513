"""One episode's use of the cache. It reads its task's file once, and writes it when the episode ends."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from pytest_vf.config.secrets import keys_in
from pytest_vf.config.settings import CacheMode
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Response, WireError, reading
from pytest_vf.errors import DataError, Fault, Stopped
from pytest_vf.interception.cache import files
from pytest_vf.interception.cache.difference import from_the_nearest
from pytest_vf.interception.cache.files import Entry, TaskFile
from pytest_vf.records.episode import Cell
from pytest_vf.records.messages import Json

EMBEDDINGS = "embeddings"
_LIMIT = "ended_by"


class Sent(NamedTuple):
    """A request as it goes to its model."""

    model: str
    api: str
    body: Json


@dataclass(eq=False)
class Lookup:
    """One call, until its reply is stored or it fails."""

    entry: Entry
    is_hit: bool
    taken: set[int]
    """The numbers of the episode's equal requests."""
    in_run: bool
    path: Path
    start: float = field(default_factory=time.monotonic)
    end: float | None = None

    def response(self) -> Response:
        if limit := self.entry.reply.get(_LIMIT):
            raise Stopped(limit)
        try:
            with reading("the reply"):
                response = DIALECTS[self.entry.reply_api or self.entry.api].read_response(
                    deepcopy(self.entry.reply)
                )
        except WireError as error:
            raise Fault("provider", f"The cache file {self.path} is damaged: {error}") from None
        if response.usage:
            response.usage.cost = self.entry.cost
        response.seconds, response.replayed = self.entry.seconds, True
        return response

    def store(self, reply: Json, seconds: float, cost: float | None) -> str | None:
        """Give its entry's id. A reply that holds a key is not kept: hidden, it may score otherwise."""
        if keys_in(repr(reply)):
            return None
        entry, self.end = self.entry, time.monotonic()
        entry.reply = deepcopy(reply)
        entry.seconds = round(seconds, 3)
        entry.cost = cost
        return entry.id

    def store_limit(self, condition: str) -> None:
        """A full context ends an episode with a score, so it is an answer and not an error."""
        self.store({_LIMIT: condition}, time.monotonic() - self.start, None)

    def give_up(self) -> None:
        """A retry takes its place in the count."""
        self.taken.discard(self.entry.number)


class EpisodeCache:
    def __init__(
        self, folder: Path, mode: CacheMode, cell: Cell, task: str, rollout: int, former_id: str | None = None
    ) -> None:
        """The file of the task's `former_id` is read too, and never written."""
        self.mode, self._rollout, self.may_borrow = mode, rollout, True
        self._cell = " ".join(filter(None, cell[1:]))
        self._path = files.path_of(folder, cell.taskset, task)
        self._sources = [files.path_of(folder, cell.taskset, name) for name in (task, former_id) if name]
        self._empty = TaskFile(taskset=cell.taskset, task=task)
        self._taken: dict[str, set[int]] = defaultdict(set)
        self._by_request: dict[str, dict[str, list[Entry]]] = {}
        self._lookups: list[Lookup] = []
        self._borrowed: list[Entry] = []
        self._lock = threading.Lock()

    def look_up(self, role: str, sent: Sent, normalize: Callable[[Any], Any], in_run: bool) -> Lookup:
        """`normalize` takes out of a request what changes every time. Offline, a miss is a `Fault`."""
        request = normalize(sent.body)
        with self._lock:
            key = files.digest([sent.model, sent.api, request])
            taken = self._taken[role + key]
            taken.add(number := next(n for n in count() if n not in taken))
            equal = [entry for entry in self._stored(role, normalize).get(key, ()) if entry.number == number]
            found = self._own_or_borrowed(equal) if self.mode != "refresh" else None
            where = {"cell": self._cell, "rollout": self._rollout, "role": role, "number": number}
            asked = {"model": sent.model, "api": sent.api, "request": request}
            entry = found or Entry.model_validate(
                where | asked | {"reply": {}, "seconds": 0, "waited": 0, "cost": None}
            )
            if found is None and self.mode == "offline":
                raise Fault("provider", self._explain_miss(entry))
            self._lookups.append(lookup := Lookup(entry, found is not None, taken, in_run, self._path))
            return lookup

    @property
    def seconds_saved(self) -> float:
        return sum(one.entry.waited for one in self._lookups if one.is_hit and one.in_run)

    @property
    def limits_met(self) -> list[str]:
        """The entries that it used and that no call of its traces names."""
        return [one.entry.id for one in self._lookups if _LIMIT in one.entry.reply]

    def write(self, roles_left_out: Iterable[str] = ()) -> None:
        new = list(self._borrowed)
        latest = 0.0
        left_out = set(roles_left_out)
        for lookup in self._lookups:
            if lookup.end and lookup.entry.role not in left_out:
                waited = max(0, lookup.end - max(lookup.start, latest))
                lookup.entry.waited = round(min(waited, lookup.entry.seconds), 3)
                latest = max(latest, lookup.end)
                new.append(lookup.entry)
        if new:
            try:
                files.update(self._path, self._empty, lambda old: _merged(old, new))
            except OSError as error:
                raise Fault(
                    "runner", f"Cannot write the cache file {self._path}: {error.strerror}.", fatal=True
                ) from None
            except DataError as error:
                raise Fault("provider", str(error)) from None

    @cached_property
    def _entries(self) -> list[Entry]:
        try:
            return [entry for path in self._sources for entry in (files.read(path) or self._empty).calls]
        except DataError as error:
            raise Fault("provider", str(error)) from None

    def _stored(self, role: str, normalize: Callable[[Any], Any]) -> dict[str, list[Entry]]:
        """Normalized once more, so that a pattern which is new to `cache_ignore` finds older entries."""
        if role not in self._by_request:
            found = defaultdict(list)
            for entry in (e for e in self._entries if (e.role, e.rollout) == (role, self._rollout)):
                found[files.digest([entry.model, entry.api, normalize(entry.request)])].append(entry)
            self._by_request[role] = found
        return self._by_request[role]

    def _own_or_borrowed(self, equal: list[Entry]) -> Entry | None:
        """Two cells that ask at once get two replies. Each keeps its own, to score the same again."""
        own = next((entry for entry in equal if entry.cell == self._cell), None)
        if own or not (equal and self.may_borrow):
            return own
        if self.mode == "offline":
            return equal[0]
        self._borrowed.append(copy := Entry.model_validate(equal[0].model_dump() | {"cell": self._cell}))
        return copy

    def _explain_miss(self, wanted: Entry) -> str:
        start = f"The cache has no reply to this request to {wanted.model}, and the run is offline."
        advice = "To record it, run with --vf-cache-mode=auto."
        return f"{start}\n{from_the_nearest(wanted, self._entries)}\n{advice}"


def _merged(old: list[Entry], new: list[Entry]) -> Iterable[Entry]:
    """A refresh that gets the same answer keeps the old entry, whose ids and times are as good."""
    by_id = {entry.id: entry for entry in old}
    for entry in new:
        if entry.id not in by_id or _answer_of(by_id[entry.id]) != _answer_of(entry):
            by_id[entry.id] = entry
    return by_id.values()


def _answer_of(entry: Entry) -> object:
    if entry.api not in DIALECTS or _LIMIT in entry.reply:
        return entry.reply.get("data")
    try:
        with reading("the cached reply"):
            response = DIALECTS[entry.reply_api or entry.api].read_response(entry.reply)
    except WireError:
        return None
    return response.message, response.finish_reason, response.usage
