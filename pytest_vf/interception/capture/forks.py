"""Model calls in a process that was forked from ours, as a worker of a `multiprocessing` pool is.

The child has copies of the wrappers and the captures, but not the thread that runs their pipelines, and what
it recorded would end with it. So its calls go to the gateway. One that cannot is refused, and the child tells
its parent through a page of memory that both share.
"""

import mmap
import pickle
import struct
from typing import Any, NamedTuple

from pytest_vf.interception.capture.clients import Handling, Passed
from pytest_vf.interception.capture.destinations import (
    Address,
    Destinations,
    address_of,
    is_gateway,
    through_gateway,
)
from pytest_vf.interception.capture.recognition import Outbound, recognize
from pytest_vf.interception.capture.served import refusal

REFUSED = "was made in a forked process, from which it cannot be recorded. Use threads in place of processes."
_LAYOUT = struct.Struct("?Q255p")
"""Whether the parent takes calls, how many its children have refused, and the place of the last one."""
_REFUSALS = struct.calcsize("?0Q")


class SharedPage:
    """What a process and its forks tell each other."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LAYOUT.size)

    @property
    def takes_calls(self) -> bool:
        return bool(self._memory[0])

    @takes_calls.setter
    def takes_calls(self, value: bool) -> None:
        self._memory[0] = value

    def refusals(self) -> tuple[int, str]:
        """Give a number that grows with refused calls, and the place of the last one."""
        _, number, place = _LAYOUT.unpack(self._memory)
        return number, place.decode(errors="replace")

    def note_refusal(self, place: str) -> None:
        number, _ = self.refusals()
        self._memory[_REFUSALS:] = _LAYOUT.pack(True, number + 1, place.encode())[_REFUSALS:]


class Parent(NamedTuple):
    """The process that has the captures, as a fork of it sees that."""

    page: SharedPage
    destinations: Destinations

    def intercept(self, http: Outbound) -> Handling:
        """Decide what becomes of a request of the fork."""
        if not self.page.takes_calls:
            return None
        address = address_of(http.url)
        call = recognize(http, self.destinations)
        if call is None:
            return Passed() if self.destinations.is_providers_server(address) else None
        _make_errors_portable()
        if is_gateway(address):
            return None
        if url := through_gateway(http.url):
            return Passed(url=url)
        self.page.note_refusal(call.place)
        return refusal(call, f"this call {REFUSED}")

    def on_connection(self, address: Address) -> None:
        """Refuse a connection of the fork, if it goes around us to a provider."""
        if self.page.takes_calls and self.destinations.is_providers_server(address):
            _make_errors_portable()
            self.page.note_refusal(address.server)
            raise ConnectionRefusedError(f"pytest-vf ended the episode: this call {REFUSED}")


def _make_errors_portable() -> None:
    """Have this process send an exception that its parent could not unpickle as a `RuntimeError`.

    A `multiprocessing.Pool` waits for ever on such an exception, and SDKs raise them for HTTP errors.
    """
    from multiprocessing.reduction import ForkingPickler

    ForkingPickler.reducer_override = _reduce  # type: ignore[method-assign]


def _reduce(_: object, value: object) -> Any:
    if isinstance(value, BaseException):
        try:
            pickle.loads(pickle.dumps(value))
        except Exception:
            return RuntimeError, (f"{type(value).__name__}: {value}",)
    return NotImplemented
