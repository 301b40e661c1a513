"""The host's end of the relay, which lets a sandbox with no network reach chosen ports of ours."""

import asyncio
import inspect
from collections.abc import Coroutine
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any, Protocol

import pytest_vf as vf
from pytest_vf.extend import Stream
from pytest_vf_runtimes import relay_inside
from pytest_vf_runtimes.relay_inside import CHUNK, CLOSE, CONNECT, DATA, HEADER, LISTEN, OPEN

_MAX_CONNECTIONS = 128


class Stdio(Protocol):
    async def read(self) -> tuple[Stream, bytes] | None: ...
    async def write(self, data: bytes) -> None: ...


@cache
def relay_source() -> str:
    return inspect.getsource(relay_inside)


class Relay:
    """What comes from inside is not trusted: it reaches only ports that `listen_for` was given."""

    ending = "The relay in the sandbox has ended."
    """What those who wait are told if it ends."""

    def __init__(self, stdio: Stdio) -> None:
        self._stdio = stdio
        self._ports: dict[int, asyncio.Future[int]] = {}
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._servers: list[asyncio.Server] = []
        self._own_numbers = count(1 << 31)  # clear of those that the inside gives out
        self._sending = asyncio.Lock()
        self._stderr = b""
        self._pump = asyncio.create_task(self._from_inside())

    async def listen_for(self, port: int) -> int:
        if port not in self._ports:
            self._ports[port] = asyncio.get_running_loop().create_future()
            await self.send(LISTEN, port)
        await self.while_alive(self._ports[port])
        return self._ports[port].result()

    async def expose(self, port: int) -> int:
        async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._writers[number := next(self._own_numbers)] = writer
            await self.send(CONNECT, number, str(port).encode())
            self._carry(number, reader)

        self._servers.append(server := await asyncio.start_server(accept, "127.0.0.1", 0))
        return int(server.sockets[0].getsockname()[1])

    async def while_alive(self, awaited: asyncio.Future[Any]) -> None:
        await asyncio.wait([awaited, self._pump], return_when=asyncio.FIRST_COMPLETED)
        if not awaited.done():
            raise vf.Fault("runtime", f"{self.ending} {self.last_output}".strip())

    @property
    def last_output(self) -> str:
        return self._stderr.decode(errors="replace").strip()

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        tasks = [self._pump, *self._tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def send(self, kind: int, number: int, data: bytes = b"") -> None:
        async def whole() -> None:
            async with self._sending:
                await self._stdio.write(HEADER.pack(kind, number, len(data)) + data)

        await asyncio.shield(self._start(whole()))  # half a frame would garble all that follows

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _carry(self, number: int, reader: asyncio.StreamReader) -> None:
        self._start(self._to_inside(number, reader))

    async def _from_inside(self) -> None:
        received = bytearray()
        try:
            while piece := await self._stdio.read():
                if piece[0] == "stdout":
                    received += piece[1]
                else:
                    self._stderr = (self._stderr + piece[1])[-1500:]
                while len(received) >= HEADER.size:
                    kind, number, size = HEADER.unpack_from(received)
                    if size > CHUNK:
                        return
                    if len(received) < (end := HEADER.size + size):
                        break
                    data = bytes(received[HEADER.size : end])
                    del received[:end]
                    await self.obey(kind, number, data)
        finally:
            for writer in self._writers.values():
                writer.close()

    async def obey(self, kind: int, number: int, data: bytes) -> None:
        if kind == LISTEN:
            self._ports[number].set_result(int(data))
        elif kind == OPEN:
            await self._open(number, int(data))
        elif kind == DATA and (writer := self._writers.get(number)):
            writer.write(data)
            with suppress(OSError):
                await writer.drain()
        elif kind == CLOSE and number in self._writers:
            self._writers.pop(number).close()

    async def _open(self, number: int, port: int) -> None:
        if port in self._ports and number not in self._writers and len(self._writers) < _MAX_CONNECTIONS:
            with suppress(OSError):
                reader, self._writers[number] = await asyncio.open_connection("127.0.0.1", port)
                self._carry(number, reader)
                return
        self._start(self.send(CLOSE, number))  # awaited here, it could wait on an inside that waits on us

    async def _to_inside(self, number: int, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while data := await reader.read(CHUNK):
                await self.send(DATA, number, data)
        await self.send(CLOSE, number)
