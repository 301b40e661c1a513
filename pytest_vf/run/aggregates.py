"""Computes a taskset's aggregates. A worker does that, since xdist's controller loads no taskset."""

import math
import reprlib
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from pytest_vf.config.secrets import redact, redact_sent
from pytest_vf.episode.rewards import as_number
from pytest_vf.errors import describe
from pytest_vf.records.episode import Episode
from pytest_vf.records.summary import Range
from pytest_vf.stats.intervals import intervals
from pytest_vf.tasks.taskset import Taskset, aggregates_of

Computed = tuple[dict[str, float | None], dict[str, Range], list[str]]
"""The figures, their intervals, and a sentence for each aggregate that raised."""


def compute(taskset: Taskset, episodes: Iterable[Episode]) -> Computed:
    """Call each aggregate on the scored episodes, and on draws of them for its interval."""
    scored = sorted((e for e in episodes if e.reward is not None), key=lambda e: (e.task.id, e.rollout))
    figures = dict[str, float | None]()
    bounds = dict[str, Range]()
    problems = []
    if not scored:
        return {}, {}, []
    for name, method in aggregates_of(type(taskset)).items():
        function = partial(_figures, name, partial(method, taskset))
        try:
            whole = function(list(scored))
        except Exception as error:
            problems.append(redact(f"The aggregate {name!r} of {taskset.name} raised {describe(error)}"))
            continue
        figures |= whole
        with warnings.catch_warnings(action="ignore"):  # a draw may lack a class, and scikit-learn says so
            drawn = intervals(((e.task.id, e.task.cluster, e) for e in scored), partial(_of_a_draw, function))
        bounds |= {key: interval for key, interval in drawn.items() if whole.get(key) is not None}
    return figures, bounds, problems


def _figures(
    name: str, function: Callable[[list[Episode]], Any], episodes: list[Episode]
) -> dict[str, float | None]:
    given = function(episodes)
    named = {name: given}
    if isinstance(given, Mapping):
        named = {redact_sent(f"{name}.{key}"): value for key, value in given.items()}
    found = {}
    for key, value in named.items():
        number = as_number(value)
        if number is None and value is not None:
            raise TypeError(f"it gave {reprlib.repr(value)}, not a number, None or a dict of those")
        is_finite = number is not None and math.isfinite(number)
        found[key] = number if is_finite else None
    return found


def _of_a_draw(function: Callable[[list[Episode]], Any], episodes: list[Episode]) -> Any:
    with suppress(Exception):  # such as a division by zero
        return function(episodes)
    return {}
