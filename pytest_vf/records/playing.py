"""`playing.json`: the jobs in flight. A run rewrites it every second, and removes it when it ends."""

import time
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, ValidationError

from pytest_vf.config.files import locked

PLAYING = "playing.json"
WRITE_EVERY = 1.0
_STALE_AFTER = 30


class Playing(BaseModel):
    ages: dict[str, FiniteFloat]
    """For how many seconds each job had been playing when this was written."""


def now_playing(folder: Path) -> dict[str, float] | None:
    """Return the age of each job in flight, or None if the run is not going on.

    A killed run leaves its file behind. Its lock shows that at once, and the file's time does where the lock
    cannot: on a file system without locks, or while a forked child holds it.
    """
    try:
        playing = Playing.model_validate_json((folder / PLAYING).read_bytes())
        since = max(0, time.time() - (folder / PLAYING).stat().st_mtime)
    except (OSError, ValidationError):
        return None
    if since > _STALE_AFTER or _is_unclaimed(folder):
        return None
    return {name: age + since for name, age in playing.ages.items()}


def _is_unclaimed(folder: Path) -> bool:
    try:
        with locked(folder / "config.json", wait=False):
            return True
    except OSError:
        return False
