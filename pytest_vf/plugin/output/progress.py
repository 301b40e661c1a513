"""On a terminal, a line under pytest's own with the running mean and the time left."""

import os
import sys
import time
from collections.abc import Generator

import pytest

from pytest_vf.records.episode import Episode
from pytest_vf.text import count, duration

# Make room for a line below, remember the cursor, write there, and return. pytest never notices.
_BELOW = "\x1bD\x1b[A\x1b7\r\n{}\x1b8"
_ERASE_BELOW = "\x1b[J"


class Progress:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._enabled = (
            config.pluginmanager.hasplugin("terminalreporter")
            and sys.stdout.isatty()
            and os.environ.get("TERM") != "dumb"
            and config.get_verbosity() >= -1
        )
        self._start = time.monotonic()
        self._visible = False
        self._total, self._scored, self._errors = 0.0, 0, 0
        if self._enabled:
            config.pluginmanager.register(self)

    def add(self, episode: Episode) -> None:
        if not self._scored + self._errors:  # loading a model says nothing about the pace
            self._start = max(self._start, time.monotonic() - episode.timing.total)
        if episode.reward is None:
            self._errors += 1
        else:
            self._total += episode.reward
            self._scored += 1

    def show(self, finished: int, selected: int) -> None:
        if not self._enabled:
            return
        left = (time.monotonic() - self._start) * (selected - finished) / finished
        parts = [f"{finished:,} of {count(selected, 'episode')}"]
        parts += [f"mean {self._total / self._scored:.3f}"] if self._scored else []
        parts += [count(self._errors, "error")] if self._errors else []
        parts += [f"about {duration(max(1, round(left))).replace('.0s', 's')} left"]
        width = self._config.get_terminal_writer().fullwidth
        self._write(_ERASE_BELOW + _BELOW.format(", ".join(parts)[: width - 1]))
        self._visible = True

    def clear(self) -> None:
        if self._visible:
            self._visible = False
            self._write(_ERASE_BELOW)

    def _write(self, text: str) -> None:
        self._config.get_terminal_writer().flush()
        sys.stdout.write(text)
        sys.stdout.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self) -> None:
        self.clear()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self.clear()
