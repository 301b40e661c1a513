"""One episode's use of the cache. It reads its task's file once, and writes it when the episode ends.

A request is looked for in this order, always under the episode's role and rollout:

1. among the task's entries, those of its own cell first;
2. among the task's entries from format 1, which have no address. A live run stores such a hit anew, with one;
3. offline, among the entries of other eval tests. An app may make a call only once in each process, and
   which test meets that call depends on the selection and on the workers.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from math import inf
from pathlib import Path
from typing import NamedTuple

from pytest_vf.config.secrets import keys_in
from pytest_vf.config.settings import CacheMode, Price
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.dialect import Response, UnusableReply, WireError, reading
from pytest_vf.errors import DataError, Fault, Stopped
from pytest_vf.interception.cache import entry_files
from pytest_vf.interception.cache.difference import from_the_nearest
from pytest_vf.interception.cache.entry_files import EMBEDDINGS, UNREAD, Entry, TaskFile
from pytest_vf.interception.cache.key_parts import betas_in, keyed_address, with_numbered_calls
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.normalizing import Normalizer, digest, field_order
from pytest_vf.models.prices import cost_of
from pytest_vf.models.reply_store import Key, ReplyStore, Slot
from pytest_vf.models.upstream import Sent as Sent
from pytest_vf.records.episode import Cell
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage

_LIMIT = "ended_by"


@dataclass(eq=False)
class Lookup:
    """What the cache has for one call. After a miss, `entry` waits for the reply."""

    entry: Entry
    slots: list[Slot[Entry]]
    is_hit: bool
    in_run: bool
    """Whether the call counts towards the episode's latency."""
    replaces: Entry | None = None
    """The entry from format 1 whose place `entry` takes."""
    response: Response | None = None
    """The reply of a hit, if a dialect can read it. Otherwise it is only in `entry`."""
    start: float = field(default_factory=time.monotonic)
    stored_at: float | None = None

    @property
    def entry_id(self) -> str | None:
        """The id under which the cache has the reply, or will have it when the episode ends."""
        return self.entry.id if self.is_hit or self.stored_at else None

    def store(self, reply: Json, seconds: float, usage: Usage | None, dialect: str | None = None) -> None:
        """Keep the reply to a miss, unless it holds a secret. With that hidden, it may score otherwise."""
        if self.is_hit or keys_in(repr(reply)):
            return
        self.stored_at = time.monotonic()
        self.entry.reply = deepcopy(reply)
        self.entry.seconds = round(seconds, 3)
        self.entry.cost = usage.cost if usage else None
        self.entry.priced_in_full = True
        if dialect != self.entry.api:
            self.entry.reply_api = dialect

    def store_limit(self, condition: str) -> None:
        """Keep a full context as the reply. It ends an episode with a score, so it is not an error."""
        self.store({_LIMIT: condition}, time.monotonic() - self.start, None)

    def store_timeout(self, time_limit: float) -> None:
        """Keep that the task's time ran out during the call. Under a longer limit that is a miss."""
        self.store({_LIMIT: "timeout", "time_limit": time_limit}, time.monotonic() - self.start, None)

    def give_up(self) -> None:
        """Free the slot of a call that failed, for its retry."""
        for slot in self.slots:
            slot.is_taken = False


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
        """It reads the file of each of `task_ids`, and adds only to the first.

        With `may_borrow`, it uses another cell's reply to a request for which it has none of its own.
        """
        self.mode = mode
        self._folder = folder
        self._is_eval_test = cell.is_eval_test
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

    def look_up(self, role: str, sent: Sent, normalize: Normalizer, in_run: bool, limit: float) -> Lookup:
        """Find the reply to a call. A stored limit raises `Stopped`, and a miss offline a `Fault`."""
        wanted = self._new_entry(role, sent, normalize)
        with self._lock:
            lookup = self._look_up(wanted, sent, normalize, in_run)
            if sent.former_body:
                lookup = self._or_former(lookup, sent._replace(body=sent.former_body), normalize)
            self._lookups.append(lookup)
        if lookup.entry.reply.get(_LIMIT) == "timeout":
            if limit <= lookup.entry.reply["time_limit"]:
                raise Stopped("timeout")
            lookup.is_hit = False
            lookup.entry = wanted
        if lookup.is_hit:
            try:
                lookup.response = self._response_in(lookup.entry)
            except UnusableReply as error:
                if self.mode == "offline":
                    problem = f"In the cache file {self._path}, {error}."
                    raise Fault("provider", f"{problem} To replace it, use --vf-cache-mode=auto.") from None
                lookup.is_hit = False
                lookup.entry = wanted
        elif self.mode == "offline":
            raise Fault("provider", self._explain_miss(wanted, normalize))
        return lookup

    @property
    def seconds_saved(self) -> float:
        return sum(one.entry.waited for one in self._lookups if one.is_hit and one.in_run)

    @property
    def entries_without_a_call(self) -> list[str]:
        """The ids of the used entries that belong to no recorded call: limits, and unread calls."""
        unnamed = [one for one in self._lookups if _LIMIT in one.entry.reply or one.entry.api == UNREAD]
        return [one.entry_id for one in unnamed if one.entry_id]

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
        new_ids = {entry.id for entry in new}
        replaced = {one.replaces.id for one in self._lookups if one.replaces and one.entry.id in new_ids}
        try:
            entry_files.update(self._path, self._empty, partial(_merged, new, replaced))
            for path in self._sources[1:]:
                if replaced and path.exists():
                    entry_files.update(path, self._empty, partial(_merged, [], replaced))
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

    def _look_up(self, wanted: Entry, sent: Sent, normalize: Normalizer, in_run: bool) -> Lookup:
        if wanted.role not in self._stores:
            self._stores[wanted.role] = self._store_for(wanted.role, normalize)
        store = self._stores[wanted.role]
        slots = [store.take(_key_of(wanted))]
        wanted.number = slots[0].number
        found = slots[0].reply
        replaces = None
        if self._has_format_1 and not self._has_an_address_for(wanted):
            slots.append(store.take(_key_of(_as_in_format_1(wanted, sent, normalize))))
            old = slots[1].reply
            found = found or old
            if old and old.cell == self._cell:
                replaces = old
        if not found and self.mode == "offline" and self._is_eval_test:
            found = self._of_another_case(wanted)
            if not found and not self._has_an_address_for(wanted):
                found = self._of_another_case(_as_in_format_1(wanted, sent, normalize))
        if not found or self.mode == "refresh":
            return Lookup(wanted, slots, is_hit=False, in_run=in_run, replaces=replaces)
        return Lookup(self._as_own(found, wanted), slots, is_hit=True, in_run=in_run, replaces=replaces)

    def _or_former(self, lookup: Lookup, former: Sent, normalize: Normalizer) -> Lookup:
        """Answer a miss with the reply to the same request under a lower `max_tokens`.

        A reply that this limit cut is asked for again, unless the run is offline.
        """
        wanted = self._new_entry(lookup.entry.role, former, normalize)
        old = self._look_up(wanted, former, normalize, lookup.in_run)
        lookup.slots += old.slots
        is_cut = old.entry.reply.get("stop_reason") == "max_tokens"
        if lookup.is_hit or not old.is_hit or (is_cut and self.mode != "offline"):
            return lookup
        return old

    @cached_property
    def _has_format_1(self) -> bool:
        return any(entry.url is None for entry in self._entries)

    def _has_an_address_for(self, wanted: Entry) -> bool:
        """Whether the cell is known to have sent this request somewhere.

        An entry with no address must not answer it then, or a change of server would go unnoticed.
        """
        place = (wanted.cell, wanted.role, wanted.rollout, wanted.model, wanted.number)
        return any(
            entry.url is not None
            and (entry.cell, entry.role, entry.rollout, entry.model, entry.number) == place
            and entry.request == wanted.request
            for entry in self._entries
        )

    def _store_for(self, role: str, normalize: Normalizer) -> ReplyStore[Entry]:
        store = ReplyStore[Entry]()
        for entry in self._usable(self._entries, role):
            if entry.rollout != self._rollout or (self.mode == "refresh" and entry.url is not None):
                continue
            # It is normalized once more, so that a pattern which is new to `cache_ignore` finds it.
            key = _key_of(_normalized(entry, normalize))
            slots = store.slots_for(key)
            while len(slots) <= entry.number:  # a reply that was not stored leaves its slot empty
                slots.append(store.add(key, None))
            if slots[entry.number].reply is None:
                slots[entry.number].reply = entry
        return store

    def _usable(self, entries: list[Entry], role: str) -> list[Entry]:
        """Give a role's entries that this cell may use, its own first.

        Two cells that ask at once get two replies. Each prefers its own, so that it scores the same again.
        """
        usable = [entry for entry in entries if entry.role == role and entry.cell == self._cell]
        if self._may_borrow:
            usable += [entry for entry in entries if entry.role == role and entry.cell != self._cell]
        return usable

    def _of_another_case(self, wanted: Entry) -> Entry | None:
        """Find a request anywhere in the cache.

        Only embeddings may come from another rollout. One sampled reply must not count as several.
        """
        written_at = tuple(path.stat().st_mtime_ns for path in self._folder.glob("*/"))
        key = _key_of(wanted)
        alike = _entries_by_content(self._folder, written_at).get(key.content, [])
        same = [entry for entry in alike if _key_of(entry).matches(key)]
        for entry in self._usable(same, wanted.role):
            if entry.api == EMBEDDINGS or (entry.rollout, entry.number) == (wanted.rollout, wanted.number):
                return entry
        return None

    def _as_own(self, found: Entry, wanted: Entry) -> Entry:
        """Copy a reply from another cell, so that a later change there leaves it alone, or from format 1."""
        if self.mode == "offline" or (found.cell == self._cell and found.url is not None):
            return found
        reply = found.model_dump(
            include={"reply", "reply_api", "seconds", "waited", "cost", "priced_in_full"}
        )
        copy = wanted.model_copy(update=reply)
        self._borrowed.append(copy)
        return copy

    def _new_entry(self, role: str, sent: Sent, normalize: Normalizer) -> Entry:
        return Entry(
            cell=self._cell,
            rollout=self._rollout,
            role=role,
            model=sent.model,
            api=sent.api,
            url=normalize(keyed_address(sent.url)),
            headers=betas_in(sent.headers),
            number=0,
            request=normalize(with_numbered_calls(sent.api, sent.body)),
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
        except UnusableReply:
            raise
        except WireError as error:
            raise Fault("provider", f"The cache file {self._path} is damaged: {error}") from None
        if response.usage:
            response.usage.cost = entry.cost
        response.seconds = entry.seconds
        response.replayed = True
        return response

    def _explain_miss(self, wanted: Entry, normalize: Normalizer) -> str:
        start = f"The cache has no reply to this request to {wanted.model}, and the run is offline."
        advice = "To record it, run with --vf-cache-mode=auto."
        stored = []
        for entry in self._entries:  # one from format 1 may hold a secret, and has its calls' own ids
            numbered = entry.model_copy(update={"request": with_numbered_calls(entry.api, entry.request)})
            stored.append(_normalized(numbered, normalize))
        return f"{start}\n{from_the_nearest(wanted, stored)}\n{advice}"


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

    def look_up(self, sent: Sent, price: Price, time_limit: float | None) -> Lookup:
        lookup = self.episode.look_up(self.role, sent, self.normalize, self.in_run, time_limit or inf)
        response = lookup.response
        if response and response.usage and not lookup.entry.priced_in_full:
            response.usage.cost = _priced_anew(lookup.entry, sent, price)
        return lookup


def _priced_anew(entry: Entry, sent: Sent, price: Price) -> float | None:
    """Price a stored reply. It keeps its cost if neither the user nor the list has a price for its model."""
    response = _parsed(entry)
    assert response.usage
    endpoint = Endpoint(str(sent.body.get("model") or sent.model), sent.url, ())
    return cost_of(response.usage, endpoint, price, response.native, unlisted=entry.cost)


def _key_of(entry: Entry) -> Key:
    is_format_1 = entry.url is None
    content = [is_format_1, entry.api, entry.headers, entry.request, field_order(entry.request)]
    return Key(digest(content), entry.model, address=entry.url or None)


def _normalized(entry: Entry, normalize: Normalizer) -> Entry:
    return entry.model_copy(update={"url": normalize(entry.url), "request": normalize(entry.request)})


def _as_in_format_1(wanted: Entry, sent: Sent, normalize: Normalizer) -> Entry:
    return wanted.model_copy(update={"url": None, "headers": {}, "request": normalize(sent.body)})


@lru_cache(maxsize=1)
def _entries_by_content(folder: Path, written_at: tuple[int, ...]) -> dict[str, list[Entry]]:
    """Read a whole cache. `written_at` has its folders' times, so that it is read again after a change."""
    by_content = defaultdict(list)
    for path in entry_files.files_in(folder):
        with suppress(DataError):  # a damaged file is an error of its own case
            if file := entry_files.read(path):
                for entry in file.calls:
                    by_content[_key_of(entry).content].append(entry)
    return by_content


def _merged(new: list[Entry], replaced: Collection[str], old: list[Entry]) -> Iterable[Entry]:
    """Add new entries to old ones. An old one with the same answer stays, so that the file does too."""
    by_id = {entry.id: entry for entry in old if entry.id not in replaced}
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
