"""The base of the runtimes whose commands, files and ports all go over the relay."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

import pytest_vf as vf
from pytest_vf.extend import check_size, in_thread
from pytest_vf_runtimes.relay import files_inside
from pytest_vf_runtimes.relay.command_client import CommandClient
from pytest_vf_runtimes.relay.ports import source_of


class RelayedRuntime(vf.Runtime):
    """A runtime that is driven through the relay. A subclass starts it, and sets `_command_client`."""

    python = "python3"
    _command_client: CommandClient
    _user: str | None = None
    """The user who runs the commands, if that is not the one who runs the relay."""

    async def start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> vf.Process:
        return await self._command_client.spawn(self.workdir, argv, {**self.sandbox.env, **env}, self._user)

    async def reach(self, port: int) -> int:
        return await self._command_client.listen_for(port)

    async def expose(self, port: int) -> int:
        return await self._command_client.expose(port)

    async def put(self, entries: Sequence[vf.Entry]) -> None:
        process = await self._spawn_file_mover()
        for entry in entries:
            data = await in_thread(entry.data.read_bytes) if isinstance(entry.data, Path) else entry.data
            size = None if data is None else len(data)
            header = json.dumps([str(entry.path), size, entry.mode, entry.link])
            await process.write(header.encode() + b"\n" + (data or b""))
        result = await process.communicate()
        _raise_for(result.exit_code, entries[0].path if entries else None)

    async def get(self, path: PurePosixPath) -> list[vf.Entry]:
        process = await self._spawn_file_mover(str(path))
        try:
            entries = await _read_entries(process, path)
        except BaseException:
            with suppress(vf.Fault):
                await process.kill()
            raise
        _raise_for(await process.wait(), path)
        return entries

    async def _spawn_file_mover(self, *arguments: str) -> vf.Process:
        argv = [self.python, "-I", "-S", "-c", source_of(files_inside), *arguments]
        return await self._command_client.spawn("/", argv, {}, self._user)


async def _read_entries(process: vf.Process, path: PurePosixPath) -> list[vf.Entry]:
    """Read what `files_inside.get` writes. The agent may have replaced that program, so all is checked."""
    entries: list[vf.Entry] = []
    received = bytearray()
    total = 0
    while piece := await process.read():
        stream, output = piece
        if stream == "stdout":
            received += output
        while b"\n" in received:
            start = received.index(b"\n") + 1
            name, size, mode = json.loads(received[:start])
            check_size(path, total + (size or 0), len(entries))
            end = start + (size or 0)
            if len(received) < end:
                break
            inner = PurePosixPath(name)
            if inner.is_absolute() or ".." in inner.parts:
                raise vf.Fault("runtime", "The sandbox named a file outside the folder that was asked for.")
            data = None if size is None else bytes(received[start:end])
            entries.append(vf.Entry(inner, data, executable=bool(mode & 0o100)))
            total += end - start
            del received[:end]
        check_size(path, len(received) // 2, 0)  # against a header that never ends
    return entries


def _raise_for(code: int, path: PurePosixPath | None) -> None:
    if code:
        raise OSError(code, os.strerror(code), str(path))
