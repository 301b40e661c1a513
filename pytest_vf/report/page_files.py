"""Reads the text of episodes' files for the report, within a limit on the page's size."""

from pathlib import Path

from pytest_vf.config.secrets import redact_bytes
from pytest_vf.records.attachments import FOLDER, stored_file
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json
from pytest_vf.text import clip

MOST_OF_A_RUN = 30_000_000
MOST_OF_AN_EPISODE = 1_000_000
"""Both are in bytes of text, before the page compresses it."""
_LEAST_OF_A_CUT_FILE = 200


class PageFiles:
    """The files of one run. Its episodes get equal shares, so that the first cannot crowd out the last."""

    def __init__(self, run: Path) -> None:
        self._run = run
        episodes = len(list(run.glob(f"{FOLDER}/*")))  # each one that has files has a folder
        self._share = min(MOST_OF_AN_EPISODE, MOST_OF_A_RUN // max(1, episodes))

    def of(self, episode: Episode) -> list[Json]:
        """Describe each file of an episode. What a small one leaves of its part goes to the larger ones."""
        found: list[Json] = []
        texts = []
        for name, path in episode.files.items():
            entry: Json = {"name": name, "path": path}
            found.append(entry)
            data = self._read(path)
            if data is None:
                continue
            entry["bytes"] = len(data)
            if b"\0" in data:
                entry["note"] = "It is not text, so only the run's folder has it."
            else:
                texts.append((entry, data))
        texts.sort(key=lambda pair: len(pair[1]))
        left = self._share
        for number, (entry, data) in enumerate(texts):
            room = min(len(data), left // (len(texts) - number))
            entry |= _content(data, room)
            left -= room
        return found

    def _read(self, path: str) -> bytes | None:
        file = stored_file(self._run, path)
        try:
            return file.read_bytes() if file else None
        except OSError:
            return None


def _content(data: bytes, room: int) -> Json:
    """Return a file's text, without its middle if it has over `room` bytes."""
    is_cut = len(data) > room
    if is_cut and room < _LEAST_OF_A_CUT_FILE:
        return {"note": "The page has no room for it, so only the run's folder has it."}
    # Secrets are hidden before the cut, which could otherwise leave half of one.
    text = redact_bytes(data).decode(errors="replace")
    if not is_cut:
        return {"text": text}
    characters = room * len(text) // len(data)
    return {"text": clip(text, characters), "note": "Its middle is left out. The run's folder has all of it."}
