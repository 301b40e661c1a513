"""Runs commands in a sandbox, by sending them to its first process over the relay."""

import asyncio
import json
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import count
from secrets import token_hex

import pytest_vf as vf
from pytest_vf.extend import Stream
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.killing import KILL_SECONDS, KILL_TAGGED
from pytest_vf_runtimes.relay import Relay, Stdio
from pytest_vf_runtimes.relay_inside import CHUNK
from pytest_vf_runtimes.stdio.commands_inside import EXIT, READY, SPAWN, STDERR, STDIN, STDOUT

_LAUNCH = 'cd "$0" && exec "$@"'
_STREAMS: dict[int, Stream] = {STDOUT: "stdout", STDERR: "stderr"}
_UNREAD_PIECES = 1024


class CommandClient(Relay):
    def __init__(self, stdio: Stdio) -> None:
        self._commands: dict[int, Command] = {}
        self._numbers = count()
        self._ready: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        super().__init__(stdio)

    async def ready(self) -> bytes:
        await self.while_alive(self._ready)
        return self._ready.result()

    async def spawn(
        self, folder: str, argv: Sequence[str], env: Mapping[str, str], user: str | None = None
    ) -> "Command":
        number, tag = next(self._numbers), token_hex(8)
        command = self._commands[number] = Command(self, number, tag, user)
        order = [["sh", "-c", _LAUNCH, folder, *argv], {**env, cleanup.TAG: tag}, user]
        await self.send(SPAWN, number, json.dumps(order).encode())
        return command

    async def obey(self, kind: int, number: int, data: bytes) -> None:
        if kind == READY:
            self._ready.set_result(data)
        elif kind in _STREAMS and number in self._commands:
            await self._commands[number].add(_STREAMS[kind], data)
        elif kind == EXIT and number in self._commands:
            self._commands.pop(number).end(int(data))
        else:
            await super().obey(kind, number, data)


class Command(vf.Process):
    def __init__(self, client: CommandClient, number: int, tag: str, user: str | None) -> None:
        self._client, self._number, self._tag, self._user = client, number, tag, user
        self._pieces: deque[tuple[Stream, bytes]] = deque()
        self._code: int | None = None
        self._killed = False
        self._news: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def add(self, stream: Stream, data: bytes) -> None:
        while len(self._pieces) > _UNREAD_PIECES and not self._killed:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        if not self._killed:
            self._pieces.append((stream, data))
            self._tell()

    def end(self, code: int) -> None:
        self._code = code
        self._tell()

    async def read(self) -> tuple[Stream, bytes] | None:
        while not self._pieces and self._code is None:
            await self._client.while_alive(self._news)
        return self._pieces.popleft() if self._pieces else None

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK):
            await self._client.send(STDIN, self._number, data[start : start + CHUNK])

    async def close_stdin(self) -> None:
        await self._client.send(STDIN, self._number)

    async def wait(self) -> int:
        while self._code is None:
            await self._client.while_alive(self._news)
        return self._code

    async def kill(self) -> None:
        self._killed = True
        try:
            async with asyncio.timeout(KILL_SECONDS):
                argv = ["sh", "-c", KILL_TAGGED, "sh", self._tag]
                await (await self._client.spawn("/", argv, {}, self._user)).wait()
        except TimeoutError:
            raise vf.Fault("runtime", "The sandbox has stopped answering.") from None

    def _tell(self) -> None:
        self._news.set_result(None)
        self._news = asyncio.get_running_loop().create_future()
