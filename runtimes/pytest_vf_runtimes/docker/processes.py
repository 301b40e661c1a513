"""A command in a container."""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import count
from secrets import token_hex
from typing import Any, Self

import pytest_vf as vf
from pytest_vf.extend import Stream
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.conventions import IN_FOLDER, KILL_SECONDS, kill_command
from pytest_vf_runtimes.docker import engine
from pytest_vf_runtimes.docker.attached import Attached
from pytest_vf_runtimes.docker.containers import SandboxContainer

# The SDK loses output that arrives with the HTTP headers, so the command waits for our first line.
_LAUNCH = f"read -r _ && {IN_FOLDER}"
_KILLED = 137


class DockerProcess(vf.Process):
    def __init__(
        self, container: SandboxContainer, exec_id: str, streams: Attached, tag: str, user: str
    ) -> None:
        self._container = container
        self._id = exec_id
        self._streams = streams
        self._tag = tag
        self._user = user
        self._first_output: bytes | None = None
        self._got_input = False

    @classmethod
    async def start(
        cls, container: SandboxContainer, folder: str, argv: Sequence[str], env: Mapping[str, str], user: str
    ) -> Self:
        tag = token_hex(8)

        def begin() -> tuple[str, Any]:
            command = ["sh", "-c", _LAUNCH, folder, *argv]
            options = {"stdin": True, "environment": {**env, cleanup.TAG: tag}, "workdir": "/", "user": user}
            exec_id = engine.api().exec_create(container.name, command, **options)["Id"]
            return exec_id, engine.api().exec_start(exec_id, socket=True)

        exec_id, connection = await engine.call(begin)
        streams = container.adopt(connection)
        await streams.write(b"\n")
        return cls(container, exec_id, streams, tag, user)

    async def read(self) -> tuple[Stream, bytes] | None:
        piece = await self._streams.read()
        if piece and self._first_output is None:
            self._first_output = piece[1][:500]
        return piece

    async def write(self, data: bytes) -> None:
        self._got_input = True
        await self._streams.write(data)

    async def close_stdin(self) -> None:
        self._streams.close_stdin()

    async def wait(self) -> int:
        code = await self._exit_code()
        # The engine reports a killed container later than the commands that died with it.
        if code == _KILLED and await self._run(["sh", "-c", ":"]):
            raise vf.Fault("runtime", "The container was killed from outside.")
        return code

    async def kill(self) -> None:
        self._streams.close()  # while its output waits to be read, the engine reports no other command's end
        await self._run(kill_command(self._tag))

    async def _exit_code(self) -> int:
        for attempt in count():
            state = await engine.call(engine.api().exec_inspect, self._id)
            if state["ExitCode"] is not None and not state["Running"]:
                break
            if self._streams.ended:  # the engine notes a command's end before it closes the streams
                raise _cut_off()
            await asyncio.sleep(min(0.01 * attempt, 0.5))
        self._streams.close()
        if state["ExitCode"] and not state["Pid"]:  # the code is the engine's, and not the command's
            reason = (self._first_output or b"").decode(errors="replace").strip()
            raise vf.Fault("runtime", f"The engine could not start a command. {reason}".strip())
        if self._streams.was_reset and not self._got_input:  # unread input resets a sound connection too
            raise _cut_off()
        return int(state["ExitCode"])

    async def _run(self, argv: list[str]) -> int:
        """Run a short command of our own in the same container, and return its exit code."""
        try:
            async with asyncio.timeout(KILL_SECONDS):
                process = await self.start(self._container, "/", argv, {}, self._user)
                while await process.read():
                    pass
                return await process._exit_code()
        except TimeoutError:
            raise vf.Fault("runtime", "The container has stopped answering.") from None


def _cut_off() -> vf.Fault:
    return vf.Fault("runtime", "The connection to the engine broke while a command ran.")
