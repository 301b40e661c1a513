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

    def __init__(self, sandbox: vf.Sandbox) -> None:
        super().__init__(sandbox)
        self._tag = f"{cleanup.OWNER}.{token_hex(4)}"
        self._root: Path | None = None
        self._processes: list[HostProcess] = []

    @classmethod
    def cannot_provide(cls, sandbox: vf.Sandbox) -> str | None:
        for name in ("image", "dockerfile", "user", "workdir", "services"):
            if getattr(sandbox, name):
                return f"cannot give the task its {name}"
        is_limited = {str(sandbox.network), str(sandbox.setup_network)} - {"None", "open"}
        return "cannot limit the network" if is_limited else None

    async def prepare(self) -> vf.Platform:
        return vf.Platform.of_host()

    async def start(self, programs: Sequence[Path] = ()) -> list[str]:
        cleanup.ensure_process()
        self._root = Path(os.path.realpath(tempfile.mkdtemp(prefix=cleanup.FOLDER_PREFIX)))  # noqa: ASYNC240
        for name in ("work", "scratch", "home", "tmp"):
            (self._root / name).mkdir()
        self.workdir, self.scratch = str(self._root / "work"), str(self._root / "scratch")
        return list(map(str, programs))

    async def stop(self) -> None:
        if self._processes:
            groups = {group for process in self._processes if (group := process.group)}
            await in_thread(cleanup.kill_tagged, self._tag, groups)
            await asyncio.gather(*(process.close() for process in self._processes))
        if self._root:
            await in_thread(cleanup.remove_folder, self._root)

    async def start_process(self, argv: Sequence[str], env: Mapping[str, str]) -> vf.Process:
        assert self._root
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        own = {"HOME": str(self._root / "home"), "TMPDIR": str(self._root / "tmp")}
        variables = {**inherited, **own, **self.sandbox.env, **env}
        self._processes.append(HostProcess(argv, self.workdir, variables, f"{self._tag}.{token_hex(4)}"))
        return self._processes[-1]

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
        size += entry.data.stat().st_size if isinstance(entry.data, Path) else 0
        check_size(path, size, len(entries))
        if entry.link is None:
            entries.append(
                replace(entry, data=entry.data.read_bytes()) if isinstance(entry.data, Path) else entry
            )
    return entries
