"""The store that finds an earlier reply to a request. The cache, a replay and a rescore all use it.

There is one rule: a stored reply answers a request if their keys agree in every part that both have, and it
answers once in an episode. So a question that is asked twice gets two replies, in the order in which they
were stored. What happens on a miss is up to the caller, which asks the model, fails, or takes the next reply.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class Key(NamedTuple):
    """What makes two requests the same. A part that is None is not known, and is not compared."""

    content: str
    """A digest of what the model is told.

    The cache has the whole body as it is sent. A recording must answer in any dialect, so it has the messages
    of the system, the user and the tools, and the parts below hold the rest.
    """
    model: str | None = None
    history: str | None = None
    """A digest of the model's own earlier messages."""
    options: str | None = None
    """A digest of the tools, the response format and the sampling."""
    field_order: str | None = None
    """A digest of the order of the fields in their schemas."""
    address: str | None = None
    """Where it goes. Only the cache knows that, and not in a replay, where a request goes nowhere."""

    def matches(self, other: "Key") -> bool:
        pairs = zip(self, other, strict=True)
        return all(mine is None or theirs is None or mine == theirs for mine, theirs in pairs)


@dataclass(eq=False)
class Slot(Generic[T]):
    """The place of one reply. It is empty if none is stored there."""

    key: Key
    number: int
    """How many slots for the same request come before it."""
    reply: T | None = None
    owner: Hashable = None
    is_taken: bool = False


class ReplyStore(Generic[T]):
    """The stored replies that one role may use in one episode."""

    def __init__(self) -> None:
        self._by_content: dict[str, list[Slot[T]]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._by_content)

    def add(self, key: Key, reply: T | None, owner: Hashable = None) -> Slot[T]:
        """Add a slot after those that the same request has already."""
        slot = Slot(key, len(self.slots_for(key)), reply, owner)
        self._by_content[key.content].append(slot)
        return slot

    def slots_for(self, key: Key) -> list[Slot[T]]:
        return [slot for slot in self._by_content.get(key.content, ()) if slot.key.matches(key)]

    def next_free(self, key: Key, owner: Hashable = None) -> Slot[T] | None:
        """Give the slot that answers this request next. Those of `owner` come first."""
        free = [slot for slot in self.slots_for(key) if not slot.is_taken]
        own = [slot for slot in free if slot.owner == owner]
        return next(iter(own or free), None)

    def take(self, key: Key, owner: Hashable = None) -> Slot[T]:
        """Use up the next slot for this request. If none is left, it gets a new, empty one."""
        slot = self.next_free(key, owner) or self.add(key, None)
        slot.is_taken = True
        return slot
