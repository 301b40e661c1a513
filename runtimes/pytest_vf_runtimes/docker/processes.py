"""A command in a container."""

import asyncio
from collections.abc import Mapping, Sequence
from itertools import count
from secrets import token_hex
from typing import Any, Self

import pytest_vf as vf
from pytest_vf.extend import Stream
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.docker import engine
from pytest_vf_runtimes.docker.attached import Attached
from pytest_vf_runtimes.docker.container import Container
from pytest_vf_runtimes.killing import KILL_SECONDS, KILL_TAGGED

# The SDK loses output that arrives with the HTTP headers, so the command waits for our first line.
# It changes folder itself, so that an agent which deletes its workspace gets an exit code and no fault.
_LAUNCH = 'read -r _ && cd "$0" && exec "$@"'
_KILLED = 137


class DockerProcess(vf.Process):
    def __init__(self, container: Container, exec_id: str, streams: Attached, tag: str, user: str) -> None:
        self._container = container
        self._id = exec_id
        self._streams = streams
        self._tag = tag
        self._user = user
        self._first_output: bytes | None = None
        self._was_fed = False

    @classmethod
    async def start(
        cls, container: Container, folder: str, argv: Sequence[str], env: Mapping[str, str], user: str
    ) -> Self:
        tag = token_hex(8)

        def begin() -> tuple[str, Any]:
            command = ["sh", "-c", _LAUNCH, folder, *argv]
            options = {"stdin": True, "environment": {**env, cleanup.TAG: tag}, "workdir": "/", "user": user}
            exec_id = engine.api().exec_create(container.name, command, **options)["Id"]
            return exec_id, engine.api().exec_start(exec_id, socket=True)

        exec_id, connection = await engine.call(begin)
        streams = Attached(connection)
        container.commands[:] = [*(other for other in container.commands if not other.closed), streams]
        await streams.write(b"\n")
        return cls(container, exec_id, streams, tag, user)

    async def read(self) -> tuple[Stream, bytes] | None:
        piece = await self._streams.read()
        if piece and self._first_output is None:
            self._first_output = piece[1][:500]
        return piece

    async def write(self, data: bytes) -> None:
        self._was_fed = True
        await self._streams.write(data)

    async def close_stdin(self) -> None:
        self._streams.close_stdin()

    async def wait(self) -> int:
        code = await self._exit_code()
        # The engine reports a killed container later than the commands that died with it.
        if code == _KILLED and await self._run_script(":"):
            raise vf.Fault("runtime", "The container was killed from outside.")
        return code

    async def kill(self) -> None:
        self._streams.close()  # while its output waits to be read, the engine reports no other command's end
        await self._run_script(KILL_TAGGED, self._tag)

    async def _exit_code(self) -> int:
        for attempt in count():
            state = await engine.call(engine.api().exec_inspect, self._id)
            if state["ExitCode"] is not None and not state["Running"]:
                break
            if self._streams.ended:  # the engine notes a command's end before it closes the streams
                raise _cut_off()
            await asyncio.sleep(min(0.01 * attempt, 0.5))
        self._streams.close()
        if state["ExitCode"] and not state["Pid"]:  # which must not pass for the command's own exit code
            reason = (self._first_output or b"").decode(errors="replace").strip()
            raise vf.Fault("runtime", f"The engine could not start a command. {reason}".strip())
        if self._streams.was_reset and not self._was_fed:  # unread input resets a sound connection too
            raise _cut_off()
        return int(state["ExitCode"])

    async def _run_script(self, script: str, *args: str) -> int:
        try:
            async with asyncio.timeout(KILL_SECONDS):
                process = await self.start(
                    self._container, "/", ["sh", "-c", script, "sh", *args], {}, self._user
                )
                while await process.read():
                    pass
                return await process._exit_code()
        except TimeoutError:
            raise vf.Fault("runtime", "The container has stopped answering.") from None


def _cut_off() -> vf.Fault:
    return vf.Fault("runtime", "The connection to the engine broke while a command ran.")
