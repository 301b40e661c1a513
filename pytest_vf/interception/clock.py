"""The agent's time limit."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Clock:
    """Runs while the agent has the turn and is not waiting for the model."""

    def __init__(self, seconds: float | None, on_expiry: Callable[[], None]) -> None:
        self._left = seconds
        self._on_expiry = on_expiry
        self._holds = 1
        self._since = 0.0
        self._alarm: asyncio.TimerHandle | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._hold(-1)
        try:
            yield
        finally:
            self._hold(+1)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._hold(+1)
        try:
            yield
        finally:
            self._hold(-1)

    def stop(self) -> None:
        self._hold(+1)
        self._left, self._on_expiry = None, lambda: None

    def _hold(self, change: int) -> None:
        self._holds += change
        if self._left is None:
            return
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None
            self._left -= time.monotonic() - self._since
        if not self._holds:
            self._since = time.monotonic()
            self._alarm = asyncio.get_running_loop().call_later(self._left, self._on_expiry)
