"""Files in and out of a container, as the tar streams that the engine takes and gives."""

import errno
import io
import tarfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path, PurePosixPath

import pytest_vf as vf
from pytest_vf.extend import check_size
from pytest_vf_runtimes.docker.engine import api

_CHUNK = 1 << 20


def with_folders(entries: Sequence[vf.Entry], owned: Sequence[PurePosixPath]) -> list[vf.Entry]:
    """Return the entries with just those folders that an archive must name.

    A named folder takes the archive's owner and mode, which must not happen to one such as `/usr`. So we name
    only the empty ones, and those below `owned`, which the engine would otherwise make for root.
    """
    parents = {parent for entry in entries for parent in entry.path.parents}
    folders = [vf.Entry(path) for path in sorted(parents) if any(root in path.parents for root in owned)]
    return folders + [entry for entry in entries if entry.path not in parents]


def put(container: str, entries: Iterable[vf.Entry], owner: tuple[int, int], dated: bool = False) -> None:
    """Copy entries into a container. If `dated`, the host's files keep their times of modification."""
    api().put_archive(container, "/", _tar(entries, owner, dated))


def _tar(entries: Iterable[vf.Entry], owner: tuple[int, int], dated: bool) -> Iterator[bytes]:
    """Yield a tar archive in pieces, so that a large program is never in memory as a whole."""
    for entry in entries:
        info = tarfile.TarInfo(str(entry.path).lstrip("/") or ".")
        info.uid, info.gid = owner
        info.mode = entry.mode
        info.mtime = int(time.time())
        if entry.link is not None:
            info.type = tarfile.SYMTYPE
            info.linkname = entry.link
        elif entry.data is None:
            info.type = tarfile.DIRTYPE
        elif isinstance(entry.data, Path):
            info.size = entry.data.stat().st_size
            if dated:
                info.mtime = int(entry.data.stat().st_mtime)
        else:
            info.size = len(entry.data)
        yield info.tobuf()
        file = entry.data.open("rb") if isinstance(entry.data, Path) else io.BytesIO(entry.data or b"")
        with file:
            while chunk := file.read(_CHUNK):
                yield chunk
        if padding := -info.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)


def get(container: str, path: PurePosixPath) -> list[vf.Entry]:
    from docker.errors import APIError

    try:
        chunks, stat = api().get_archive(container, str(path), chunk_size=_CHUNK)
    except APIError as error:
        api().inspect_container(container)  # a lost container must not pass for a missing file
        reason = str(error.explanation).lower()
        if error.status_code == 404 or "not a directory" in reason or "too many links" in reason:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", str(path)) from None
        raise
    archive = io.BytesIO()
    with closing(chunks):
        # Only a generator that has started closes its connection. An open one keeps the container locked.
        archive.write(next(chunks, b""))
        if stat["linkTarget"] and stat["linkTarget"] != str(path):  # the engine has resolved it to the end
            return get(container, PurePosixPath(stat["linkTarget"]))
        check_size(path, stat["size"], 1)
        for chunk in chunks:
            archive.write(chunk)
            check_size(path, archive.tell() - _CHUNK, 1)
    archive.seek(0)
    try:
        return _entries(archive, path)
    except tarfile.ReadError:  # the engine cuts the archive short when a file's size changes under it
        raise OSError(errno.EIO, "It changed while it was read", str(path)) from None


def _entries(archive: io.BytesIO, path: PurePosixPath) -> list[vf.Entry]:
    entries: list[vf.Entry] = []
    size = 0
    with tarfile.open(fileobj=archive) as tar:
        for member in tar:
            name = PurePosixPath(*PurePosixPath(member.name).parts[1:])
            if ".." in name.parts:
                continue
            if member.isdir():
                entries.append(vf.Entry(name))
            elif member.isfile() or member.islnk():
                file = tar.extractfile(member)
                if file:
                    data = file.read()
                    entries.append(vf.Entry(name, data, executable=bool(member.mode & 0o100)))
                    size += len(data)
            check_size(path, size, len(entries))
    return entries
