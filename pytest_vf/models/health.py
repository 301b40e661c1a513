"""Tells a server that fails every call, which stops the run, from one that fails some."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pytest_vf.models.failures import Failure, Kind

LONGEST_WAIT = 900.0
"""How long a call, or the whole run, waits for a rate limit to lift."""
_FAILURES_TO_STOP = 8
_SILENCE_AT_FIRST = 7.0
_SILENCE_LATER = 120.0
"""For how many seconds a server may only fail: before its first answer, and after it."""
_REFUSALS_TO_STOP = 4
_REFUSAL_GRACE = 5.0


class Health:
    """The recent answers and failures of one server."""

    def __init__(self) -> None:
        self.has_answered = False
        self._in_flight = 0
        # These count from the last answer.
        self._failures = 0
        self._refusals = 0
        self._failing_since = 0.0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Record how the attempt in this block goes."""
        start = time.monotonic()
        self._in_flight += 1
        try:
            yield
        except Failure as failure:
            if failure.kind in (Kind.TRANSIENT, Kind.UNREACHABLE, Kind.RATE_LIMITED):
                if not self._failures:
                    self._failing_since = start
                self._failures += 1
            raise
        else:
            self.has_answered = True
            self._failures = 0
            self._refusals = 0
        finally:
            self._in_flight -= 1

    def is_down(self, failure: Failure) -> bool:
        """Whether no call should be retried any more."""
        silence = time.monotonic() - self._failing_since
        if failure.kind is Kind.RATE_LIMITED:
            return silence + failure.retry_after > LONGEST_WAIT
        if failure.kind is Kind.UNREACHABLE and not self.has_answered:
            return silence > _SILENCE_AT_FIRST / 2
        if failure.kind not in (Kind.TRANSIENT, Kind.UNREACHABLE) or self._in_flight:
            return False  # a slow model may yet answer
        allowed = _SILENCE_LATER if self.has_answered else _SILENCE_AT_FIRST
        return self._failures >= _FAILURES_TO_STOP and silence > allowed

    async def refuses_everything(self) -> bool:
        """Count a refusal, and return whether there have been several with no answer between them.

        It first waits for the calls in flight, since a prompt refused for its content comes back sooner.
        """
        self._refusals += 1
        deadline = time.monotonic() + _REFUSAL_GRACE
        while self._refusals >= _REFUSALS_TO_STOP:
            if not self._in_flight or time.monotonic() > deadline:
                return True
            await asyncio.sleep(0.05)
        return False
