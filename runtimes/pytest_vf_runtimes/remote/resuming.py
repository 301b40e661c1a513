"""Streams that outlast a dropped connection, on a platform that carries text and replays nothing.

Both directions state the offset of each piece, so each end skips what it has had. The sandbox keeps its
output until we confirm it, and sends it again when we ask after a drop.

    To the sandbox:    OFFSET SIZE CONFIRMED AGAIN, a line break, and SIZE bytes
    From the sandbox:  #OFFSET BASE64, and a line break
"""

import asyncio
import base64
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pytest_vf_runtimes.relay.ports import source_of
from pytest_vf_runtimes.remote import resuming_inside
from pytest_vf_runtimes.remote.streams import SdkStreams

T = TypeVar("T")
_LINE = re.compile(r"#(\d+) (\S*)")
_CONFIRM_BYTES = 1 << 20


class ResumableStreams(SdkStreams):
    """The streams of a Python that was started with `READ_PROGRAM`. `send` may deliver a piece twice."""

    def __init__(self, send: Callable[[bytes], Awaitable[object]]) -> None:
        super().__init__(self._send_piece)
        self._send_raw = send
        self._sent = 0
        self._received = 0
        self._confirmed = 0
        self._partial_line = ""
        self._wants_again = False
        self._is_ready = asyncio.Event()

    @property
    def can_resume(self) -> bool:
        """Whether the sandbox's end has started."""
        return self._is_ready.is_set()

    def add_text(self, text: str) -> None:
        """Add the process's stdout, which may be cut at any place."""
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        for line in filter(None, map(_LINE.fullmatch, lines)):  # after a drop, the first may lack its start
            self._is_ready.set()
            offset = int(line[1])
            if offset <= self._received:  # what follows a gap will come again
                data = base64.b64decode(line[2])[self._received - offset :]
                self._received += len(data)
                self.add("stdout", data)
        if self._received - self._confirmed > _CONFIRM_BYTES:
            self._has_data.set()

    async def resume(self, connect: Callable[[], Awaitable[T]]) -> T:
        """Connect again after a drop, and ask for the output that was missed."""
        self._partial_line = ""
        connection = await connect()
        self._wants_again = True
        self._has_data.set()
        return connection

    async def _send_piece(self, data: bytes) -> None:
        if not self.can_resume:
            await self._install()
        header = b"%d %d %d %d\n" % (self._sent, len(data), self._received, self._wants_again)
        self._sent += len(data)
        self._confirmed = self._received
        self._wants_again = False
        await self._send_raw(header + data)

    async def _install(self) -> None:
        """Start the sandbox's end, which then reads the next program as `READ_PROGRAM` does."""
        program = f"exec({source_of(resuming_inside)!r} + '\\nmain()', {{}})\nexec(eval(input()))"
        await self._send_raw(ascii(program).encode() + b"\n")
        await self._is_ready.wait()
