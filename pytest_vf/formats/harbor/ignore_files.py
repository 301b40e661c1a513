"""The `.harborignore` files, which keep parts of a task's tests and solutions out of its sandbox."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from pytest_vf.config.files import open_text
from pytest_vf.sandbox.entries import Entry

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_NAME = ".harborignore"


def included_entries(folder: Path, target: PurePosixPath) -> Iterator[Entry]:
    """Yield a folder of tests or a solution, named as it will be at `target`, less what is ignored.

    The rules are git's. Those above `folder` do not count, as in Harbor.
    """
    top = folder.resolve()
    rules_in = cache(_rules_in)

    def matches(path: Path) -> bool:
        ending = "/" if path.is_dir() else ""
        for parent in path.parents[: len(path.relative_to(top).parts)]:  # the nearest rule wins
            rules = rules_in(parent)
            found = rules and rules.check_file(path.relative_to(parent).as_posix() + ending)
            if found and found.include is not None:
                return found.include
        return False

    def is_ignored(path: Path) -> bool:
        inside = (one for one in (path, *path.parents) if top in one.parents)
        return path.name == _NAME or any(map(matches, inside))

    for entry in Entry.of_host(top, target):
        path = top / entry.path.relative_to(target)
        leads_to_ignored = entry.link is not None and path.exists() and is_ignored(path.resolve())
        if not (is_ignored(path) or leads_to_ignored):
            yield entry


def _rules_in(folder: Path) -> "GitIgnoreSpec | None":
    if not (folder / _NAME).exists():
        return None
    from pathspec import GitIgnoreSpec

    with open_text(folder / _NAME) as file:
        return GitIgnoreSpec.from_lines(file.read().splitlines())
