"""Tells whether a project's files have changed since a run began.

An eval test's score depends on the whole app, so a resume must not mix episodes of two versions of it. In a
git repository, a snapshot is the commit and a digest of each file that differs from it. Elsewhere it has a
digest of every file.
"""

import os
import subprocess
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from hashlib import file_digest, sha256
from itertools import islice
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

MOST_FILES = 20_000
"""Of those that a snapshot would have to read."""
_LARGEST_READ = 1 << 20
"""A larger file is known by its size and time, so that a project's data does not slow every run."""
_MADE_BY_TOOLS = {"__pycache__", ".git", ".hypothesis", "node_modules"}
_MARKS_OF_A_TOOLS_FOLDER = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


class Snapshot(BaseModel):
    commit: str | None = None
    files: dict[str, str] | None = None
    """None if there were too many."""
    is_portable: bool = False
    """Whether large files were read too, since their times differ between checkouts."""
    outputs: list[str] = []
    """In a portable one: the run's own files and folders, which another run may have found there."""


class ProjectFiles:
    """The files that git does not ignore, apart from runs and from those that are `left_out`."""

    def __init__(self, root: Path, left_out: Collection[Path] = ()) -> None:
        top = _git(root, "rev-parse", "--show-toplevel")
        # A project in an ignored folder of some repository is no part of that one.
        self._has_git = bool(top) and _git(root, "check-ignore", ".") is None
        self._top = Path(top.strip()) if top and self._has_git else root
        self._left_out = {path.resolve() for path in left_out}
        self._is_a_run = cache(self._holds_records)

    def snapshot(self, is_portable: bool = False) -> Snapshot:
        commit = _git(self._top, "rev-parse", "--verify", "HEAD") if self._has_git else None
        commit = commit and commit.strip()
        names = self._differing_from(commit)
        snapshot = Snapshot(commit=commit, is_portable=is_portable)
        if names is not None:
            snapshot.files = {name: self._digest(name, is_portable) for name in sorted(names)}
        if is_portable:
            top = self._top.resolve()
            inside = (path.relative_to(top) for path in self._left_out if top in path.parents)
            snapshot.outputs = sorted(path.as_posix() for path in inside)
        return snapshot

    def changed_since(self, snapshot: Snapshot) -> list[str] | None:
        """The names of the files that were edited, added or removed, or None if that cannot be known."""
        names = self._differing_from(snapshot.commit)
        if names is None or snapshot.files is None:
            return None
        earlier = {name for name in snapshot.files if self._counts(name)}
        if self._has_git:  # what is ignored by now does not count
            ignored = _git(self._top, "check-ignore", "-z", "--stdin", text="\0".join(earlier))
            earlier -= set((ignored or "").split("\0"))
        now = {name: self._digest(name, snapshot.is_portable) for name in sorted(names | earlier)}
        return [name for name in now if snapshot.files.get(name) != now[name]]

    def _differing_from(self, commit: str | None) -> set[str] | None:
        """The files that differ from this commit, or all of them if there is none."""
        if not self._has_git:
            listed = None if commit else self._walk()
        else:
            new = _git(self._top, "ls-files", "-z", "--others", "--exclude-standard")
            if commit:
                known = _git(self._top, "diff", "-z", "--name-only", "--no-renames", commit, "--")
            else:
                known = _git(self._top, "ls-files", "-z")
            listed = None if new is None or known is None else filter(None, (new + known).split("\0"))
        if listed is None:
            return None
        names = set(islice(filter(self._counts, listed), MOST_FILES + 1))
        return names if len(names) <= MOST_FILES else None

    def _walk(self) -> Iterator[str]:
        for folder, subfolders, files in os.walk(self._top):
            subfolders[:] = [name for name in subfolders if not self._is_a_tools_folder(Path(folder, name))]
            yield from (Path(folder, name).relative_to(self._top).as_posix() for name in files)

    def _is_a_tools_folder(self, folder: Path) -> bool:
        if folder.name in _MADE_BY_TOOLS or self._is_a_run(folder) or folder.resolve() in self._left_out:
            return True
        return any(os.path.lexists(folder / mark) for mark in _MARKS_OF_A_TOOLS_FOLDER)

    def _counts(self, name: str) -> bool:
        path = self._top.resolve() / name
        if path.name == ".gitignore" or "__pycache__" in path.parts:
            return False
        places = [path, *path.parents[: len(PurePosixPath(name).parts) - 1]]
        return self._left_out.isdisjoint(places) and not any(map(self._is_a_run, places[1:]))

    @staticmethod
    def _holds_records(folder: Path) -> bool:
        return all(os.path.lexists(folder / name) for name in ("episodes.jsonl", "config.json"))

    def _digest(self, name: str, is_portable: bool) -> str:
        path = self._top / name
        content = b"unreadable"
        with suppress(OSError):
            if path.is_symlink() and not path.is_file():
                content = os.fsencode(path.readlink())
            elif path.is_dir():  # a submodule
                inner = ProjectFiles(path, self._left_out).snapshot(is_portable)
                content = inner.model_dump_json(include={"commit", "files"}).encode()
            elif (status := path.stat()).st_size > _LARGEST_READ and not is_portable:
                content = f"{status.st_size} {status.st_mtime_ns}".encode()
            elif path.is_file():
                with path.open("rb") as file:
                    return file_digest(file, sha256).hexdigest()[:16]
        return sha256(content).hexdigest()[:16]


def _git(folder: Path, *words: str, text: str = "") -> str | None:
    """What the command prints, or None if it fails."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "--no-optional-locks", *words]
        done = subprocess.run(
            command, cwd=folder, input=os.fsencode(text), capture_output=True, timeout=60, check=True
        )
        return os.fsdecode(done.stdout)
    return None
