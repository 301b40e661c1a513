"""From what the rewards and metrics give to the numbers of a record."""

import inspect
import math
import reprlib
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

from pytest_vf.config.secrets import redact
from pytest_vf.episode.job import Job
from pytest_vf.errors import Fault
from pytest_vf.grading.judges import Grade
from pytest_vf.records.episode import Episode, Error, Phase, Score
from pytest_vf.records.tolerance import reaches
from pytest_vf.records.trace import Trace
from pytest_vf.tasks.hooks import Hook


def main_trace(episode: Episode) -> Trace:
    assert episode.main_trace is not None
    return episode.traces[episode.main_trace]


def sum_up(episode: Episode, job: Job) -> None:
    episode.reward = math.fsum(part.score * part.weight for part in episode.rewards.values())
    episode.status = "solved" if reaches(episode.reward, job.solved_at) else "unsolved"


def fail(episode: Episode, fault: Fault, phase: Phase | None) -> None:
    episode.status, episode.reward = "error", None
    episode.error = Error(kind=fault.kind, message=redact(str(fault)), phase=phase)


def as_score(hook: Hook, value: Any) -> Score:
    number, (low, high) = _as_number(value), hook.range
    if number is None or not (reaches(number, low) and reaches(high, number)):
        shown = (
            "a coroutine. Is an `await` missing? It is"
            if inspect.iscoroutine(value)
            else f"{reprlib.repr(value)},"
        )
        raise Fault("task", f"{hook} gave {shown} not a bool or a number from {low:g} to {high:g}.")
    reason = value.reason if isinstance(value, Grade) else None
    return Score(score=min(max(number, low), high), weight=hook.weight, reason=reason)


def as_metrics(hook: Hook, value: Any) -> dict[str, float | None]:
    if isinstance(value, Mapping):
        # Such a name may come from a reply, and so hold a key.
        return {f"{hook.name}.{redact(str(key))}": _as_metric(hook, inner) for key, inner in value.items()}
    return {hook.name: _as_metric(hook, value)}


def _as_metric(hook: Hook, value: Any) -> float | None:
    number = _as_number(value)
    if number is None and value is not None:
        raise Fault("task", f"{hook} gave {reprlib.repr(value)}, not a number or None.")
    return number if number is not None and math.isfinite(number) else None


def _as_number(value: Any) -> float | None:
    if getattr(value, "shape", None) == ():  # numpy's bool is no Real
        value = value.item()
    try:
        return float(value) if isinstance(value, Real | Decimal) else None
    except OverflowError:
        return None
