"""A bootstrap interval for any figure of a cell."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from statistics import quantiles
from typing import TypeVar

from pytest_vf.records.summary import Range

T = TypeVar("T")
Figures = Mapping[str, float | None]
_MOST_DRAWS = 1000
_FEWEST_DRAWS = 200
_ITEMS_IN_ALL = 1_000_000
"""A large cell gets fewer draws, so that all of them together take about this many items."""
_DEFINED = 0.9
"""The share of the draws in which a figure must have a value."""


def intervals(
    items: Iterable[tuple[str, str | None, T]], figures: Callable[[list[T]], Figures]
) -> dict[str, Range]:
    """Return each figure's 95% interval, by drawing the tasks anew many times.

    Each item comes after its task and its cluster. The items of one task or cluster are drawn together.
    A figure that over a tenth of the draws lack, or that never varies, gets no interval.
    """
    by_unit: dict[tuple[bool, str], list[T]] = defaultdict(list)
    for task, cluster, item in items:
        by_unit[bool(cluster), cluster or task].append(item)
    units = [by_unit[key] for key in sorted(by_unit)]
    if len(units) < 2:
        return {}
    source = random.Random(0)
    affordable = _ITEMS_IN_ALL // sum(map(len, units))
    draws = max(_FEWEST_DRAWS, min(_MOST_DRAWS, affordable))
    values = defaultdict(list)
    for _ in range(draws):
        drawn = [item for unit in source.choices(units, k=len(units)) for item in unit]
        for name, value in figures(drawn).items():
            if value is not None:
                values[name].append(value)
    cuts = {
        name: quantiles(found, n=40, method="inclusive")
        for name, found in values.items()
        if len(found) >= _DEFINED * draws and len(set(found)) > 1
    }
    return {name: (found[0], found[-1]) for name, found in cuts.items()}
