"""A process in a runtime, and how its output is gathered."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from pytest_vf.timing.clock import TimeLimit

Stream = Literal["stdout", "stderr"]
KEPT_BYTES = 4 << 20
"""How much of each stream is kept: half from its start and half from its end."""
FATAL_BYTES = 256 << 20
"""A command that prints more than this is killed."""
_TIMED_OUT = 124  # as timeout(1) reports it
_KILLED = 137  # as a shell reports it


class Process(ABC):
    """A running command in a runtime, as `Runtime.spawn` returns it."""

    @abstractmethod
    async def read(self) -> tuple[Stream, bytes] | None:
        """Return the next piece of output, or None once the process has ended."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Send to its stdin. What an ended process cannot take is dropped."""

    @abstractmethod
    async def close_stdin(self) -> None:
        """Close its stdin, so that it reads the end of its input."""

    @abstractmethod
    async def wait(self) -> int:
        """Return its exit code, which is 128 + N after signal N. Read the output first, or it may block."""

    @abstractmethod
    async def kill(self) -> None:
        """End it and all that it started."""

    async def communicate(self, timeout: float | None = None) -> "Result":
        """Close its stdin and collect its output until it ends. At the timeout it is killed."""
        outputs = {"stdout": _Output(), "stderr": _Output()}
        exit_code = await drain(self, lambda stream, data: outputs[stream].add(data), timeout, FATAL_BYTES)
        longest = max(output.total for output in outputs.values())
        timed_out = exit_code is None and longest <= FATAL_BYTES
        if exit_code is None:
            exit_code = _TIMED_OUT if timed_out else _KILLED
        return Result(
            exit_code, outputs["stdout"].text(), outputs["stderr"].text(), timed_out, longest > KEPT_BYTES
        )


async def drain(
    process: Process,
    take: Callable[[Stream, bytes], object],
    timeout: float | None = None,
    most_bytes: float = math.inf,
    feeding: asyncio.Task[None] | None = None,
) -> int | None:
    """Give each piece of a process's output to `take`, and return its exit code.

    At the timeout, or once a stream is over `most_bytes`, the process is killed and None is returned. Any
    error kills it too. Its stdin is closed at once, unless a task is `feeding` it. That task ends with it.
    """
    sizes = {"stdout": 0, "stderr": 0}
    exit_code = None
    try:
        async with TimeLimit(timeout) as timer:
            if not feeding:
                await process.close_stdin()
            while piece := await process.read():
                stream, data = piece
                take(stream, data)
                sizes[stream] += len(data)
                if sizes[stream] > most_bytes:
                    return None
            exit_code = await process.wait()
    except TimeoutError:
        if not timer.expired():
            raise
    finally:
        if feeding:
            feeding.cancel()
        if exit_code is None:
            await process.kill()
    return exit_code


@dataclass(frozen=True)
class Result:
    """How a command ended, and what it printed."""

    exit_code: int
    stdout: str
    stderr: str
    timed_out: bool = False
    truncated: bool = False
    """Whether the output was too long, so that its middle is left out."""


class _Output:
    """The start and the end of one stream."""

    def __init__(self) -> None:
        self.head = bytearray()
        self.tail = bytearray()
        self.total = 0

    def add(self, data: bytes) -> None:
        room = KEPT_BYTES // 2 - len(self.head)
        self.head += data[:room]
        self.tail += data[room:]
        del self.tail[: -KEPT_BYTES // 2]
        self.total += len(data)

    def text(self) -> str:
        gap = ""
        if self.total > KEPT_BYTES:
            gap = f"\n[output truncated: {self.total - KEPT_BYTES} bytes left out]\n"
        return (self.head + gap.encode() + self.tail).decode(errors="replace")
