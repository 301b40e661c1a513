"""The files that an episode keeps: their limits, and the paths that they get in the run's folder.

A file's name and content often come from an agent, so neither can make `attach` fail. If they could, an agent
could turn its 0 into an error. What is too large is cut, and a name that a disk would refuse is changed.
"""

import re
import secrets
import threading
import unicodedata
from itertools import count
from pathlib import Path

from pytest_vf.config.secrets import redact_bytes, redact_data
from pytest_vf.text import one_line

FOLDER = "files"
MAX_FILE_BYTES = 10 << 20
MAX_EPISODE_BYTES = 50 << 20
ALWAYS_KEPT_BYTES = 64 << 10
"""What a file keeps once its episode is full, so that large artifacts cannot crowd out a verifier's log."""
MAX_FILES = 1000
LEFT_OUT = "left-out.txt"
"""Names the files that came after `MAX_FILES` others."""

_LONGEST_KEY = 16 << 10
_LONGEST_PART = 80
_LONGEST_PATH = 120
"""In bytes, below the episode's folder. By default Windows takes whole paths of up to 260 characters."""
# Windows drops a dot or a space at the end, and has short names such as PROGRA~1 for other files.
_UNSAFE = re.compile(r"[^\w .,+=@()-]|[. ]\Z")
_RESERVED = re.compile(r"(con|prn|aux|nul|com\w|lpt\w) *(\.|\Z)|\.git\Z", re.IGNORECASE)
_adding = threading.Lock()  # sync hooks run on threads


class Attachments:
    """The files of one episode while it is played. They go to the run with its record."""

    def __init__(self, task_id: str, rollout: int) -> None:
        self.contents: dict[str, bytes] = {}
        """By name."""
        self._episode = task_id, rollout
        self._folder = ""
        self._paths: dict[str, str] = {}
        self._owners: dict[str, str] = {}
        """For each path in use, as a disk that ignores case sees it, the file or the folder that has it."""
        self._size = 0

    def add(self, name: str, data: str | bytes) -> dict[str, str]:
        """Keep a file in place of any of that name, and return its entry for `Episode.files`."""
        name = redact_data(_checked(name))
        if isinstance(data, str):
            data = data.encode(errors="backslashreplace")
        elif not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"attach takes str or bytes, and got {type(data).__name__} for {name!r}")
        with _adding:
            if name not in self.contents and len(self.contents) >= MAX_FILES:
                heading = f"An episode keeps {MAX_FILES:,} files. These came later:\n".encode()
                data = self.contents.get(LEFT_OUT, heading)
                if len(data) < ALWAYS_KEPT_BYTES:
                    data += f"{one_line(name)}\n".encode()
                name = LEFT_OUT
            self._size -= len(self.contents.get(name, b""))
            room = max(ALWAYS_KEPT_BYTES, min(MAX_FILE_BYTES, MAX_EPISODE_BYTES - self._size))
            self.contents[name] = _cut(bytes(data), room)
            self._size += len(self.contents[name])
            if name not in self._paths:
                self._paths[name] = self._new_path(name)
            return {name: self._paths[name]}

    def to_store(self) -> list[tuple[str, bytes]]:
        """Return each file's path and content. Secrets are hidden only now, when the most are known."""
        with _adding:
            files = [(self._paths[name], data) for name, data in self.contents.items()]
        return [(path, redact_bytes(data)) for path, data in files]

    def _new_path(self, name: str) -> str:
        if not self._folder:
            task_id, rollout = self._episode
            task = re.sub(r"[^A-Za-z0-9_]+", "-", task_id)[-30:].strip("-") or "task"
            # The random part sets it apart from other cells, and from every other attempt.
            self._folder = f"{FOLDER}/{task}-{rollout}-{secrets.token_hex(5)}"
        *folders, file = name.split("/")
        path = ""
        for depth, folder in enumerate(folders, 1):
            if len(f"{path}/{_safe(folder)}/{_safe(file)}".encode()) > _LONGEST_PATH:
                break  # the file goes into the deepest folder that fits
            path = self._claim(path, _safe(folder), "/".join(folders[:depth]) + "/")
        return self._folder + self._claim(path, _safe(file), name)

    def _claim(self, parent: str, part: str, owner: str) -> str:
        """Return a path in `parent` that nothing but `owner` has."""
        for number in count(1):
            path = f"{parent}/{part}" if number == 1 else f"{parent}/{number}-{part}"
            folded = unicodedata.normalize("NFKD", path).upper().casefold()
            if self._owners.setdefault(folded, owner) == owner:
                break
        return path


def stored_file(run: Path, path: str) -> Path | None:
    """Find a path of `Episode.files` in a run's folder. A record cannot lead to any file outside `files/`."""
    try:
        file = (run / path).resolve()
        is_ours = file.is_relative_to((run / FOLDER).resolve()) and file.is_file()
    except (OSError, ValueError):
        return None
    return (
        file if is_ours and path.startswith(f"{FOLDER}/") and ".." not in re.split(r"[/\\]", path) else None
    )


def _checked(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"attach takes a name as str, and got {type(name).__name__}")
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or name.startswith("/"):
        raise ValueError(f"attach takes a relative name without '..', such as 'logs/a.txt', and got {name!r}")
    return "/".join(parts).encode(errors="backslashreplace").decode()


def _safe(part: str) -> str:
    """Return a name for a file or a folder that Linux, macOS and Windows all take as it is."""
    end = part.encode()[-_LONGEST_PART:].decode(errors="ignore")  # the end has the file's type
    safe = _UNSAFE.sub("_", end)
    return f"_{safe}" if _RESERVED.match(safe) else safe


def _cut(data: bytes, room: int) -> bytes:
    """Leave out the middle of what does not fit."""
    if len(data) <= room:
        return data
    note = f"\n[... pytest-vf left out the middle of these {len(data):,} bytes ...]\n".encode()
    half = (room - len(note)) // 2
    # Secrets are hidden a little beyond each cut, which could otherwise leave half of one.
    start = redact_bytes(data[: half + _LONGEST_KEY])[:-_LONGEST_KEY]
    end = redact_bytes(data[-half - _LONGEST_KEY :])[_LONGEST_KEY:]
    return start + note + end
