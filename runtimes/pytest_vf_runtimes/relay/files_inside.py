"""Moves files into or out of a sandbox, as a command in it. Each entry is a line of JSON, then its bytes.

It runs on the image's own Python, from 3.8 on. Its exit code is an `errno`.
"""

from __future__ import annotations

import errno
import json
import os
import stat
import sys
from pathlib import Path


def put() -> None:
    """Create the entries that come on stdin, as `Entry.write_all` does on the host."""
    for line in sys.stdin.buffer:
        name, size, mode, link = json.loads(line)
        path = Path(name)
        is_folder = size is None and link is None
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
    """Write a file, or a folder and all that is in it, to stdout. Links, pipes and devices are left out."""
    if stat.S_ISREG(status.st_mode):
        print(json.dumps([str(name), status.st_size, status.st_mode]), flush=True)
        with path.open("rb") as file:
            # The host expects exactly that many bytes, even if the file changes meanwhile.
            sys.stdout.buffer.write(file.read(status.st_size).ljust(status.st_size, b"\0"))
    elif stat.S_ISDIR(status.st_mode):
        print(json.dumps([str(name), None, status.st_mode]), flush=True)
        for child in sorted(path.iterdir()):
            get(child, name / child.name, child.lstat())


if __name__ == "__main__":
    try:
        if sys.argv[1:]:
            source = Path(sys.argv[1])
            get(source, Path(), source.stat())
        else:
            put()
    except OSError as error:
        sys.exit(errno.ENOENT if error.errno in (errno.ENOTDIR, errno.ELOOP) else error.errno)
