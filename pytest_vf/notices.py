"""What the user should know while they wait, such as a download. A run shows each notice once."""

import logging
from collections.abc import Callable
from contextvars import ContextVar

LISTENER: ContextVar[Callable[[str, bool], None] | None] = ContextVar("vf_listener", default=None)
"""The function that gets each notice of the running episode, and whether it is a warning."""


class _ToListener(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


def tell(text: str, *, warns: bool = False) -> None:
    """Show a notice. This goes around `logging`, whose records a test may be asserting on."""
    if listener := LISTENER.get():
        listener(text, warns)


def warn(text: str) -> None:
    """Show a warning, which the run's summary repeats."""
    tell(text, warns=True)


notices = logging.getLogger("pytest_vf.notices")
notices.setLevel(logging.INFO)
notices.addHandler(_ToListener())
