"""A time limit that can be paused.

A clock counts while nothing holds it. A new clock has one hold, `running()` lifts one, and `paused()` adds
one. So a hook with a limit of 10 s that works for 3 s and then waits 60 s inside `paused()` has used 3 s.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from types import coroutine
from typing import Any, NamedTuple, TypeVar

from pytest_vf.timing.stalls import steady_timer

T = TypeVar("T")
_RESOLUTION = 0.001
HOOK_CLOCK: "ContextVar[Clock | None]" = ContextVar("vf_hook_clock", default=None)
"""The clock of the running hook. It stops while the hook waits for something with a limit of its own."""
EPISODE_CLOCK: "ContextVar[Clock | None]" = ContextVar("vf_episode_clock", default=None)
"""The clock of the whole episode. It stops while a model call waits for a rate limit."""
TASK_CLOCK: "ContextVar[Clock | None]" = ContextVar("vf_task_clock", default=None)
"""The clock of a task's own limit, during a model call. Only the attempt that is answered counts."""


def _do_nothing() -> None:
    pass


class Clock:
    """Counts while it is running, is not paused, and the event loop is not stalled."""

    def __init__(self, seconds: float | None, on_expiry: Callable[[], None] = _do_nothing) -> None:
        self._limit = seconds
        self._on_expiry = on_expiry
        self._now = steady_timer()
        self.has_run = False
        self._holds = 1
        self._counted = 0.0
        self._since = 0.0
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def used(self) -> float:
        if self._holds:
            return self._counted
        return self._counted + (self._now() - self._since)

    def running(self) -> "_Held":
        self.has_run = True
        return _Held(self, -1)

    def paused(self) -> "_Held":
        return _Held(self, +1)

    def charging(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Wrap `work`, so that a stall which it causes itself does count against the limit."""
        return work if self._limit is None else self._in_real_time(work)

    @coroutine
    def _in_real_time(self, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
        # This does what `await` does, but switches to real time for each step that `work` takes.
        steady = self._now
        resume = work.send
        value = None
        while True:
            self._count_by(time.monotonic)
            try:
                awaited = resume(value)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                self._count_by(steady)
                if self._limit is not None and self._counted >= self._limit:
                    self._ring()
            try:
                value = yield awaited
                resume = work.send
            except BaseException as error:
                value = error
                resume = work.throw

    def add(self, seconds: float) -> None:
        """Count time that did not pass here, or take time back with a negative number."""
        self._counted += seconds
        self._ring()

    def stop(self) -> None:
        self._limit = None
        self._on_expiry = _do_nothing
        self.hold(+1)
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None

    def hold(self, change: int) -> None:
        """Add a hold with +1, or lift one with -1. The clock counts while it has none."""
        if self._holds and self._holds + change:  # it stands still before and after
            self._holds += change
            return
        now = self._now()
        if not self._holds:
            self._counted += now - self._since
        self._since = now
        self._holds += change
        # An alarm is left set through a pause, since one that rings early costs less than many new ones.
        if self._limit is not None and not self._holds and not self._alarm:
            self._alarm = asyncio.get_running_loop().call_later(self._limit - self._counted, self._ring)

    def _count_by(self, timer: Callable[[], float]) -> None:
        """Go on counting with another source of time."""
        if not self._holds:
            self._counted = self.used
            self._since = timer()
        self._now = timer

    def _ring(self) -> None:
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        if self._limit is not None and self.used >= self._limit - _RESOLUTION:
            on_expiry = self._on_expiry
            self.stop()
            on_expiry()
        else:  # it was paused, or the loop was stalled
            self.hold(0)


class _Held(NamedTuple):
    """A context in which a clock has one hold more, or one less."""

    clock: Clock
    change: int

    def __enter__(self) -> None:
        self.clock.hold(self.change)

    def __exit__(self, *_: object) -> None:
        self.clock.hold(-self.change)


class TimeLimit:
    """A timeout like `asyncio.timeout`, whose clock `paused(scope)` can stop from inside the block."""

    def __init__(self, seconds: float | None, scope: ContextVar[Clock | None] | None = None) -> None:
        timer = asyncio.timeout(None)
        self._timer = timer
        self._clock = Clock(seconds, lambda: timer.reschedule(0))
        self._scope = scope

    async def __aenter__(self) -> asyncio.Timeout:
        self._token = self._scope and self._scope.set(self._clock)
        self._clock.hold(-1)
        return await self._timer.__aenter__()

    async def __aexit__(self, *ending: Any) -> None:
        self._clock.stop()
        if self._scope and self._token:
            self._scope.reset(self._token)
        await self._timer.__aexit__(*ending)


def paused(scope: ContextVar[Clock | None]) -> AbstractContextManager[None]:
    """Pause the clock of this scope for the length of a `with` block, if there is one."""
    clock = scope.get()
    return clock.paused() if clock else nullcontext()


@contextmanager
def taken_back_on(error: type[Exception], scope: ContextVar[Clock | None]) -> Iterator[None]:
    """Have the clock of this scope forget the time of a `with` block that raises this error."""
    clock = scope.get()
    before = clock.used if clock else 0
    try:
        yield
    except error:
        if clock:
            clock.add(before - clock.used)
        raise
