"""Decides which job starts next, over all workers. It is not thread-safe: its `Run` holds the lock.

A job asks for a slot, waits in the queue for what it needs, and releases the slot when it ends. After each of
these events, `_grant` starts whatever has room. With a concurrency of 3 and room for one sandbox:

    event                    running        waiting for a sandbox    waiting, plain
    a asks, with a sandbox   a
    b asks, with a sandbox   a              b
    c asks                   a c            b
    d asks, e asks           a c d          b                        e
    a ends                   c d b                                   e

So c does not wait behind b, and b gets the first slot that it can use. A job also waits until the budget can
set its share aside, and under `keep_in_order` it joins its queue only after those before it have.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Iterable
from enum import IntEnum, auto

from pytest_vf.config.settings import Config, default_sandboxes
from pytest_vf.run.budget import Budget
from pytest_vf.run.protocol import CONFIRMING, Ask, Drop, Grant, Recipient, Spent, Stop, ToWorker, WindDown


class _Need(IntEnum):  # which hashes faster than a plain Enum
    ALONE = auto()
    """No other job may run at the same time."""
    SANDBOX = auto()
    PLAIN = auto()


class Scheduler:
    """First come, first served, except that a job which waits for a sandbox holds up no plain one."""

    def __init__(self, settings: Config) -> None:
        self.budgets = Budget.all_of(settings)
        self.suspects: set[str] = set()
        """Jobs that may be what kills their worker."""
        self.ending: WindDown | Stop | None = None
        self.stop_reason: str | None = None
        self.started: dict[str, float] = {}
        """When each running job got its slot, by `time.monotonic`."""
        self._concurrency = settings.concurrency
        self._sandboxes = settings.sandboxes
        self._workers: list[Recipient] = []
        self._waiting: dict[_Need, OrderedDict[str, tuple[Ask, Recipient]]] = {
            n: OrderedDict() for n in _Need
        }
        self._running: dict[_Need, dict[str, Recipient]] = {need: {} for need in _Need}
        self._further_slots: dict[str, int] = {}
        """The slots that each running group holds beyond the one that every job has."""
        self._closed: set[tuple[int, str | None]] = set()
        self._sequences: list[deque[str]] = []
        self._awaiting_turn: dict[str, tuple[Ask, Recipient] | None] = {}
        """The jobs of those sequences that are in no queue yet, with None for one that has not asked."""

    def keep_in_order(self, names: Iterable[str]) -> None:
        """Start these in this order, however the workers ask. An early test waits for them in it."""
        sequence = deque(names)
        self._sequences.append(sequence)
        self._awaiting_turn |= dict.fromkeys(sequence)

    def attach(self, worker: Recipient, greeting: ToWorker) -> None:
        self._workers.append(worker)
        worker(self.ending or greeting)

    def ask(self, worker: Recipient, ask: Ask) -> None:
        if ask.name in self._awaiting_turn:
            self._awaiting_turn[ask.name] = ask, worker
        else:
            self._queue(ask, worker)
        self._grant()

    def spend(self, spent: Spent) -> None:
        for budget in self.budgets:
            if reason := budget.spend(spent.name, spent.model, spent.tokens, spent.cost):
                self.wind_down(reason)
        self._grant()

    def release(self, name: str, scored: bool = False) -> None:
        self._forget(name, scored)
        self._grant()

    def release_confirming(self, worker: Recipient) -> None:
        """Take back the slots of a dead worker's further episodes, of which xdist knows nothing."""
        for name in self._running_on(worker) + self._waiting_on(worker):
            if name.endswith(CONFIRMING):
                self._forget(name, scored=False)
        self._grant()

    def close(self, cell: int, image: str | None = None) -> None:
        """Start no more jobs of this cell, or none of those that need this image."""
        self._closed.add((cell, image))

    def is_closed(self, cell: int, image: str) -> bool:
        return (cell, None) in self._closed or (cell, image) in self._closed

    def evict(self, worker: Recipient) -> list[str]:
        """Take back all the jobs of a dead worker, and give those that it was running."""
        self._sequences.clear()  # they are asked for again out of order, so no turn can be waited for
        for asked in filter(None, self._awaiting_turn.values()):
            self._queue(*asked)
        self._awaiting_turn.clear()
        running = self._running_on(worker)
        for name in running + self._waiting_on(worker):
            self._forget(name, scored=False)
        self._grant()
        return running

    def _running_on(self, worker: Recipient) -> list[str]:
        return [name for jobs in self._running.values() for name, owner in jobs.items() if owner == worker]

    def _waiting_on(self, worker: Recipient) -> list[str]:
        return [
            ask.name for jobs in self._waiting.values() for ask, owner in jobs.values() if owner == worker
        ]

    def wind_down(self, reason: str) -> None:
        if self.ending is None:
            self._tell_all(WindDown(), reason)

    def stop(self, reason: str | None = None) -> None:
        if self.ending != Stop():
            self._tell_all(Stop(), reason)

    def _tell_all(self, message: WindDown | Stop, reason: str | None) -> None:
        self.ending = message
        self.stop_reason = self.stop_reason or reason
        for worker in self._workers:
            worker(message)

    def _forget(self, name: str, scored: bool) -> None:
        self._awaiting_turn.pop(name, None)
        self._further_slots.pop(name, None)
        self.started.pop(name, None)
        for need, waiting in self._waiting.items():
            waiting.pop(name, None)
            self._running[need].pop(name, None)
        for budget in self.budgets:
            budget.end(name, scored)

    def _queue(self, ask: Ask, worker: Recipient) -> None:
        if ask.name in self.suspects:
            need = _Need.ALONE
        elif ask.holds_sandbox:
            need = _Need.SANDBOX
        else:
            need = _Need.PLAIN
        self._waiting[need][ask.name] = ask, worker

    def _grant(self) -> None:
        for sequence in self._sequences:
            while sequence and (sequence[0] not in self._awaiting_turn or self._awaiting_turn[sequence[0]]):
                if asked := self._awaiting_turn.pop(sequence.popleft(), None):
                    self._queue(*asked)
        for need, queue in self._waiting.items():
            while queue and self.ending is None:
                ask, worker = next(iter(queue.values()))
                if self.is_closed(ask.cell, ask.image):
                    del queue[ask.name]
                    worker(Drop(ask.name))
                elif self._has_room(need, ask.slots) and self._can_afford(ask.cell):
                    del queue[ask.name]
                    self._running[need][ask.name] = worker
                    self.started[ask.name] = time.monotonic()
                    if ask.slots > 1:
                        self._further_slots[ask.name] = ask.slots - 1
                    for budget in self.budgets:
                        budget.start(ask.name, ask.cell)
                    worker(Grant(ask.name))
                else:
                    break

    @property
    def _in_flight(self) -> int:
        return sum(map(len, self._running.values())) + sum(self._further_slots.values())

    def _has_room(self, need: _Need, slots: int) -> bool:
        if not self._in_flight:  # even for a group that a larger machine has sized
            return True
        if need is _Need.ALONE or self._running[_Need.ALONE] or self._in_flight + slots > self._concurrency:
            return False
        if need is not _Need.SANDBOX:
            return True
        running = self._running[_Need.SANDBOX]
        held = len(running) + sum(further for name, further in self._further_slots.items() if name in running)
        return not held or held + slots <= (self._sandboxes or default_sandboxes())

    def _can_afford(self, cell: int) -> bool:
        short = next((budget for budget in self.budgets if not budget.can_start(cell)), None)
        if short and not self._in_flight:
            self.wind_down(short.reason_to_stop)
        return short is None
