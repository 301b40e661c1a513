"""From what the rewards and metrics give to the numbers of a record."""

import inspect
import math
import reprlib
from collections.abc import Mapping
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

from pytest_vf.config.secrets import redact, redact_sent
from pytest_vf.episode.job import Job
from pytest_vf.errors import Fault
from pytest_vf.grading import score
from pytest_vf.grading.score import LONGEST_LABEL
from pytest_vf.records.episode import Episode, Error, Phase, Score, reaches
from pytest_vf.records.trace import Trace
from pytest_vf.tasks.hooks import Hook
from pytest_vf.text import clip


def main_trace(episode: Episode) -> Trace:
    assert episode.main_trace is not None
    return episode.traces[episode.main_trace]


def sum_up(episode: Episode, job: Job) -> None:
    episode.reward = math.fsum(part.score * part.weight for part in episode.rewards.values())
    episode.status = "solved" if reaches(episode.reward, job.solved_at) else "unsolved"


def fail(episode: Episode, fault: Fault, phase: Phase | None) -> None:
    episode.status = "error"
    episode.reward = None
    episode.error = Error(kind=fault.kind, message=redact(str(fault)), phase=phase)


def as_score(hook: Hook, value: Any) -> Score:
    """Check what a reward gave against its range, and make the record of it."""
    value, reason, labels = parts_of(value)
    number = as_number(value)
    low, high = hook.range
    if number is not None and reaches(number, low) and reaches(high, number):
        return Score(score=min(max(number, low), high), weight=hook.weight, reason=reason, labels=labels)
    shown = f"{reprlib.repr(value)},"
    if inspect.iscoroutine(value):
        shown = "a coroutine. Is an `await` missing? It is"
    problem = f"{hook} gave {shown} not a bool or a number from {low:g} to {high:g}."
    if number and math.isfinite(number):
        problem += f" If that is a right score, set rewards.{hook.name}.range."
    raise Fault("task", problem)


def parts_of(given: Any) -> tuple[Any, str | None, tuple[str, str] | None]:
    """Give the value, reason and labels of a `vf.Score`, of a value with a reason, or of a value alone."""
    if isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], str | None):
        return given[0], given[1], None
    if isinstance(given, score.Score):
        return given.value, given.reason, given.labels
    return given, None, None


def as_metrics(name: str, value: Any) -> dict[str, float | str | None]:
    if isinstance(value, Mapping):
        # Such a name may come from a reply, and so hold a key.
        return {f"{name}.{redact_sent(str(key))}": _as_metric(name, inner) for key, inner in value.items()}
    return {name: _as_metric(name, value)}


def _as_metric(name: str, value: Any) -> float | str | None:
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, str):
        return clip(redact(str(value)), LONGEST_LABEL)
    number = as_number(value)
    if number is None and value is not None:
        raise Fault("task", f"The metric {name!r} gave {reprlib.repr(value)}, not a number, a label or None.")
    return number if number is not None and math.isfinite(number) else None


def as_number(value: Any) -> float | None:
    if getattr(value, "shape", None) == ():  # numpy's bool is no Real
        value = value.item()
    try:
        return float(value) if isinstance(value, Real | Decimal) else None
    except OverflowError:
        return None
