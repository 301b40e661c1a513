"""Turns the ways in which platforms' SDKs give a process's streams into the relay's `Stdio`."""

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine
from typing import Any

from pytest_vf.extend import Stream

_LONGEST_SEND = 512 << 10


class SdkStreams:
    """The streams of a process on a platform.

    Each send is a request to the platform, so what is written meanwhile goes together in the next.
    """

    def __init__(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        self._send = send
        self._pieces: asyncio.Queue[tuple[Stream, bytes] | None] = asyncio.Queue()
        self._unsent = bytearray()
        self._has_data = asyncio.Event()
        self._has_room = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._has_ended = False
        self.end_with(self._keep_sending())

    def add(self, stream: Stream, data: bytes) -> None:
        self._pieces.put_nowait((stream, data))

    def follow(self, stdout: AsyncIterable[bytes], stderr: AsyncIterable[bytes]) -> None:
        """Add all the output that these two yield, and end with them."""

        async def copy(stream: Stream, source: AsyncIterable[bytes]) -> None:
            async for data in source:
                self.add(stream, data)

        async def both() -> None:
            async with asyncio.TaskGroup() as group:
                group.create_task(copy("stdout", stdout))
                group.create_task(copy("stderr", stderr))

        self.end_with(both())

    def end_with(self, work: Coroutine[Any, Any, object]) -> None:
        """Run `work`, and end the streams when it ends. Its error counts as the process's last output."""

        async def run() -> None:
            try:
                await work
            except Exception as error:
                cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
                self.add("stderr", f"\n{type(cause).__name__}: {cause}".encode(errors="replace"))
            finally:
                self._has_ended = True
                self._has_room.set()
                self._pieces.put_nowait(None)

        task = asyncio.create_task(run())
        self._tasks.append(task)
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it starts

    async def read(self) -> tuple[Stream, bytes] | None:
        return await self._pieces.get()

    async def write(self, data: bytes) -> None:
        while len(self._unsent) >= _LONGEST_SEND and not self._has_ended:
            self._has_room.clear()
            await self._has_room.wait()
        if not self._has_ended:
            self._unsent += data
            self._has_data.set()

    async def close(self) -> None:
        # An SDK's call that ends just as it is cancelled may swallow that, as `asyncio.wait_for` does.
        while running := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(running, timeout=1)

    async def _keep_sending(self) -> None:
        while await self._has_data.wait():
            data = bytes(self._unsent[:_LONGEST_SEND])
            del self._unsent[:_LONGEST_SEND]
            if not self._unsent:
                self._has_data.clear()
            self._has_room.set()
            await self._send(data)
