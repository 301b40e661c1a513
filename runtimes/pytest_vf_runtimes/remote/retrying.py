"""Waits while a platform has no room for another sandbox, or asks us to slow down."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pytest_vf.extend import notices

T = TypeVar("T")
FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0
_jitter = random.Random()  # tasks may seed the global generator
_last_success: dict[str, float] = {}


async def retry_while_busy(
    call: Callable[[], Awaitable[T]], means_wait: Callable[[Exception], bool], platform: str, seconds: float
) -> T:
    """Gives up when no such call has succeeded for this long, so a long queue that moves is waited for."""
    pause, start = FIRST_PAUSE, time.monotonic()
    while True:
        try:
            result = await call()
        except Exception as error:
            if (
                not means_wait(error)
                or time.monotonic() - max(start, _last_success.get(platform, 0)) > seconds
            ):
                raise
            if pause == FIRST_PAUSE:
                notices.info("waiting for %s, which is at a quota or a rate limit", platform)
            await asyncio.sleep(_jitter.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            _last_success[platform] = time.monotonic()
            return result
