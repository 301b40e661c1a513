"""Finds a project's `pyproject.toml` files. Every pytest run uses this, so it imports nothing heavy."""

import re
from pathlib import Path
from typing import Any

GATE_WORDS = re.compile(r"baseline|min[-_]reward|strict|gate|accept", re.IGNORECASE)


def project_files(*starts: Path) -> list[Path]:
    """Return the files that may have `[tool.vf]`, from the repository's top down to each of these folders.

    pytest's rootdir moves when someone adds an ini file, and the gates above it must not vanish then.
    """
    found: list[Path] = []
    for start in starts:
        folders = []
        for folder in (start, *start.parents):
            folders.append(folder)
            if (folder / ".git").exists():
                break
        files = (folder / "pyproject.toml" for folder in reversed(folders))
        found += filter(_mentions_us, files)
    return list(dict.fromkeys(found))


def unchecked_table(file: Path) -> dict[str, Any] | None:
    """Return a file's `[tool.vf]`, or None if the file is meant for us and cannot be parsed."""
    import tomllib

    try:
        return dict(tomllib.loads(file.read_text(encoding="utf-8-sig"))["tool"]["vf"])
    except (KeyError, TypeError):
        return {}
    except ValueError:
        return None if b"tool.vf" in file.read_bytes().replace(b"\0", b"") else {}


def _mentions_us(file: Path) -> bool:
    try:
        return b"vf" in file.read_bytes().replace(b"\0", b"")  # also in UTF-16, so that it is refused
    except OSError:
        return False
