"""Reads, writes and locks the user's files."""

import errno
import gzip
import json
import os
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, TextIO

from pytest_vf.errors import DataError


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[TextIO]:
    """Open a UTF-8 file, which may be gzipped. Whatever goes wrong in reading it is a `DataError`."""
    try:
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise DataError(
            f"{path} is not a whole gzip file. It may be cut short, or already unpacked."
        ) from None
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}") from None


def write_whole(path: Path, pieces: Iterable[bytes], *, synced: bool = True) -> None:
    """Replace a file in one step, so that a failure leaves the old one as it was.

    Unless it is `synced`, that may not hold for a power cut.
    """
    draft = path.with_name(f"{path.name}.part")
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
            if synced:
                file.flush()
                sync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def sync(descriptor: int) -> None:
    """Wait until a file or a folder is on the disk, if its file system can tell."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise


def toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold a lock on a file or a folder. Without `wait`, a lock that is taken raises `BlockingIOError`.

    The lock leaves no file in the user's folders, and ends when its holder dies.
    """
    if sys.platform == "win32":  # which cannot lock a folder, nor read or replace a locked file
        from filelock import FileLock, Timeout
        from platformdirs import user_cache_path

        name = sha256(os.path.normcase(path.resolve()).encode()).hexdigest()[:16]
        file = user_cache_path("pytest-vf", ensure_exists=True) / "locks" / f"{name}.lock"
        try:
            held = FileLock(file, thread_local=False).acquire(blocking=wait)
        except Timeout:
            raise BlockingIOError from None
        with held:
            yield
    else:
        import fcntl

        # NFS locks a file only if it is open for writing.
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        operation = fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB
        try:
            fcntl.flock(descriptor, operation)
            yield
        finally:
            os.close(descriptor)
