"""Files that commands write."""

from collections.abc import Iterable
from pathlib import Path

from pytest_vf.errors import ConfigError


def write_file(path: Path, pieces: Iterable[bytes]) -> None:
    """Whole or not at all, and never over a run's own records."""
    if path.name in ("config.json", "episodes.jsonl", "summary.json") and path.exists():
        raise ConfigError(f"{path} may be a run's record. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    is_device = path.exists() and not path.is_file()
    draft = path if is_device else path.with_name(f"{path.name}.part")
    try:
        with draft.open("wb") as file:
            file.writelines(pieces)
        if not is_device:
            draft.replace(path)
    finally:
        if not is_device:
            draft.unlink(missing_ok=True)
