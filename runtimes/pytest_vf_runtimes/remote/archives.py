"""Packs agent programs into one archive, which keeps their links and modes on any platform."""

import tarfile
from pathlib import Path, PurePosixPath

from platformdirs import user_cache_path

import pytest_vf as vf
from pytest_vf.extend import make_once
from pytest_vf_runtimes.conventions import PROGRAMS, program_paths, short_hash

UPLOADED = "/tmp/vf-programs.tgz"
UNPACK_UPLOADED = f"mkdir -p {PROGRAMS} && tar -xzof {UPLOADED} -C {PROGRAMS} && rm {UPLOADED}"


def archive_of(programs: tuple[Path, ...]) -> Path:
    """Return an archive of these programs, to be unpacked in `PROGRAMS`.

    It is cached, so that a platform sees the same bytes in the next run and reuses its layer.
    """
    members = {PurePosixPath(at).relative_to(PROGRAMS): path for at, path in program_paths(programs).items()}

    def pack(draft: Path) -> None:
        with tarfile.open(draft, "w:gz", compresslevel=1) as tar:
            for name, path in members.items():
                tar.add(path.resolve(), str(name), filter=_for_any_user)

    identity = []
    for name, path in members.items():
        identity += [(entry, _size_and_time(entry)) for entry in vf.Entry.of_host(path, name)]
    return make_once(user_cache_path("pytest-vf") / "archives" / f"{short_hash(repr(identity))}.tgz", pack)


def _size_and_time(entry: vf.Entry) -> tuple[int, int] | None:
    if not isinstance(entry.data, Path):
        return None
    status = entry.data.stat()
    return status.st_size, status.st_mtime_ns


def _for_any_user(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
