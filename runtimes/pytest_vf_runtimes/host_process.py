"""A process of the host. Unlike asyncio's, it ends when it exits, even if a child keeps its pipes open."""

import asyncio
import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

import pytest_vf as vf
from pytest_vf.extend import Stream, in_thread, start_thread
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.conventions import IN_FOLDER
from pytest_vf_runtimes.readiness import readable, writable

_CHUNK = 1 << 20  # no less than a pipe holds


class HostProcess(vf.Process):
    def __init__(self, argv: Sequence[str], folder: str, env: Mapping[str, str], tag: str) -> None:
        self._tag = tag
        self._child = child = subprocess.Popen(
            ["/bin/sh", "-c", IN_FOLDER, folder, *argv],
            env={**env, cleanup.TAG: tag},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            start_new_session=True,
        )
        assert child.stdin
        assert child.stdout
        assert child.stderr
        self.group: int | None = child.pid
        """The id of its process group, for as long as that may have members."""
        self._stdin = child.stdin
        self._pipes: dict[Stream, IO[bytes]] = {"stdout": child.stdout, "stderr": child.stderr}
        self._drained: set[Stream] = set()
        for pipe in (self._stdin, *self._pipes.values()):
            os.set_blocking(pipe.fileno(), False)
        self._exit = asyncio.wrap_future(start_thread(self._wait))

    def _wait(self) -> int:
        code = self._child.wait()
        try:
            os.killpg(self._child.pid, 0)
        except OSError:  # the number is free now, and may come to mean a stranger's group
            self.group = None
        return code if code >= 0 else 128 - code

    async def read(self) -> tuple[Stream, bytes] | None:
        while len(self._drained) < len(self._pipes):
            pending = {name: pipe for name, pipe in self._pipes.items() if name not in self._drained}
            await readable([pipe.fileno() for pipe in pending.values()], or_when=self._exit)
            exited = self._exit.done()
            for name, pipe in pending.items():
                data = pipe.read(_CHUNK)  # None if it has nothing now, and b"" at its end
                if exited or data == b"":
                    self._drained.add(name)
                    asyncio.get_running_loop().add_reader(pipe, self._discard, pipe)
                if data:
                    self._pipes[name] = self._pipes.pop(name)  # the other stream is next
                    return name, data
        return None

    @staticmethod
    def _discard(pipe: IO[bytes]) -> None:
        """Drop what a background process prints. It would die of a closed pipe, or block on a full one."""
        if pipe.read(_CHUNK) == b"":
            asyncio.get_running_loop().remove_reader(pipe)
            pipe.close()

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with suppress(BrokenPipeError):
            while not self._stdin.closed:
                written = self._stdin.write(rest) or 0  # None if the pipe is full
                rest = rest[written:]
                if not rest:
                    return
                await writable(self._stdin.fileno())

    async def close_stdin(self) -> None:
        self._stdin.close()

    async def wait(self) -> int:
        return await asyncio.shield(self._exit)

    async def kill(self) -> None:
        await in_thread(cleanup.kill_tagged, self._tag, {self.group} if self.group else set())

    async def close(self) -> None:
        """Wait for it to end, and close its pipes."""
        await self.wait()
        self._drained.update(self._pipes)
        for pipe in (self._stdin, *self._pipes.values()):
            if not pipe.closed:
                asyncio.get_running_loop().remove_reader(pipe)
                pipe.close()
