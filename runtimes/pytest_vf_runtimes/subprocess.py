"""Commands as processes of the host, in a scratch folder. This is no sandbox."""

import asyncio
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from secrets import token_hex

import pytest_vf as vf
from pytest_vf.extend import check_size, in_thread
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.host_process import HostProcess

_INHERITED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ")


class Subprocess(vf.Runtime):
    isolated = False
    lacks = ("image", "dockerfile", "user", "workdir", "services")

    def __init__(self, sandbox: vf.Sandbox) -> None:
        super().__init__(sandbox)
        self._tag = f"{cleanup.OWNER}.{token_hex(4)}"
        self._root: Path | None = None
        self._processes: list[HostProcess] = []

    @classmethod
    def cannot_provide(cls, sandbox: vf.Sandbox) -> str | None:
        if refusal := super().cannot_provide(sandbox):
            return refusal
        if any(policy not in (None, "open") for policy in (sandbox.network, sandbox.setup_network)):
            return "cannot limit the network"
        return None

    async def prepare(self) -> vf.Platform:
        return vf.Platform.of_host()

    async def start(self, programs: Sequence[Path] = ()) -> list[str]:
        cleanup.ensure_process()
        self._root = Path(os.path.realpath(tempfile.mkdtemp(prefix=cleanup.FOLDER_PREFIX)))  # noqa: ASYNC240
        for name in ("work", "scratch", "home", "tmp"):
            (self._root / name).mkdir()
        self.workdir = str(self._root / "work")
        self.scratch = str(self._root / "scratch")
        return list(map(str, programs))

    async def stop(self) -> None:
        if self._processes:
            # Each is read once, since another thread may clear it.
            groups = set(filter(None, (process.group for process in self._processes)))
            await in_thread(cleanup.kill_tagged, self._tag, groups)
            await asyncio.gather(*(process.close() for process in self._processes))
        if self._root:
            await in_thread(cleanup.remove_folder, self._root)

    async def start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> vf.Process:
        assert self._root
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        own = {"HOME": str(self._root / "home"), "TMPDIR": str(self._root / "tmp")}
        variables = {**inherited, **own, **self.sandbox.env, **env}
        process = HostProcess(argv, self.workdir, variables, f"{self._tag}.{token_hex(4)}")
        self._processes.append(process)
        return process

    async def put(self, entries: Sequence[vf.Entry]) -> None:
        await in_thread(vf.Entry.write_all, entries, Path("/"))

    async def get(self, path: PurePosixPath) -> list[vf.Entry]:
        return await in_thread(_fetch, path)

    async def reach(self, port: int) -> int:
        return port

    async def expose(self, port: int) -> int:
        return port


def _fetch(path: PurePosixPath) -> list[vf.Entry]:
    entries: list[vf.Entry] = []
    size = 0
    for entry in vf.Entry.of_host(Path(path), PurePosixPath()):
        if isinstance(entry.data, Path):
            size += entry.data.stat().st_size
        check_size(path, size, len(entries))
        if isinstance(entry.data, Path):
            entries.append(replace(entry, data=entry.data.read_bytes()))
        elif entry.link is None:
            entries.append(entry)
    return entries
