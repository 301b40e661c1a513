"""Gives each episode its own log, since pytest captures by process and episodes overlap."""

import logging
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar

import pytest

from pytest_vf.config.secrets import redact
from pytest_vf.notices import notices
from pytest_vf.text import printable

_KEPT_LINES = 200
_lines: ContextVar[deque[str] | None] = ContextVar("vf_log", default=None)


def start_log() -> deque[str]:
    """Collect what the current asyncio task, and all that it starts, logs."""
    lines: deque[str] = deque(maxlen=_KEPT_LINES)
    _lines.set(lines)
    return lines


def show_log(report: pytest.TestReport, lines: Sequence[str]) -> None:
    if lines and report.failed:
        report.sections.append(("Captured log episode", printable(redact("\n".join(lines)))))


class EpisodeLogs(logging.Handler):
    """Sends each record to the log of the episode that made it, and keeps it from pytest's own."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(levelname)-8s %(name)s: %(message)s"))
        logging.getLogger().addHandler(self)
        config.add_cleanup(lambda: logging.getLogger().removeHandler(self))
        if plugin := config.pluginmanager.getplugin("logging-plugin"):
            for handler in (plugin.caplog_handler, plugin.report_handler):
                handler.addFilter(lambda _: _lines.get() is None)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            lines = _lines.get()
            if lines is not None and record.name != notices.name:
                lines.append(self.format(record))
        except Exception:  # as in every handler: a bad log call is not the caller's end
            self.handleError(record)
