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
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.conventions import DEFAULT_WORKDIR, program_paths
from pytest_vf_runtimes.host_process import HostProcess
from pytest_vf_runtimes.relay.command_client import READ_PROGRAM, CommandClient
from pytest_vf_runtimes.relay.relayed_runtime import RelayedRuntime

_START_SECONDS = 120
_STOP_SECONDS = 30


class StdioRuntime(RelayedRuntime):
    """A runtime whose sandbox has the relay as its first process. A subclass says how to start that."""

    launcher: ClassVar[str]
    """The host's program that makes sandboxes, such as `podman`."""
    scratch = "/.vf"

    def __init__(self, sandbox: vf.Sandbox) -> None:
        super().__init__(sandbox)
        self.workdir = sandbox.workdir or DEFAULT_WORKDIR
        self._launched: HostProcess | None = None

    @abstractmethod
    def command(self, mounts: Mapping[str, Path]) -> list[str]:
        """Return the words that stand before the first process's argv. `mounts` must be read-only."""

    def diagnose(self) -> str:
        return self.call("--version").splitlines()[0]

    @classmethod
    def call(cls, *arguments: str | Path) -> str:
        """Run the launcher and return its output. A failure is fatal, since every episode needs it."""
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
        mounts = program_paths(programs)
        argv = [*self.command(mounts), self.python, *READ_PROGRAM]
        # With no tag, since it ends by itself when our pipe closes, and must be left to clean up.
        self._launched = HostProcess(["env", "-u", cleanup.TAG, *argv], "/", self.host_env(), token_hex(8))
        self._command_client = CommandClient(self._launched)
        folders = [str(self.workdir), str(self.scratch)]
        try:
            await asyncio.wait_for(self._command_client.start_server(folders), _START_SECONDS)
        except vf.Fault:
            output = self._command_client.last_output
            problem = f"{self.launcher} did not start a sandbox, whose image needs sh and python3: {output}"
            raise vf.Fault("runtime", problem, fatal=self.sandbox.image is None) from None
        return list(mounts)

    def host_env(self) -> Mapping[str, str]:
        """Return the launcher's variables. It must pass none of them on to the sandbox."""
        return os.environ

    async def stop(self) -> None:
        if self._launched:
            await self._command_client.close()
            await self._launched.communicate(_STOP_SECONDS)
            await self._launched.close()
