"""The host's end of the relay, which lets a sandbox with no network reach chosen ports of ours."""

import asyncio
import inspect
from contextlib import suppress
from functools import cache
from typing import Protocol

import pytest_vf as vf
from pytest_vf.agents.process import Stream
from pytest_vf_runtimes import relay_inside
from pytest_vf_runtimes.relay_inside import CHUNK, CLOSE, DATA, HEADER, LISTEN, OPEN

_MAX_CONNECTIONS = 128


class Stdio(Protocol):
    async def read(self) -> tuple[Stream, bytes] | None: ...
    async def write(self, data: bytes) -> None: ...


@cache
def relay_source() -> str:
    return inspect.getsource(relay_inside)


class Relay:
    """What comes from inside is not trusted: it reaches only ports that `listen_for` was given."""

    def __init__(self, stdio: Stdio) -> None:
        self._stdio = stdio
        self._ports: dict[int, asyncio.Future[int]] = {}
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._pump = asyncio.create_task(self._from_inside())

    async def listen_for(self, port: int) -> int:
        if port not in self._ports:
            self._ports[port] = asyncio.get_running_loop().create_future()
            await self._send(LISTEN, port)
        await asyncio.wait([self._ports[port], self._pump], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        if self._pump.done():
            raise vf.Fault("runtime", "The relay in the sandbox has ended.")
        return self._ports[port].result()

    async def close(self) -> None:
        tasks = [self._pump, *self._tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _send(self, kind: int, number: int, data: bytes = b"") -> None:
        await self._stdio.write(HEADER.pack(kind, number, len(data)) + data)

    async def _from_inside(self) -> None:
        received = bytearray()
        try:
            while piece := await self._stdio.read():
                received += piece[1] if piece[0] == "stdout" else b""
                while len(received) >= HEADER.size:
                    kind, number, size = HEADER.unpack_from(received)
                    if size > CHUNK:
                        return
                    if len(received) < (end := HEADER.size + size):
                        break
                    data = bytes(received[HEADER.size : end])
                    del received[:end]
                    await self._obey(kind, number, data)
        finally:
            for writer in self._writers.values():
                writer.close()

    async def _obey(self, kind: int, number: int, data: bytes) -> None:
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
                task = asyncio.create_task(self._to_inside(number, reader))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                return
        await self._send(CLOSE, number)

    async def _to_inside(self, number: int, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while data := await reader.read(CHUNK):
                await self._send(DATA, number, data)
        await self._send(CLOSE, number)
