"""Agents that no package index has, so that the user supplies the program."""

import os
from pathlib import Path
from typing import Any, ClassVar

import pytest_vf as vf
from pytest_vf.extend import in_thread


class Supplied(vf.Harness):
    """A harness whose program comes from `path`, or else from the image."""

    runs_commands = True

    executable: ClassVar[str]
    interpreter: ClassVar[str | None] = None
    """What runs the executable, if that is a script."""

    path: Path | None = None
    """The program on the host: one file, or a folder that has it in `bin`, such as a conda environment."""

    @classmethod
    def diagnose(cls, keys: dict[str, Any]) -> str:
        if copy := cls.from_config(keys)._copy():
            return f"your own copy, {copy}"
        return f"needs {cls.executable} in the image, or a `path`"

    async def install(self, platform: vf.Platform) -> Path | None:
        return await in_thread(self._copy)

    async def launcher(self, session: vf.Session) -> list[str]:
        """Return the command that starts the program in the runtime."""
        if self.path is None:
            found = await session.runtime.run(["sh", "-c", 'command -v "$0"', self.executable])
            if found.exit_code:
                problem = f"The image has no {self.executable} on its PATH."
                raise vf.Fault("harness", f"{problem} The harness's `path` names a copy of your own.")
            return [self.executable]
        script = self.in_bin(session, self.executable) or f"{session.program}"
        # A script's own `#!` line may name a path of the host.
        if self.interpreter and (interpreter := self.in_bin(session, self.interpreter)):
            return [interpreter, script]
        return [script]

    def in_bin(self, session: vf.Session, name: str) -> str | None:
        """Return where the runtime has this file of the `bin` in `path`, or None if there is no such file."""
        if self.path and (self.path.expanduser() / "bin" / name).is_file():
            return f"{session.program}/bin/{name}"
        return None

    def _copy(self) -> Path | None:
        if self.path is None:
            return None
        copy = self.path.expanduser().resolve()
        program = copy / "bin" / self.executable if copy.is_dir() else copy
        if not os.access(program, os.X_OK):
            raise vf.Fault("harness", f"The harness's `path` gives no program to run: {program}", fatal=True)
        return copy
