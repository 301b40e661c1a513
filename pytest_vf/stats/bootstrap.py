"""An interval for any figure of a cell, from drawing its tasks anew."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from statistics import quantiles
from typing import TypeVar

from pytest_vf.records.summary import Range

T = TypeVar("T")
Figures = Mapping[str, float | None]
_MOST_DRAWS, _FEWEST_DRAWS, _ITEMS_IN_ALL = 1000, 200, 1_000_000
_DEFINED = 0.9


def intervals(
    items: Iterable[tuple[str, str | None, T]], figures: Callable[[list[T]], Figures]
) -> dict[str, Range]:
    """Each item comes with its task and its cluster, whose items are drawn together.

    A figure that over a tenth of the draws lack, or that never varies, gets no interval.
    """
    by_unit: dict[tuple[bool, str], list[T]] = defaultdict(list)
    for task, cluster, item in items:
        by_unit[bool(cluster), cluster or task].append(item)
    units = [by_unit[key] for key in sorted(by_unit)]
    source = random.Random(0)
    draws = max(_FEWEST_DRAWS, min(_MOST_DRAWS, _ITEMS_IN_ALL // max(1, sum(map(len, units)))))
    values = defaultdict(list)
    for _ in range(draws if len(units) > 1 else 0):
        for name, value in figures(
            [item for unit in source.choices(units, k=len(units)) for item in unit]
        ).items():
            if value is not None:
                values[name].append(value)
    cuts = {
        name: quantiles(found, n=40, method="inclusive")
        for name, found in values.items()
        if len(found) >= _DEFINED * draws and len(set(found)) > 1
    }
    return {name: (found[0], found[-1]) for name, found in cuts.items()}
