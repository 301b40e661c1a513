"""An event loop on a thread of its own, for a driver that is not async."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_CLEANUP_SECONDS = 30
_LOOK_EVERY = 0.1
_LULL = 0.005
_LONGEST_BURST = 0.5


class BackgroundLoop:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run, name="vf-episodes", daemon=True).start()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def call(self, function: Callable[..., object], *args: object) -> None:
        self._loop.call_soon_threadsafe(function, *args)

    def clean_up(self, work: Coroutine[Any, Any, None], is_stalled: Callable[[], bool]) -> None:
        """Wait for `work`, but not for ever: a hook that blocks the loop must not keep a run from ending."""
        if is_stalled():
            work.close()
            return
        future = self.submit(work)
        for _ in range(round(_CLEANUP_SECONDS / _LOOK_EVERY)):
            if wait([future], _LOOK_EVERY).done or is_stalled():
                break

    def wait_for_a_lull(self) -> None:
        """Wait until the loop is mostly idle, but for half a second at most."""
        lull = self.submit(_lull())
        wait([lull], _LONGEST_BURST)
        lull.cancel()

    def close(self) -> None:
        self.call(self._loop.stop)

    def _run(self) -> None:
        while True:
            # asyncio lets these out of the loop when a task that a hook started raises one.
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
                break
        self._loop.close()


async def _lull() -> None:
    is_busy = True
    while is_busy:
        before = time.thread_time()
        await asyncio.sleep(_LULL)
        is_busy = time.thread_time() - before > _LULL / 5


async def cancel_all(tasks: set[asyncio.Task[Any]]) -> None:
    """Cancel the tasks, and return once they have cleaned up."""
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
