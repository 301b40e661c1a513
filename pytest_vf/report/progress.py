"""How far a run has got."""

import os
import shutil
import sys
import time
from typing import TextIO

from pytest_vf.records.episode import Episode
from pytest_vf.text import count, duration, printable

_WIDTH = 20
_REDRAW_EVERY = 0.1


class Progress:
    """Counts a run's episodes as they end, and estimates the time that is left."""

    def __init__(self, selected: int) -> None:
        self.selected = selected
        self._start = time.monotonic()
        self._total = 0.0
        self._scored = 0
        self._errors = 0

    @property
    def finished(self) -> int:
        return self._scored + self._errors

    def add(self, episode: Episode) -> None:
        if not self.finished:  # loading a model says nothing about the pace
            self._start = max(self._start, time.monotonic() - episode.timing.total)
        if episode.reward is None:
            self._errors += 1
        else:
            self._scored += 1
            self._total += episode.reward

    def line(self, ended: int) -> str:
        """Say how far the run has got. `ended` also counts the episodes that were skipped."""
        parts = [f"{ended:,} of {count(self.selected, 'episode')}"]
        if self._scored:
            parts.append(f"mean {self._total / self._scored:.3f}")
        if self._errors:
            parts.append(count(self._errors, "error"))
        if 0 < ended < self.selected:
            left = (time.monotonic() - self._start) * (self.selected - ended) / ended
            parts.append(f"about {duration(max(1, round(left))).replace('.0s', 's')} left")
        return ", ".join(parts)


class ProgressBar(Progress):
    """A bar that is redrawn in place in a terminal or a notebook. A log gets only its last state."""

    def __init__(self, selected: int, out: TextIO) -> None:
        super().__init__(selected)
        self._out = out
        self._notes: set[str] = set()
        self._is_live = (out.isatty() and os.environ.get("TERM") != "dumb") or "ipykernel" in sys.modules
        self._drawn = ""
        self._drawn_at = 0.0

    def add(self, episode: Episode) -> None:
        super().add(episode)
        if self._is_live and time.monotonic() - self._drawn_at > _REDRAW_EVERY:
            self._draw(self._bar())

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            self._draw(f"vf: {printable(text)}\n")
            if self._is_live:
                self._draw(self._bar())

    def close(self) -> None:
        self._draw(f"{self._bar()}\n")
        self._is_live = False

    def _bar(self) -> str:
        filled = _WIDTH * self.finished // self.selected if self.selected else _WIDTH
        bar = f"[{'#' * filled:-<{_WIDTH}}] {self.line(self.finished)}"
        return bar[: shutil.get_terminal_size().columns - 1]

    def _draw(self, text: str) -> None:
        erase = f"\r{' ' * len(self._drawn)}\r" if self._drawn else ""
        print(erase + text, end="", file=self._out, flush=True)
        self._drawn = "" if text.endswith("\n") else text
        self._drawn_at = time.monotonic()
