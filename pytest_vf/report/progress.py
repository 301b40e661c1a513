"""How far a run has got."""

import os
import shutil
import sys
import time
from typing import TextIO

from pytest_vf.records.episode import Episode
from pytest_vf.text import count, duration, printable

_WIDTH, _REDRAW_EVERY = 20, 0.1


class Progress:
    def __init__(self, selected: int) -> None:
        self.selected = selected
        self._start = time.monotonic()
        self._total, self._scored, self._errors = 0.0, 0, 0

    @property
    def finished(self) -> int:
        return self._scored + self._errors

    def add(self, episode: Episode) -> None:
        if not self.finished:  # loading a model says nothing about the pace
            self._start = max(self._start, time.monotonic() - episode.timing.total)
        self._errors += episode.reward is None
        self._scored += episode.reward is not None
        self._total += episode.reward or 0

    def line(self, ended: int) -> str:
        """`ended` also counts the episodes that were skipped."""
        parts = [f"{ended:,} of {count(self.selected, 'episode')}"]
        parts += [f"mean {self._total / self._scored:.3f}"] if self._scored else []
        parts += [count(self._errors, "error")] if self._errors else []
        if 0 < ended < self.selected:
            left = (time.monotonic() - self._start) * (self.selected - ended) / ended
            parts.append(f"about {duration(max(1, round(left))).replace('.0s', 's')} left")
        return ", ".join(parts)


class ProgressBar(Progress):
    """Redrawn in place in a terminal or a notebook. A log gets only its last state."""

    def __init__(self, selected: int, out: TextIO) -> None:
        super().__init__(selected)
        self._out, self._notes = out, set[str]()
        self._is_live = (out.isatty() and os.environ.get("TERM") != "dumb") or "ipykernel" in sys.modules
        self._drawn, self._drawn_at = "", 0.0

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
