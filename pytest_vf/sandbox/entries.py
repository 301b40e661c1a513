"""Files on their way into or out of a runtime."""

import errno
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

MAX_FETCHED_BYTES = 256 << 20
MAX_FETCHED_ENTRIES = 100_000


@dataclass(frozen=True)
class Entry:
    """A file, a symbolic link or a folder in a runtime. A folder has neither `data` nor `link`."""

    path: PurePosixPath
    data: bytes | Path | None = None
    executable: bool = False
    link: str | None = None

    @classmethod
    def of_text(cls, path: PurePosixPath, text: str) -> Self:
        """Return a file with this text."""
        return cls(path, text.encode(errors="replace"))

    @classmethod
    def of_host(cls, source: Path, target: PurePosixPath, *, follow_link: bool = True) -> Iterator[Self]:
        """Yield a file or folder of the host, named as it will be at `target`, without devices and pipes."""
        mode = source.stat(follow_symlinks=follow_link).st_mode
        if stat.S_ISLNK(mode):
            yield cls(target, link=str(source.readlink()))
        elif stat.S_ISREG(mode):
            yield cls(target, source, bool(mode & stat.S_IXUSR))
        elif stat.S_ISDIR(mode):
            yield cls(target)
            for child in sorted(source.iterdir()):
                yield from cls.of_host(child, target / child.name, follow_link=False)

    @staticmethod
    def write_all(entries: Iterable["Entry"], root: Path) -> None:
        """Create the entries on the host, under `root`, replacing what is there."""
        for entry in entries:
            path = root / entry.path
            path.parent.mkdir(parents=True, exist_ok=True)
            is_folder = entry.data is None and entry.link is None
            if is_folder and path.is_dir():
                continue
            # Whatever is in the way goes, so that a planted link is not written through.
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
            if entry.link is not None:
                path.symlink_to(entry.link)
            elif entry.data is None:
                path.mkdir()
            else:
                path.write_bytes(entry.data if isinstance(entry.data, bytes) else entry.data.read_bytes())
                path.chmod(entry.mode)

    @property
    def mode(self) -> int:
        """The permission bits that it is created with."""
        return 0o755 if self.executable or self.data is None else 0o644


def check_size(path: PurePosixPath, size: int, entries: int) -> None:
    """Raise an `OSError` if this many bytes or files are more than may be read from a runtime."""
    if size > MAX_FETCHED_BYTES or entries > MAX_FETCHED_ENTRIES:
        limit = f"{MAX_FETCHED_BYTES >> 20} MiB or {MAX_FETCHED_ENTRIES} files"
        raise OSError(errno.EFBIG, f"Over the limit of {limit} read from a runtime", str(path))


def make_once(target: Path, make: Callable[[Path], object]) -> Path:
    """Return a file or folder of the host, which `make` creates if it is missing.

    `make` gets the path of a draft, so `target` never exists half made. Processes take turns.
    """
    if target.exists():
        return target
    from filelock import FileLock

    draft = target.with_name(f"{target.name}.part")
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            _remove(draft)  # a killed process may have left one
            try:
                make(draft)
                draft.rename(target)
            finally:
                _remove(draft)  # it may be what filled the disk
    return target


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
