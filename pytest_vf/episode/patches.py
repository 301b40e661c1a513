"""Compares two snapshots of a folder, and writes a patch that `git apply` takes.

What a patch cannot show, such as a binary file, is named in comments at its top.
"""

import posixpath
import re
import stat
import tarfile
import time
from collections.abc import Iterator, Sequence
from difflib import Match, SequenceMatcher
from hashlib import sha256
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from pytest_vf.config.secrets import redact_bytes
from pytest_vf.text import count, one_line

LARGEST_TEXT = 1 << 20
_LARGEST_PATCH = 8 << 20
_MOST_NAMES = 1000
_SECONDS_TO_MATCH = 10
_FILE = "100644"
_PROGRAM = "100755"
_LINK = "120000"
"""The modes that git knows."""


class _File(NamedTuple):
    mode: str
    size: int
    checksum: bytes
    offset: int | None = None
    """Where its content is in the archive. A link and a large file have none there."""
    target: bytes = b""


class Snapshot:
    """A folder's files at one time. Their content stays on disk until it is closed."""

    def __init__(self) -> None:
        self.archive = TemporaryFile()  # noqa: SIM115
        """Tar archives of the small files and the links, one after another."""
        self.errors: list[str] = []
        self.files: dict[str, _File] = {}

    def index(self, checksums: IO[bytes]) -> None:
        """Fill in `files`. `checksums` has each large file's name, NUL, size and checksum, NUL."""
        checksums.seek(0)
        words = checksums.read().split(b"\0")
        for name, checksum in zip(words[::2], words[1::2], strict=False):
            size = int(checksum.split()[0]) if checksum.strip() else LARGEST_TEXT + 1  # it could not be read
            self.files[name.decode(errors="surrogateescape").removeprefix("./")] = _File(
                _FILE, size, checksum
            )
        if self.archive.tell() == 0:
            return
        self.archive.seek(0)
        with tarfile.open(fileobj=self.archive, mode="r:", ignore_zeros=True, encoding="utf-8") as archive:
            for member in archive:
                self.files[member.name.removeprefix("./")] = self._file_of(member)

    def _file_of(self, member: tarfile.TarInfo) -> _File:
        if member.islnk():  # a further name of an earlier file
            return self.files[member.linkname.removeprefix("./")]
        if member.issym():
            target = member.linkname.encode(errors="surrogateescape")
            return _File(_LINK, len(target), target, target=target)
        mode = _PROGRAM if member.mode & stat.S_IXUSR else _FILE
        file = _File(mode, member.size, b"", member.offset_data)
        return file._replace(checksum=sha256(self.read(file)).digest())

    def read(self, file: _File | None) -> bytes:
        if file is None:
            return b""
        if file.offset is None:
            return file.target
        self.archive.seek(file.offset)
        return self.archive.read(min(file.size, LARGEST_TEXT))

    def close(self) -> None:
        self.archive.close()


def patch_between(
    start: Snapshot | None, end: Snapshot | None, folder: str, written: Sequence[str], problems: Sequence[str]
) -> bytes:
    """Write the patch of a folder. `written` has the absolute paths of files that were written anywhere."""
    notes = list(problems)
    patch = b""
    compared: set[str] = set()
    if start and end:
        patch, not_shown = _compare(start, end)
        heading = f"The changes in {folder}." if patch or not_shown else f"Nothing has changed in {folder}."
        errors = list(dict.fromkeys(start.errors + end.errors))
        notes = [heading, *notes, *_section("Not read, so these may seem added or deleted", errors)]
        notes += _section("Changed, and not shown", not_shown)
        compared = {posixpath.join(folder, name) for name in end.files}
    else:
        notes.insert(0, f"No diff could be taken of {folder}.")
    notes += _section("Written, and not compared", sorted(set(written) - compared))
    return "".join(f"# {one_line(note)}\n" for note in notes).encode() + patch


def _section(heading: str, lines: Sequence[str]) -> list[str]:
    if not lines:
        return []
    more = [f"  and {len(lines) - _MOST_NAMES:,} more"] if len(lines) > _MOST_NAMES else []
    return [f"{heading}:", *(f"  {line}" for line in lines[:_MOST_NAMES]), *more]


def _compare(start: Snapshot, end: Snapshot) -> tuple[bytes, list[str]]:
    """Return the patch, and a line for each changed file that is not in it."""
    patch = bytearray()
    not_shown = []
    deadline = time.monotonic() + _SECONDS_TO_MATCH
    for name in sorted(start.files.keys() | end.files.keys()):
        old = start.files.get(name)
        new = end.files.get(name)
        if old and new and (old.mode, old.checksum) == (new.mode, new.checksum):
            continue
        sizes = [file.size for file in (old, new) if file]
        before = start.read(old)
        after = end.read(new)
        if max(sizes) > LARGEST_TEXT:
            reason = "over 1 MiB"
        elif b"\0" in before or b"\0" in after:
            reason = "binary"
        elif len(patch) > _LARGEST_PATCH:
            reason = "the patch is full"
        else:
            # A secret of several lines could not be found once each line has its sign.
            patch += _file_patch(name, old, new, redact_bytes(before), redact_bytes(after), deadline)
            continue
        change = "changed" if old and new else "added" if new else "deleted"
        not_shown.append(f"{change} {name} ({reason}, {count(sizes[-1], 'byte')})")
    return bytes(patch), not_shown


def _file_patch(
    name: str, old: _File | None, new: _File | None, before: bytes, after: bytes, deadline: float
) -> bytes:
    if old and new and (old.mode == _LINK) != (new.mode == _LINK):  # git writes this as two changes
        deleted = _file_patch(name, old, None, before, b"", deadline)
        return deleted + _file_patch(name, None, new, b"", after, deadline)
    source = _quoted(f"a/{name}")
    target = _quoted(f"b/{name}")
    lines = [f"diff --git {source} {target}"]
    if old and new and old.mode != new.mode:
        lines += [f"old mode {old.mode}", f"new mode {new.mode}"]
    elif old and not new:
        lines.append(f"deleted file mode {old.mode}")
        target = "/dev/null"
    elif new and not old:
        lines.append(f"new file mode {new.mode}")
        source = "/dev/null"
    if before != after:
        lines += [f"--- {source}", f"+++ {target}"]
    return "".join(f"{line}\n" for line in lines).encode() + b"".join(_hunks(before, after, deadline))


def _quoted(name: str) -> str:
    """Spell a name as git does: if it is unusual, in quotes and with octal escapes."""
    if re.fullmatch(r"[!#-\[\]-~]+", name):
        return name
    data = name.encode(errors="surrogateescape")
    escaped = re.sub(rb"[^ !#-\[\]-~]", lambda found: b"\\%03o" % found[0][0], data)
    return f'"{escaped.decode()}"'


def _hunks(before: bytes, after: bytes, deadline: float) -> Iterator[bytes]:
    old = re.findall(rb"[^\n]*\n|[^\n]+", before)
    new = re.findall(rb"[^\n]*\n|[^\n]+", after)
    for group in _Matcher(old, new, deadline).get_grouped_opcodes():
        yield b"@@ -%s +%s @@\n" % (_span(group[0][1], group[-1][2]), _span(group[0][3], group[-1][4]))
        for kind, old_start, old_end, new_start, new_end in group:
            if kind == "equal":
                yield from _signed(b" ", old[old_start:old_end])
            else:
                yield from _signed(b"-", old[old_start:old_end])
                yield from _signed(b"+", new[new_start:new_end])


def _span(start: int, end: int) -> bytes:
    """Give a hunk's first line and length. An empty one names the line before it."""
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def _signed(sign: bytes, lines: Sequence[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield sign + line
        if not line.endswith(b"\n"):
            yield b"\n\\ No newline at end of file\n"


class _Matcher(SequenceMatcher[bytes]):
    """Stops looking for common lines at a deadline, since some files take hours. The patch is then longer."""

    def __init__(self, old: list[bytes], new: list[bytes], deadline: float) -> None:
        super().__init__(None, old, new)
        self._deadline = deadline

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        if time.monotonic() > self._deadline:
            return Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)
