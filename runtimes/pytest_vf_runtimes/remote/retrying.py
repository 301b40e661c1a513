"""Waits while a platform has no room for another sandbox, or asks us to slow down."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pytest_vf.extend import notices

T = TypeVar("T")
FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 15.0
_jitter = random.Random()  # tasks may seed the global generator
_last_success: dict[str, float] = {}


async def retry_while_busy(
    call: Callable[[], Awaitable[T]], means_wait: Callable[[Exception], bool], platform: str, seconds: float
) -> T:
    """Make a call, and make it again after each error that `means_wait`.

    It gives up when no call to the platform has succeeded for `seconds`, so a queue that moves is waited for.
    """
    pause = FIRST_PAUSE
    start = time.monotonic()
    while True:
        try:
            result = await call()
        except Exception as error:
            last_progress = max(start, _last_success.get(platform, 0))
            if not means_wait(error) or time.monotonic() - last_progress > seconds:
                raise
            if pause == FIRST_PAUSE:
                notices.info("waiting for %s, which is full, or at a quota or a rate limit", platform)
            await asyncio.sleep(_jitter.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            _last_success[platform] = time.monotonic()
            return result


async def retry_while_cut(call: Callable[[], Awaitable[T]], is_final: Callable[[Exception], bool]) -> T:
    """Make a call that is safe to repeat, and make it again for about a minute while it fails."""
    for pause in (0, 1, 2, 4, 8, 16, 32, 64):
        try:
            return await call()
        except Exception as error:
            if is_final(error):
                raise
        await asyncio.sleep(pause * FIRST_PAUSE)
    return await call()
