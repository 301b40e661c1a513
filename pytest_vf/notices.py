"""What the user should know while they wait, such as a download. A run shows each notice once."""

import logging
from collections.abc import Callable
from contextvars import ContextVar

LISTENER: ContextVar[Callable[[str], None] | None] = ContextVar("vf_listener", default=None)
"""Gets the notices of the episode that is being played."""


class _ToListener(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if listener := LISTENER.get():
            listener(record.getMessage())


notices = logging.getLogger("pytest_vf.notices")
notices.setLevel(logging.INFO)
notices.addHandler(_ToListener())
