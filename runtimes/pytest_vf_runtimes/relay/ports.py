"""The host's end of the relay, as far as it carries TCP connections. The package's docstring explains it."""

import asyncio
import inspect
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any, Protocol, TypeVar

import pytest_vf as vf
from pytest_vf.extend import Stream
from pytest_vf_runtimes.relay.ports_inside import CHUNK, CLOSE, CONNECT, DATA, HEADER, LISTEN, OPEN

T = TypeVar("T")
source_of = cache(inspect.getsource)
_MAX_CONNECTIONS = 128
_KEPT_STDERR = 1500


class Stdio(Protocol):
    """The streams of the process that is the sandbox's end of the relay."""

    async def read(self) -> tuple[Stream, bytes] | None: ...
    async def write(self, data: bytes) -> None: ...


class Relay:
    """Joins ports of the host's loopback to ports of a sandbox's.

    What comes from inside is not trusted: it reaches only ports that `listen_for` was given.
    """

    end_message = "The relay in the sandbox has ended."
    """The message of the `Fault` that waiting callers get if the sandbox's end is gone."""

    def __init__(self, stdio: Stdio) -> None:
        self._stdio = stdio
        self._ports: dict[int, asyncio.Future[int]] = {}
        """For each port of the host that may be reached, the port inside that leads to it."""
        self._writers: dict[int, asyncio.StreamWriter] = {}
        """The open connections, by their numbers."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._servers: list[asyncio.Server] = []
        self._own_numbers = count(1 << 31)  # clear of those that the inside gives out
        self._sending = asyncio.Lock()
        self._stderr = b""
        self._receiving = asyncio.create_task(self._receive())

    async def listen_for(self, port: int) -> int:
        """Return a port in the sandbox that leads to this port of the host."""
        if port not in self._ports:
            self._ports[port] = asyncio.get_running_loop().create_future()
            await self.send(LISTEN, port)
        return await self.while_alive(self._ports[port])

    async def expose(self, port: int) -> int:
        """Return a port of the host that leads to this port in the sandbox."""

        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            number = next(self._own_numbers)
            self._writers[number] = writer
            await self.send(CONNECT, number, str(port).encode())
            self._start(self._copy_to_inside(number, reader))

        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    async def while_alive(self, awaited: asyncio.Future[T]) -> T:
        """Wait for a future, or raise a `Fault` if the sandbox's end is gone first."""
        either: list[asyncio.Future[Any]] = [awaited, self._receiving]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not awaited.done():
            raise vf.Fault("runtime", f"{self.end_message} {self.last_output}".strip())
        return awaited.result()

    @property
    def last_output(self) -> str:
        """The last of what the sandbox's end, or the command that started it, wrote to stderr."""
        return self._stderr.decode(errors="replace").strip()

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        tasks = [self._receiving, *self._tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def send(self, kind: int, number: int, data: bytes = b"") -> None:
        """Send one frame."""

        async def write() -> None:
            async with self._sending:
                await self._stdio.write(HEADER.pack(kind, number, len(data)) + data)

        await asyncio.shield(self._start(write()))  # half a frame would garble all that follows

    async def handle(self, kind: int, number: int, data: bytes) -> None:
        """Act on one frame from the sandbox."""
        if kind == LISTEN:
            self._ports[number].set_result(int(data))
        elif kind == OPEN:
            await self._open(number, int(data))
        elif kind == DATA and number in self._writers:
            writer = self._writers[number]
            writer.write(data)
            with suppress(OSError):
                await writer.drain()
        elif kind == CLOSE and number in self._writers:
            self._writers.pop(number).close()

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run something in the background, until it ends or the relay is closed."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _receive(self) -> None:
        """Cut the sandbox's stdout into frames and handle them, until it ends."""
        received = bytearray()
        try:
            while piece := await self._stdio.read():
                stream, output = piece
                if stream == "stdout":
                    received += output
                else:
                    self._stderr = (self._stderr + output)[-_KEPT_STDERR:]
                while len(received) >= HEADER.size:
                    kind, number, size = HEADER.unpack_from(received)
                    if size > CHUNK:  # our program sends no such frame, and it could fill our memory
                        return
                    end = HEADER.size + size
                    if len(received) < end:
                        break
                    data = bytes(received[HEADER.size : end])
                    del received[:end]
                    await self.handle(kind, number, data)
        finally:
            for writer in self._writers.values():
                writer.close()

    async def _open(self, number: int, port: int) -> None:
        """Connect to a port of the host on the sandbox's behalf, or tell it that we will not."""
        if port in self._ports and number not in self._writers and len(self._writers) < _MAX_CONNECTIONS:
            with suppress(OSError):
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
                self._writers[number] = writer
                self._start(self._copy_to_inside(number, reader))
                return
        self._start(self.send(CLOSE, number))  # awaited here, it could wait on an inside that waits on us

    async def _copy_to_inside(self, number: int, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while data := await reader.read(CHUNK):
                await self.send(DATA, number, data)
        await self.send(CLOSE, number)
