"""The event loop on which one process plays all its episodes."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

_CLEANUP_SECONDS = 30


class Background:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None], on_done: Callable[[], None]) -> None:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._run, args=(self._loop,), name="vf-episodes", daemon=True).start()
        self._loop.call_soon_threadsafe(self._spawn, work, on_done)

    def cancel_all(self) -> None:
        """Return once the episodes have cleaned up."""
        if self._loop is not None:
            self._wait(self._cancel_all())

    def close(self, last: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if self._loop is not None:
            self.cancel_all()
            self._wait(last())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._loop = None

    @staticmethod
    def _run(loop: asyncio.AbstractEventLoop) -> None:
        while True:
            # asyncio lets these out of the loop when a task that a hook started raises one.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
                break
        loop.close()

    def _spawn(self, work: Coroutine[Any, Any, None], on_done: Callable[[], None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: on_done())

    async def _cancel_all(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def _wait(self, work: Coroutine[Any, Any, None]) -> None:
        assert self._loop
        with suppress(TimeoutError):  # a hook that blocks the loop must not keep pytest from ending
            asyncio.run_coroutine_threadsafe(work, self._loop).result(_CLEANUP_SECONDS)
