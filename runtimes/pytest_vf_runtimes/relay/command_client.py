"""The host's end of the relay, where it also runs commands in the sandbox."""

import asyncio
import json
from collections import deque
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from secrets import token_hex
from types import ModuleType
from typing import ClassVar

import pytest_vf as vf
from pytest_vf.extend import Stream
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.conventions import IN_FOLDER, KILL_SECONDS, kill_command
from pytest_vf_runtimes.relay import commands_inside, ports_inside
from pytest_vf_runtimes.relay.commands_inside import EXIT, READY, SPAWN, STDERR, STDIN, STDOUT
from pytest_vf_runtimes.relay.ports import Relay, Stdio, source_of
from pytest_vf_runtimes.relay.ports_inside import CHUNK

READ_PROGRAM = ("-I", "-S", "-c", "exec(eval(input()))")
"""The arguments of a Python that runs what `start_server` sends it.

If the program itself stood in the arguments, almost any `pkill -f` of an agent's would match it.
"""
_STREAMS: dict[int, Stream] = {STDOUT: "stdout", STDERR: "stderr"}
_MAX_UNREAD_PIECES = 1024


class CommandClient(Relay):
    """Starts `commands_inside` in a sandbox, and has it run commands."""

    modules: ClassVar[tuple[ModuleType, ...]] = (ports_inside, commands_inside)
    """The modules that the sandbox runs, in the order in which they import each other."""

    def __init__(self, stdio: Stdio) -> None:
        self._commands: dict[int, Command] = {}
        self._numbers = count()
        self._ready: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        super().__init__(stdio)

    async def start_server(self, argument: object) -> bytes:
        """Send the modules, call the last one's `main(argument)`, and return the data of its READY frame."""
        program = f"{_loader(self.modules)}module.main({argument!r})"
        await self._stdio.write(ascii(program).encode() + b"\n")
        return await self.while_alive(self._ready)

    async def spawn(
        self, folder: str, argv: Sequence[str], env: Mapping[str, str], user: str | None = None
    ) -> "Command":
        number = next(self._numbers)
        tag = token_hex(8)
        command = self._commands[number] = Command(self, number, tag, user)
        arguments = [["sh", "-c", IN_FOLDER, folder, *argv], {**env, cleanup.TAG: tag}, user]
        await self.send(SPAWN, number, json.dumps(arguments).encode())
        return command

    async def handle(self, kind: int, number: int, data: bytes) -> None:
        if kind == READY:
            self._ready.set_result(data)
        elif kind in _STREAMS and number in self._commands:
            await self._commands[number].add_output(_STREAMS[kind], data)
        elif kind == EXIT and number in self._commands:
            self._commands.pop(number).end(int(data))
        else:
            await super().handle(kind, number, data)


@cache
def _loader(modules: tuple[ModuleType, ...]) -> str:
    """Return source that defines these modules under their own names, and leaves the last in `module`."""
    lines = ["import sys"]
    for module in modules:
        lines.append(f"module = sys.modules[{module.__name__!r}] = type(sys)('vf')")
        lines.append(f"exec({source_of(module)!r}, vars(module))")
    return "\n".join(lines) + "\n"


class Command(vf.Process):
    """A command that runs behind the relay."""

    def __init__(self, client: CommandClient, number: int, tag: str, user: str | None) -> None:
        self._client = client
        self._number = number
        self._tag = tag
        self._user = user
        self._pieces: deque[tuple[Stream, bytes]] = deque()
        self._code: int | None = None
        self._killed = False
        self._changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Resolved, and then replaced, whenever output or the exit code arrives."""

    async def add_output(self, stream: Stream, data: bytes) -> None:
        """Keep a piece for `read`. While too many are unread this waits, and so does the whole relay."""
        while len(self._pieces) > _MAX_UNREAD_PIECES and not self._killed:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        if not self._killed:
            self._pieces.append((stream, data))
            self._wake_waiters()

    def end(self, code: int) -> None:
        self._code = code
        self._wake_waiters()

    async def read(self) -> tuple[Stream, bytes] | None:
        while not self._pieces and self._code is None:
            await self._client.while_alive(self._changed)
        return self._pieces.popleft() if self._pieces else None

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            await self._client.send(STDIN, self._number, data[start : start + CHUNK])

    async def close_stdin(self) -> None:
        await self._client.send(STDIN, self._number)

    async def wait(self) -> int:
        while self._code is None:
            await self._client.while_alive(self._changed)
        return self._code

    async def kill(self) -> None:
        self._killed = True
        try:
            async with asyncio.timeout(KILL_SECONDS):
                killer = await self._client.spawn("/", kill_command(self._tag), {}, self._user)
                await killer.wait()
        except TimeoutError:
            raise vf.Fault("runtime", "The sandbox has stopped answering.") from None

    def _wake_waiters(self) -> None:
        self._changed.set_result(None)
        self._changed = asyncio.get_running_loop().create_future()
