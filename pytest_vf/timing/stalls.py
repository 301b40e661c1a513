"""Notices when code blocks the event loop, so that the other episodes are not charged for that time."""

import asyncio
import inspect
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType

_BEAT = 0.02
_LONGEST_BEAT = 1.5 * _BEAT
_IS_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PLUMBING = ("asyncio", "pytest_vf", "pytest_vf_harnesses", "pytest_vf_runtimes")
HEARTBEAT: "ContextVar[Heartbeat | None]" = ContextVar("vf_heartbeat", default=None)


class Heartbeat:
    """Beats on the running loop. Whatever delays a beat is a stall."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._last = time.monotonic()
        self._steady = 0.0
        self._beat()

    def steady_time(self) -> float:
        """Return the time in seconds, by a clock that stands still during a stall."""
        return self._steady + min(time.monotonic() - self._last, _LONGEST_BEAT)

    @property
    def stalled_for(self) -> float:
        return max(0, time.monotonic() - self._last - _LONGEST_BEAT)

    def blocker(self) -> FrameType | None:
        """Find the user's async function that is blocking the loop. Call this from another thread."""
        found = None
        for frame, _ in traceback.walk_stack(sys._current_frames().get(self._thread)):
            if frame.f_globals.get("__name__", "").partition(".")[0] not in _PLUMBING:
                found = frame
            elif frame.f_code.co_flags & _IS_ASYNC or frame.f_code.co_name == "_run":
                break  # a helper of ours, such as a scorer, is plain, and is charged to its caller
        return found if found and found.f_code.co_flags & _IS_ASYNC else None

    def stop(self) -> None:
        self._next.cancel()

    def _beat(self) -> None:
        self._steady = self.steady_time()
        self._last = time.monotonic()
        self._next = self._loop.call_later(_BEAT, self._beat)


def steady_timer() -> Callable[[], float]:
    """Return a source of time that skips stalls, or plain time if the loop has no heartbeat."""
    heartbeat = HEARTBEAT.get()
    return heartbeat.steady_time if heartbeat else time.monotonic
