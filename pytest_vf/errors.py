"""The errors that users see. Each is shown as its message, without our stack."""

import asyncio
import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Literal

FaultKind = Literal["provider", "harness", "runtime", "judge", "task", "runner"]
_ON_SIGNALS = (
    "\nHooks and overlapped tests run on other threads, where Python allows no signal such as SIGALRM. "
    "For a time limit, set hook_timeout or use a subprocess. For math-verify, use vf.check.math."
)


class ConfigError(Exception):
    """A flag, variable or config key is wrong. The run does not start."""


class DataError(Exception):
    """A task's definition or a data file is wrong or missing."""


class Fault(Exception):
    """Something other than the agent broke, so the episode is an error and has no score.

    `kind` names the part that broke. Set `fatal` if the fault would hit every later episode too, and the run
    then stops.

        raise vf.Fault("task", "The grading service is down.")
    """

    def __init__(self, kind: FaultKind, message: str, *, fatal: bool = False) -> None:
        super().__init__(message)
        self.kind: FaultKind = kind
        self.fatal = fatal


class Stopped(BaseException):
    """A limit or a stop hook ended the agent's run. Its work so far is scored.

    Not an `Exception`, so that a retry loop in a task or harness cannot swallow it.
    """

    def __init__(self, condition: str) -> None:
        super().__init__(condition)
        self.condition = condition


def describe(error: BaseException) -> str:
    """Return an exception's type and message, with the last frames that are not ours or asyncio's."""
    hidden = tuple(f"{Path(file).parent}/" for file in (__file__, asyncio.__file__))
    frames = traceback.extract_tb(error.__traceback__)
    shown = [frame for frame in frames if not frame.filename.startswith(hidden)]
    summary = f"{type(error).__name__}: {error}".removesuffix(": ")
    if "signal only works in main thread" in f"{error} {error.__cause__}":  # Python gives it no type
        summary += _ON_SIGNALS
    return "".join([summary, "\n", *traceback.format_list(shown[-8:])]).rstrip()


def needs_extra(what: str, extra: str) -> str:
    """Return the message which says that a feature needs an extra to be installed."""
    extra = extra.replace("_", "-")  # older versions of pip skip an extra that is spelled with `_`
    return f"{what} needs the extra `{extra}`. In a clone of pytest-vf: pip install '.[{extra}]'"


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that is most like this one, if any is close."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence to follow a complaint about an unknown name: a near one, or all known ones."""
    known = sorted(known)
    if near := nearest(name, known):
        return f"Did you mean {near!r}?"
    return f"Known: {', '.join(known) or 'none'}."
