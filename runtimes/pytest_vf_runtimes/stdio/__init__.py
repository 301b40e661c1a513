"""Sandboxes that one command of the host starts, and that are driven through its stdin and stdout."""

import asyncio
import os
import shutil
import subprocess
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from secrets import token_hex
from typing import ClassVar

import pytest_vf as vf
from pytest_vf_runtimes import cleanup, relay_inside
from pytest_vf_runtimes.host_process import HostProcess
from pytest_vf_runtimes.stdio import commands_inside
from pytest_vf_runtimes.stdio.commands import CommandClient
from pytest_vf_runtimes.stdio.served import ServedRuntime, source_of

_BOOT = (
    f"import sys; relay = sys.modules[{relay_inside.__name__!r}] = type(sys)('relay');"
    "exec(sys.argv[1], vars(relay)); exec(sys.argv[2])"
)
_START_SECONDS, _STOP_SECONDS = 120, 30


class StdioRuntime(ServedRuntime):
    """A subclass says only how to run a command as the first process of a new sandbox."""

    launcher: ClassVar[str]
    scratch = "/.vf"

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
        first = [self.python, "-I", "-S", "-c", _BOOT, source_of(relay_inside), source_of(commands_inside)]
        argv = [*self.command(mounts), *first, self.workdir, self.scratch]
        # With no tag, since it ends by itself when our pipe closes, and must be left to clean up.
        self._outer = HostProcess(["env", "-u", cleanup.TAG, *argv], "/", self.host_env(), token_hex(8))
        self._command_client = CommandClient(self._outer)
        try:
            await asyncio.wait_for(self._command_client.ready(), _START_SECONDS)
        except vf.Fault:
            said = self._command_client.last_output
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


def refusal_of(sandbox: vf.Sandbox, *unsupported: str) -> str | None:
    return next((f"cannot give the task its {name}" for name in unsupported if getattr(sandbox, name)), None)
