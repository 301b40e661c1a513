"""A lock between processes that leaves no file in the user's folders, and that ends when its holder dies."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold a lock on a file or a folder. Without `wait`, a lock that is taken raises `BlockingIOError`."""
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
