"""A process that speaks JSON a line at a time, as MCP and ACP programs do."""

import json
from contextlib import suppress

from pytest_vf.records.messages import Json
from pytest_vf.sandbox.process import Process

_LONGEST_LINE = 64 << 20
_KEPT_STDERR = 2000


class JsonLines:
    """Talks to a process in JSON objects, one on each line of its stdin and stdout."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._pending = bytearray()
        self._stderr = b""

    @property
    def stderr(self) -> str:
        """The end of what the process has written to stderr."""
        return self._stderr.decode(errors="replace").strip()

    async def send(self, message: Json) -> None:
        """Write one message to the process."""
        await self._process.write(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Json | None:
        """Return the next message, or None once the process has ended. Other lines are skipped."""
        while True:
            while b"\n" in self._pending:
                end = self._pending.index(b"\n") + 1
                line = self._pending[:end]
                del self._pending[:end]
                with suppress(ValueError, RecursionError):
                    message = json.loads(line)
                    if isinstance(message, dict):
                        return message
            if len(self._pending) > _LONGEST_LINE:
                return None
            piece = await self._process.read()
            if piece is None:
                return None
            stream, data = piece
            if stream == "stdout":
                self._pending += data
            else:
                self._stderr = (self._stderr + data)[-_KEPT_STDERR:]

    async def close(self) -> None:
        """Close the process's stdin, which asks it to end."""
        await self._process.close_stdin()
