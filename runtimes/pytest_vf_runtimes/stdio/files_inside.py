"""Moves files in and out, run inside a sandbox. Each entry is a line of JSON, and then its bytes."""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
from pathlib import Path


def put() -> None:
    for line in sys.stdin.buffer:
        name, size, mode, link = json.loads(line)
        path, is_folder = Path(name), size is None and link is None
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_folder and path.is_dir():
            continue
        if path.is_dir() and not path.is_symlink():
            import shutil

            shutil.rmtree(path)
        path.unlink(missing_ok=True)  # a planted link is not written through
        if link is not None:
            path.symlink_to(link)
        elif is_folder:
            path.mkdir()
        else:
            path.write_bytes(sys.stdin.buffer.read(size))
            path.chmod(mode)


def get(path: Path, name: Path, status: os.stat_result) -> None:
    is_file = stat.S_ISREG(status.st_mode)
    if is_file or stat.S_ISDIR(status.st_mode):
        print(json.dumps([str(name), status.st_size if is_file else None, status.st_mode]), flush=True)
    if is_file:
        with path.open("rb") as file:
            sys.stdout.buffer.write(file.read(status.st_size).ljust(status.st_size, b"\0"))
    elif stat.S_ISDIR(status.st_mode):
        for child in sorted(path.iterdir()):
            get(child, name / child.name, child.lstat())


if __name__ == "__main__":
    try:
        get(source := Path(sys.argv[1]), Path(), source.stat()) if sys.argv[1:] else put()
    except OSError as error:
        sys.exit(errno.ENOENT if error.errno in (errno.ENOTDIR, errno.ELOOP) else error.errno)
