"""Takes a Harbor task's artifacts out of its sandbox, and gives them to a separate verifier."""

import io
import posixpath
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from pytest_vf.formats.harbor.spec import Artifact
from pytest_vf.formats.harbor.task_commands import as_root, raw_output
from pytest_vf.sandbox.entries import Entry, check_size
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.threads import in_thread

# Harbor also leaves `exclude` to the image's tar, whose exit code is 1 if a file changed meanwhile.
_PACK = """
folder=$1; shift
[ -d "$folder" ] || exit 0
[ $# = 0 ] && ! command -v tar >/dev/null && exit 0
tar cf - "$@" -C "$folder" . || [ $? = 1 ]
"""
_MAKE_ROOM = """
for path; do
    case $path in
        */) mkdir -p "$path" && find "$path" -mindepth 1 -delete; chmod 777 "$path" ;;
        *) mkdir -p "${path%/*}/" && chmod a+rwx "${path%/*}/" ;;
    esac
done
"""


async def collect(runtime: Runtime, artifact: Artifact) -> list[Entry]:
    """Return an artifact's entries by their absolute paths, its own first. A missing one has none."""
    source = PurePosixPath(posixpath.normpath(posixpath.join(runtime.workdir, artifact.source)))
    excluded = [f"--exclude={pattern}" for pattern in artifact.exclude]
    archive, _ = await raw_output(runtime, _PACK, [str(source), *excluded])
    try:
        entries = await in_thread(unpacked, archive) if archive else await runtime.get(source)
    except FileNotFoundError:
        return []
    return [replace(entry, path=source / entry.path) for entry in entries]


async def hand_over(grader: Runtime, artifacts: Sequence[Sequence[Entry]]) -> None:
    """Put artifacts where they were. A folder replaces the one of the verifier's image, as in Harbor."""
    tops = [entries[0] for entries in artifacts if entries]
    paths = [f"{top.path}/" if top.data is None else str(top.path) for top in tops]
    await as_root(grader, _MAKE_ROOM, *paths)
    # The folders that were just made would lose their mode.
    made = [top for top in tops if top.data is None]
    if inside := [entry for entries in artifacts for entry in entries if entry not in made]:
        await grader.as_user("0").put(inside)


def unpacked(archive: bytes) -> list[Entry]:
    """Read a folder's archive, without special files and links that lead out of it, as Harbor does."""
    entries = {PurePosixPath(): Entry(PurePosixPath())}
    size = 0
    try:
        for entry in _members(archive):
            size += len(entry.data) if isinstance(entry.data, bytes) else 0
            check_size(entry.path, size, len(entries))
            entries.setdefault(entry.path, entry)
    except (tarfile.TarError, KeyError) as error:
        raise OSError(f"The folder's archive is broken: {error}") from None
    links = {path: entry.link for path, entry in entries.items() if entry.link is not None}
    return [
        entry
        for path, entry in entries.items()
        if links.keys().isdisjoint(path.parents) and _stays_inside(path, links)
    ]


def names_in(archive: bytes) -> list[str]:
    if not archive:
        return []
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        return tar.getnames()


def _members(archive: bytes) -> Iterator[Entry]:
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            if member.isdir():
                yield Entry(path)
            elif member.issym():
                yield Entry(path, link=member.linkname)
            elif file := tar.extractfile(member):
                yield Entry(path, file.read(), executable=bool(member.mode & 0o100))


def _stays_inside(path: PurePosixPath, links: dict[PurePosixPath, str]) -> bool:
    """Whether a path is inside the archive's folder once its links are followed."""
    reached = PurePosixPath()
    ahead = list(path.parts)
    followed = 0
    while ahead:
        part = ahead.pop(0)
        if part.startswith("/") or (part == ".." and not reached.parts):
            return False
        if part == "..":
            reached = reached.parent
        elif reached / part in links:
            ahead[:0] = PurePosixPath(links[reached / part]).parts
            followed += 1
            if followed > 40:  # where Linux takes it for a loop
                return False
        else:
            reached /= part
    return True
