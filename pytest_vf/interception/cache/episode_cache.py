"""One episode's use of the cache. It reads its task's file once, and writes it when the episode ends."""

import threading
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from pytest_vf.config.secrets import keys_in
from pytest_vf.config.settings import CacheMode
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Response, WireError, reading
from pytest_vf.errors import DataError, Fault, Stopped
from pytest_vf.interception.cache import entry_files
from pytest_vf.interception.cache.difference import from_the_nearest
from pytest_vf.interception.cache.entry_files import EMBEDDINGS, Entry, TaskFile
from pytest_vf.models.normalizing import Normalizer, digest
from pytest_vf.models.reply_store import Key, ReplyStore, Slot
from pytest_vf.records.episode import Cell
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage

_LIMIT = "ended_by"


class Sent(NamedTuple):
    """A request as it goes to its model."""

    model: str
    api: str
    body: Json
    url: str = ""
    headers: Mapping[str, str] = MappingProxyType({})
    """The names are in lower case."""


@dataclass(eq=False)
class Lookup:
    """What the cache has for one call. After a miss, `entry` waits for the reply."""

    entry: Entry
    slot: Slot[Entry]
    in_run: bool
    """Whether the call counts towards the episode's latency."""
    response: Response | None = None
    """The reply of a hit, if a dialect can read it. Otherwise it is only in `entry`."""
    start: float = field(default_factory=time.monotonic)
    stored_at: float | None = None

    @property
    def is_hit(self) -> bool:
        return self.slot.reply is not None

    @property
    def entry_id(self) -> str | None:
        """The id under which the cache has the reply, or will have it when the episode ends."""
        return self.entry.id if self.is_hit or self.stored_at else None

    def store(self, reply: Json, seconds: float, usage: Usage | None, dialect: str | None = None) -> None:
        """Keep the reply to a miss, unless it holds an API key. With that hidden, it may score otherwise."""
        if self.is_hit or keys_in(repr(reply)):
            return
        self.stored_at = time.monotonic()
        self.entry.reply = deepcopy(reply)
        self.entry.seconds = round(seconds, 3)
        self.entry.cost = usage.cost if usage else None
        if dialect != self.entry.api:
            self.entry.reply_api = dialect

    def store_limit(self, condition: str) -> None:
        """Keep a full context as the reply. It ends an episode with a score, so it is not an error."""
        self.store({_LIMIT: condition}, time.monotonic() - self.start, None)

    def give_up(self) -> None:
        """Free the slot of a call that failed, for its retry."""
        self.slot.is_taken = False


class EpisodeCache:
    """The cached replies of one rollout of one task in one cell."""

    def __init__(
        self,
        folder: Path,
        mode: CacheMode,
        cell: Cell,
        task_ids: Sequence[str],
        rollout: int,
        *,
        may_borrow: bool,
    ) -> None:
        """It reads the file of each of `task_ids`, and writes only the first.

        With `may_borrow`, it uses another cell's reply to a request for which it has none of its own.
        """
        self.mode = mode
        self._rollout = rollout
        self._may_borrow = may_borrow
        self._cell = " ".join(filter(None, cell[1:]))
        self._sources = [entry_files.path_of(folder, cell.taskset, task) for task in task_ids]
        self._path = self._sources[0]
        self._empty = TaskFile(taskset=cell.taskset, task=task_ids[0])
        self._stores: dict[str, ReplyStore[Entry]] = {}
        self._lookups: list[Lookup] = []
        self._borrowed: list[Entry] = []
        self._lock = threading.Lock()

    def look_up(self, role: str, sent: Sent, normalize: Normalizer, in_run: bool) -> Lookup:
        """Find the reply to a call. A stored limit raises `Stopped`, and a miss offline a `Fault`."""
        request = normalize(sent.body)
        with self._lock:
            if role not in self._stores:
                self._stores[role] = self._store_for(role, normalize)
            slot = self._stores[role].take(_key_of(sent.model, sent.api, request))
            if slot.reply:
                entry = self._as_own(slot.reply)
            else:
                entry = self._new_entry(role, sent._replace(body=request), slot.number)
            lookup = Lookup(entry, slot, in_run)
            self._lookups.append(lookup)
        if lookup.is_hit:
            lookup.response = self._response_in(entry)
        elif self.mode == "offline":
            raise Fault("provider", self._explain_miss(entry))
        return lookup

    @property
    def seconds_saved(self) -> float:
        return sum(one.entry.waited for one in self._lookups if one.is_hit and one.in_run)

    @property
    def limits_met(self) -> list[str]:
        """The ids of the entries that hold a limit. They were used, although no recorded call names them."""
        return [one.entry.id for one in self._lookups if _LIMIT in one.entry.reply]

    def write(self, roles_left_out: Collection[str] = ()) -> None:
        """Add the episode's new and borrowed replies to its task's file."""
        new = list(self._borrowed)
        latest = 0.0
        for lookup in self._lookups:
            if lookup.stored_at and lookup.entry.role not in roles_left_out:
                waited = max(0, lookup.stored_at - max(lookup.start, latest))
                lookup.entry.waited = round(min(waited, lookup.entry.seconds), 3)
                latest = max(latest, lookup.stored_at)
                new.append(lookup.entry)
        if not new:
            return
        try:
            entry_files.update(self._path, self._empty, lambda old: _merged(old, new))
        except OSError as error:
            problem = f"Cannot write the cache file {self._path}: {error.strerror}."
            raise Fault("runner", problem, fatal=True) from None
        except DataError as error:
            raise Fault("provider", str(error)) from None

    @cached_property
    def _entries(self) -> list[Entry]:
        try:
            return [
                entry for path in self._sources for entry in (entry_files.read(path) or self._empty).calls
            ]
        except DataError as error:
            raise Fault("provider", str(error)) from None

    def _store_for(self, role: str, normalize: Normalizer) -> ReplyStore[Entry]:
        entries = [entry for entry in self._entries if entry.role == role and entry.rollout == self._rollout]
        store = ReplyStore[Entry]()
        if self.mode == "refresh":
            return store
        # Two cells that ask at once get two replies. Each prefers its own, so that it scores the same again.
        usable = [entry for entry in entries if entry.cell == self._cell]
        if self._may_borrow:
            usable += [entry for entry in entries if entry.cell != self._cell]
        for entry in usable:
            # It is normalized once more, so that a pattern which is new to `cache_ignore` finds it.
            key = _key_of(entry.model, entry.api, normalize(entry.request))
            slots = store.slots_for(key)
            while len(slots) <= entry.number:  # a reply that was not stored leaves its slot empty
                slots.append(store.add(key, None))
            if slots[entry.number].reply is None:
                slots[entry.number].reply = entry
        return store

    def _as_own(self, entry: Entry) -> Entry:
        """Copy another cell's entry for this one, so that a later change in that cell leaves it alone."""
        if entry.cell == self._cell or self.mode == "offline":
            return entry
        copy = Entry.model_validate(entry.model_dump() | {"cell": self._cell})
        self._borrowed.append(copy)
        return copy

    def _new_entry(self, role: str, sent: Sent, number: int) -> Entry:
        return Entry(
            cell=self._cell,
            rollout=self._rollout,
            role=role,
            model=sent.model,
            api=sent.api,
            number=number,
            request=sent.body,
            reply={},
            seconds=0,
            waited=0,
            cost=None,
        )

    def _response_in(self, entry: Entry) -> Response | None:
        if entry.api not in DIALECTS:
            return None
        if _LIMIT in entry.reply:
            raise Stopped(entry.reply[_LIMIT])
        try:
            response = _parsed(entry)
        except WireError as error:
            raise Fault("provider", f"The cache file {self._path} is damaged: {error}") from None
        if response.usage:
            response.usage.cost = entry.cost
        response.seconds = entry.seconds
        response.replayed = True
        return response

    def _explain_miss(self, wanted: Entry) -> str:
        start = f"The cache has no reply to this request to {wanted.model}, and the run is offline."
        advice = "To record it, run with --vf-cache-mode=auto."
        return f"{start}\n{from_the_nearest(wanted, self._entries)}\n{advice}"


class TraceCache(NamedTuple):
    """An episode's cache, as the pipeline of one trace sees it."""

    episode: EpisodeCache
    role: str
    normalize: Normalizer
    in_run: bool
    """Whether the trace's calls count towards the episode's latency."""

    @property
    def is_offline(self) -> bool:
        return self.episode.mode == "offline"

    def look_up(self, sent: Sent) -> Lookup:
        return self.episode.look_up(self.role, sent, self.normalize, self.in_run)


def _key_of(model: str, api: str, request: Json) -> Key:
    return Key(digest([api, request]), model)


def _merged(old: list[Entry], new: list[Entry]) -> Iterable[Entry]:
    """Add new entries to old ones. An old one with the same answer stays, so that the file does too."""
    by_id = {entry.id: entry for entry in old}
    for entry in new:
        if entry.id not in by_id or _answer_of(by_id[entry.id]) != _answer_of(entry):
            by_id[entry.id] = entry
    return by_id.values()


def _answer_of(entry: Entry) -> object:
    """Give what a reply says, without the ids and times that differ each time."""
    if entry.api == EMBEDDINGS:
        return entry.reply.get("data")
    if entry.api not in DIALECTS or _LIMIT in entry.reply:
        return entry.reply
    try:
        response = _parsed(entry)
    except WireError:
        return None
    return response.message, response.finish_reason, response.usage


def _parsed(entry: Entry) -> Response:
    with reading("the reply"):
        return DIALECTS[entry.reply_api or entry.api].read_response(deepcopy(entry.reply))
