"""Writes the file that a command's `--out` names."""

from collections.abc import Iterable
from pathlib import Path

from pytest_vf.config.files import write_whole
from pytest_vf.errors import ConfigError


def write_file(path: Path, pieces: Iterable[bytes]) -> None:
    """Write the file whole or not at all, and never over a run's own records."""
    if path.name in ("config.json", "episodes.jsonl", "summary.json") and path.exists():
        raise ConfigError(f"{path} may be a run's record. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():  # such as /dev/stdout
        with path.open("wb") as device:
            device.writelines(pieces)
    else:
        write_whole(path, pieces)
