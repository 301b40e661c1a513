"""On a terminal, a line under pytest's own with the running mean and the time left."""

import os
import sys
from collections.abc import Generator

import pytest

from pytest_vf.report.progress import Progress, Spending

# Make room for a line below, remember the cursor, write there, and return. pytest never notices.
_BELOW = "\x1bD\x1b[A\x1b7\r\n{}\x1b8"
_ERASE_BELOW = "\x1b[J"


class ProgressLine(Progress):
    def __init__(self, config: pytest.Config, selected: int, spending: Spending) -> None:
        super().__init__(selected, spending)
        self._config = config
        self.is_live = (
            config.pluginmanager.hasplugin("terminalreporter")
            and sys.stdout.isatty()
            and os.environ.get("TERM") != "dumb"
            and config.get_verbosity() >= -1
        )
        self._visible = False
        if self.is_live:
            config.pluginmanager.register(self)

    def show(self, ended: int) -> None:
        width = self._config.get_terminal_writer().fullwidth
        self._write(_ERASE_BELOW + _BELOW.format(self.line(ended)[: width - 1]))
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
