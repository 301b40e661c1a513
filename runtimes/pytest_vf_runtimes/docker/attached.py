"""The streams of a container or of a command in one, read and written on the event loop."""

import asyncio
import socket
import ssl
import struct
from contextlib import suppress
from typing import Any

from pytest_vf.extend import Stream
from pytest_vf_runtimes.readiness import readable

_HEADER = struct.Struct("!BxxxI")  # the engine's own: 1 for stdout or 2 for stderr, and the length
_WOULD_BLOCK = (BlockingIOError, TimeoutError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_CHUNK = 1 << 18


class Attached:
    """Wraps a connection as the SDK gives it: a plain or TLS socket, maybe inside a file object."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._socket = getattr(connection, "_sock", connection)
        self._socket.setblocking(False)
        self._buffer = bytearray()
        self._writing = asyncio.Lock()
        self.closed = False
        self.ended = False
        """Whether the engine stopped sending before we closed the connection."""

    async def read(self) -> tuple[Stream, bytes] | None:
        if not await self._fill(_HEADER.size):
            return None
        stream, size = _HEADER.unpack_from(self._buffer)
        end = _HEADER.size + size
        if not await self._fill(end):
            return None
        data = bytes(self._buffer[_HEADER.size : end])
        del self._buffer[:end]
        return "stdout" if stream == 1 else "stderr", data

    async def _fill(self, size: int) -> bool:
        """Receive until the buffer holds this many bytes. Return False if the connection ends first."""
        while len(self._buffer) < size:
            await asyncio.sleep(0)  # endless output must not keep the loop, and its timeouts, from running
            try:
                data = self._socket.recv(_CHUNK)
            except _WOULD_BLOCK:
                await readable([self._socket.fileno()])
                continue
            except OSError:
                data = b""
            if not data:
                self.ended = not self.closed
                return False
            self._buffer += data
        return True

    async def write(self, data: bytes) -> None:
        async with self._writing:
            while data:
                try:
                    sent = self._socket.send(data[:_CHUNK])
                    data = data[sent:]
                except _WOULD_BLOCK:
                    await asyncio.sleep(0.002)
                except OSError:
                    return

    def close_stdin(self) -> None:
        # SSLSocket.shutdown would also stop decrypting what we still have to read.
        kind: Any = socket.socket if isinstance(self._socket, ssl.SSLSocket) else type(self._socket)
        with suppress(OSError):
            kind.shutdown(self._socket, socket.SHUT_WR)

    def close(self) -> None:
        self.closed = True
        with suppress(OSError, AttributeError):
            self._connection._response.close()
        self._socket.close()
