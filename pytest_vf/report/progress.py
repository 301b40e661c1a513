"""How far a run has got."""

import os
import shutil
import sys
import time
from typing import TextIO

from pytest_vf.records.episode import Episode
from pytest_vf.records.trace import Trace
from pytest_vf.report.table import dollars
from pytest_vf.text import count, duration, printable

_WIDTH = 20
_REDRAW_EVERY = 0.1
_LOG_EVERY = 30


class Spending:
    """What this command has paid for the model calls of the episodes that have ended, over all roles."""

    def __init__(self) -> None:
        self.cost = 0.0
        self.is_whole = True
        """False once a call's cost is unknown."""

    def add(self, episode: Episode) -> None:
        for trace in episode.traces:
            if not _was_paid_for(trace, episode):
                continue
            self.is_whole &= len(trace.unrecorded_calls) == trace.unrecorded_hits
            for call in trace.calls:
                if call.cached:
                    continue
                if call.usage and call.usage.cost is not None:
                    self.cost += call.usage.cost
                else:
                    self.is_whole = False


def _was_paid_for(trace: Trace, episode: Episode) -> bool:
    if trace.model.startswith("replay:"):
        return False
    if episode.previous is None:
        return True
    # A rescore makes only the calls of the hooks that grade again.
    reward = episode.rewards.get(trace.grades or "")
    return trace.grades is not None and not (reward and reward.kept)


class Progress:
    """Counts a run's episodes as they end, and estimates the time that is left."""

    def __init__(self, selected: int, spending: Spending) -> None:
        self.selected = selected
        self._spending = spending
        self._start = time.monotonic()
        self._logged_at = self._start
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
        if self._spending.cost:
            at_least = "" if self._spending.is_whole else "at least "
            parts.append(f"{at_least}{dollars(self._spending.cost)} spent")
        if 0 < ended < self.selected:
            left = (time.monotonic() - self._start) * (self.selected - ended) / ended
            parts.append(f"about {duration(max(1, round(left))).replace('.0s', 's')} left")
        return ", ".join(parts)

    def line_for_a_log(self, ended: int) -> str | None:
        """Return the line if it is time for another. A log cannot be redrawn, so it gets few."""
        if ended >= self.selected or time.monotonic() - self._logged_at < _LOG_EVERY:
            return None
        self._logged_at = time.monotonic()
        return self.line(ended)


class ProgressBar(Progress):
    """A bar that is redrawn in place in a terminal or a notebook. A log gets a line now and then."""

    def __init__(self, selected: int, spending: Spending, out: TextIO) -> None:
        super().__init__(selected, spending)
        self._out = out
        self._notes: set[str] = set()
        self._is_live = (out.isatty() and os.environ.get("TERM") != "dumb") or "ipykernel" in sys.modules
        self._drawn = ""
        self._drawn_at = 0.0

    def add(self, episode: Episode) -> None:
        super().add(episode)
        if not self._is_live:
            if line := self.line_for_a_log(self.finished):
                self._draw(f"vf: {line}\n")
        elif time.monotonic() - self._drawn_at > _REDRAW_EVERY:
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
