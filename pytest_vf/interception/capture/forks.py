"""Model calls in a process that was forked from ours, as a worker of a `multiprocessing` pool is.

The child has copies of the wrappers and the captures, but not the thread that runs their pipelines, and what
it recorded would end with it. So its calls go to the gateway. One that cannot is refused, and the child tells
its parent through a page of memory that both share.
"""

import mmap
import pickle
import struct
from typing import Any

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


def make_errors_portable() -> None:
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
