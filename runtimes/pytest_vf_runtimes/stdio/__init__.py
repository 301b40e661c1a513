"""Sandboxes that one command of the host starts, and that are driven through its stdin and stdout."""

import asyncio
import inspect
import json
import os
import shutil
import subprocess
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from secrets import token_hex
from typing import ClassVar

import pytest_vf as vf
from pytest_vf.extend import check_size, in_thread
from pytest_vf_runtimes import janitor, relay_inside
from pytest_vf_runtimes.host_process import HostProcess
from pytest_vf_runtimes.stdio import commands_inside, files_inside
from pytest_vf_runtimes.stdio.commands import CommandClient

_BOOT = (
    f"import sys; relay = sys.modules[{relay_inside.__name__!r}] = type(sys)('relay');"
    "exec(sys.argv[1], vars(relay)); exec(sys.argv[2])"
)
_START_SECONDS, _STOP_SECONDS = 120, 30
_source = cache(inspect.getsource)


class StdioRuntime(vf.Runtime):
    """A subclass says only how to run a command as the first process of a new sandbox."""

    launcher: ClassVar[str]
    python = "python3"
    scratch = "/.vf"
    _command_client: CommandClient

    def __init__(self, sandbox: vf.Sandbox) -> None:
        super().__init__(sandbox)
        self.workdir = sandbox.workdir or "/workspace"
        self._outer: HostProcess | None = None

    @abstractmethod
    def command(self, mounts: Mapping[str, Path]) -> list[str]:
        """All that stands before the first process's argv. `mounts` are to be read-only."""

    def diagnose(self) -> str:
        return self.call("--version").splitlines()[0]

    @classmethod
    def call(cls, *arguments: str | Path) -> str:
        """Run the launcher for something that every episode depends on."""
        if shutil.which(cls.launcher) is None:
            raise vf.Fault("runtime", f"{cls.launcher} is not on the PATH. Install it.", fatal=True)
        done = subprocess.run(
            [cls.launcher, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL
        )
        if done.returncode:
            raise vf.Fault("runtime", f"{cls.launcher} failed: {done.stderr.strip()[-1500:]}", fatal=True)
        return done.stdout.strip()

    async def prepare(self) -> vf.Platform:
        return vf.Platform.of_host()

    async def start(self, programs: Sequence[Path] = ()) -> list[str]:
        mounts = {f"/opt/vf/{number}/{path.name}": path for number, path in enumerate(programs)}
        first = [self.python, "-I", "-S", "-c", _BOOT, _source(relay_inside), _source(commands_inside)]
        argv = [*self.command(mounts), *first, self.workdir, self.scratch]
        # With no tag, since it ends by itself when our pipe closes, and must be left to clean up.
        self._outer = HostProcess(["env", "-u", janitor.TAG, *argv], "/", self.host_env(), token_hex(8))
        self._command_client = CommandClient(self._outer)
        try:
            await asyncio.wait_for(self._command_client.ready(), _START_SECONDS)
        except vf.Fault:
            said = self._command_client.last_words
            problem = f"{self.launcher} did not start a sandbox, whose image needs sh and python3: {said}"
            raise vf.Fault("runtime", problem, fatal=self.sandbox.image is None) from None
        return list(mounts)

    def host_env(self) -> Mapping[str, str]:
        """For the launcher, which must pass none of it on."""
        return os.environ

    async def stop(self) -> None:
        if self._outer:
            await self._command_client.close()
            await self._outer.communicate(_STOP_SECONDS)
            await self._outer.close()

    async def start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> vf.Process:
        return await self._command_client.spawn(self.workdir, argv, {**self.sandbox.env, **env})

    async def reach(self, port: int) -> int:
        return await self._command_client.listen_for(port)

    async def expose(self, port: int) -> int:
        return await self._command_client.expose(port)

    async def put(self, entries: Sequence[vf.Entry]) -> None:
        process = await self._mover()
        for entry in entries:
            data = await in_thread(entry.data.read_bytes) if isinstance(entry.data, Path) else entry.data
            header = [str(entry.path), None if data is None else len(data), entry.mode, entry.link]
            await process.write(json.dumps(header).encode() + b"\n" + (data or b""))
        _raise_for((await process.communicate()).exit_code, entries[0].path if entries else None)

    async def get(self, path: PurePosixPath) -> list[vf.Entry]:
        process = await self._mover(str(path))
        entries: list[vf.Entry] = []
        received, total = bytearray(), 0
        try:
            while piece := await process.read():
                received += piece[1] if piece[0] == "stdout" else b""
                while (start := received.find(b"\n") + 1) > 0:
                    name, size, mode = json.loads(received[:start])
                    check_size(path, total + (size or 0), len(entries))
                    if len(received) < (end := start + (size or 0)):
                        break
                    if (inner := PurePosixPath(name)).is_absolute() or ".." in inner.parts:
                        raise vf.Fault(
                            "runtime", "The sandbox named a file outside the folder that was asked for."
                        )
                    entries.append(
                        vf.Entry(
                            inner, None if size is None else bytes(received[start:end]), bool(mode & 0o100)
                        )
                    )
                    total += end - start
                    del received[:end]
                check_size(path, len(received) // 2, 0)
        except BaseException:
            with suppress(vf.Fault):
                await process.kill()
            raise
        _raise_for(await process.wait(), path)
        return entries

    async def _mover(self, *arguments: str) -> vf.Process:
        return await self._command_client.spawn(
            "/", [self.python, "-I", "-S", "-c", _source(files_inside), *arguments], {}
        )


def _raise_for(code: int, path: PurePosixPath | None) -> None:
    if code:
        raise OSError(code, os.strerror(code), str(path))


def refusal_of(sandbox: vf.Sandbox, *unsupported: str) -> str | None:
    return next((f"cannot give the task its {name}" for name in unsupported if getattr(sandbox, name)), None)
