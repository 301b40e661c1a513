"""How many calls go to one model at once, and how often."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

Pace = Callable[[str, float], Awaitable[None]]
"""Waits until a request to the named model fits a cap of so many a minute."""
_STEP_UP = 0.1
_REFUSALS_TO_PAUSE = 3


class Throttle:
    """Limits concurrent requests. Each 429 lowers the limit by one, and ten answers raise it by one."""

    def __init__(self) -> None:
        self.limit = math.inf
        self._running = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._streak = 0
        """Answers in a row if above 0, and 429s in a row if below."""
        self._paused_until = 0.0

    async def acquire(self, *, is_retry: bool) -> None:
        """Wait until one more request may be sent. Call `release` when that has ended."""
        turn = asyncio.get_running_loop().create_future()
        if is_retry:
            self._waiting.appendleft(turn)
        else:
            self._waiting.append(turn)
        self._admit()
        try:
            await turn
            while time.monotonic() < self._paused_until:  # noqa: ASYNC110
                await asyncio.sleep(self._paused_until - time.monotonic())
        except BaseException:
            turn.cancel()
            if not turn.cancelled():  # it had been admitted
                self.release()
            raise

    def release(self) -> None:
        self._running -= 1
        self._admit()

    def answered(self) -> None:
        self._streak = max(self._streak, 0) + 1
        is_calm = self._streak > 2 * self.limit  # and then it doubles each round
        self.limit += 1 if is_calm else _STEP_UP

    def refused(self, retry_after: float) -> None:
        self._streak = min(self._streak, 0) - 1
        lower = self.limit - 1
        if self.limit >= 2 * self._running:  # so far above what runs that one less would change nothing
            lower = min(lower, self._running)
        self.limit = max(1, lower)
        if self._streak <= -_REFUSALS_TO_PAUSE:
            self._paused_until = max(self._paused_until, time.monotonic() + retry_after)

    def _admit(self) -> None:
        while self._waiting and self._running + 1 <= self.limit:
            with suppress(asyncio.InvalidStateError):  # it was cancelled while it waited
                self._waiting.popleft().set_result(None)
                self._running += 1


class RateLimiter:
    """Spaces requests evenly, since providers enforce a minute's limit over parts of a minute too."""

    def __init__(self) -> None:
        self._free_from: dict[str, float] = {}

    def book(self, model: str, per_minute: float) -> float:
        """Reserve the next free moment for a request, and return the seconds until then."""
        now = time.monotonic()
        start = max(now, self._free_from.get(model, now))
        self._free_from[model] = start + 60 / per_minute
        return start - now

    async def pace(self, model: str, per_minute: float) -> None:
        await asyncio.sleep(self.book(model, per_minute))
