"""The caps on episodes in flight, over all workers."""

from collections import OrderedDict
from collections.abc import Iterator
from enum import Enum, auto
from typing import Generic, TypeVar

Owner = TypeVar("Owner")


class Need(Enum):
    ALONE = auto()
    """No other episode may run beside it."""
    SANDBOX = auto()
    PLAIN = auto()


class Slots(Generic[Owner]):
    """First come, first served, except that an episode which waits for a sandbox holds up no plain one."""

    def __init__(self, concurrency: int, sandboxes: int) -> None:
        self._concurrency, self._sandboxes = concurrency, sandboxes
        self._waiting: dict[Need, OrderedDict[str, Owner]] = {need: OrderedDict() for need in Need}
        self._running: dict[Need, dict[str, Owner]] = {need: {} for need in Need}

    @property
    def in_flight(self) -> int:
        return sum(map(len, self._running.values()))

    def ask(self, name: str, owner: Owner, need: Need) -> None:
        self._waiting[need][name] = owner

    def release(self, name: str) -> None:
        for queue in (*self._waiting.values(), *self._running.values()):
            queue.pop(name, None)

    def grants(self) -> Iterator[tuple[str, Owner]]:
        for need, queue in self._waiting.items():
            while queue and self._has_room(need):
                name, owner = queue.popitem(last=False)
                self._running[need][name] = owner
                yield name, owner

    def evict(self, owner: Owner) -> tuple[list[str], list[str]]:
        """Release all that an owner has: what it was running, and what it was waiting for."""
        running, waiting = (
            [name for queue in queues.values() for name, holder in queue.items() if holder == owner]
            for queues in (self._running, self._waiting)
        )
        for name in running + waiting:
            self.release(name)
        return running, waiting

    def _has_room(self, need: Need) -> bool:
        if self._running[Need.ALONE] or self.in_flight >= (1 if need is Need.ALONE else self._concurrency):
            return False
        return need is not Need.SANDBOX or len(self._running[need]) < self._sandboxes
