"""Bounds on the mean of per-task differences, for a sample whose size was fixed in advance.

`span` is the width of the reward's range, so each difference lies within plus or minus it.
docs/explanation/statistics.md derives these, and gives their measured error rates.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from statistics import NormalDist

from pytest_vf.stats import Floats
from pytest_vf.stats.intervals import Clusters, as_independent

_POWER = 0.8
_T_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365)  # beyond these a series is close enough


def paired_bounds(
    differences: Floats, span: float, alpha: float, clusters: Clusters = ()
) -> tuple[float, float]:
    """Return a lower and an upper bound on the mean difference, each one-sided at `alpha`."""
    mean = float(differences.mean())
    half = _half_width(*_spread(differences, clusters), span, alpha)
    return max(-span, mean - half), min(span, mean + half)


def holm_levels(samples: Sequence[tuple[Floats, float, Clusters]], alpha: float) -> list[float]:
    """Return each sample's level by Holm's method, which keeps the chance of any false alarm at `alpha`."""

    def shows_a_drop(index: int, level: float) -> bool:
        differences, span, clusters = samples[index]
        _, high = paired_bounds(differences, span, level, clusters)
        return high < 0

    levels: dict[int, float] = {}
    while len(levels) < len(samples):
        undecided = [index for index in range(len(samples)) if index not in levels]
        level = alpha / len(undecided)
        dropped = [index for index in undecided if shows_a_drop(index, level)]
        levels |= dict.fromkeys(dropped or undecided, level)
    return [levels[index] for index in range(len(samples))]


def detectable_drop(differences: Floats, span: float, alpha: float, clusters: Clusters = ()) -> float | None:
    """Estimate the smallest drop that a run this large and this noisy would catch four times in five."""
    count, noise = _spread(differences, clusters)

    def is_caught(step: int) -> bool:
        drop = span * step / 1000
        variance = max(noise, drop * (span - drop))  # tasks that are lost whole add noise of their own
        luck = NormalDist().inv_cdf(_POWER) * math.sqrt(variance / count)
        return drop > _half_width(count, variance, span, alpha) + luck

    step = bisect_left(range(1001), True, key=is_caught)  # the interval widens more slowly than the drop
    return span * step / 1000 if step <= 1000 else None


def tasks_to_decide(
    differences: Floats, span: float, alpha: float, margin: float, clusters: Clusters = ()
) -> int | None:
    """Estimate how many tasks would give a verdict, if they looked like these."""
    mean = float(differences.mean())
    count, variance = _spread(differences, clusters)
    z2 = _z(alpha) ** 2
    gap = max(mean + margin, -mean)
    if gap < 1e-6 * span:
        return None
    middle = z2 * (1 + variance / gap**2) / 2
    independent = math.floor(middle + math.sqrt(middle**2 + (z2 * span / gap) ** 2)) + 1
    return round(independent * len(differences) / count)


def _spread(differences: Floats, clusters: Clusters) -> tuple[float, float]:
    """Return the size and the variance of the sample, with allowance for its clusters."""
    if any(clusters):
        return as_independent(differences.tolist(), clusters)
    return len(differences), float(differences.var())


def _half_width(count: float, variance: float, span: float, alpha: float) -> float:
    """Invert a score test. Its variance has z² whole differences added, for those too rare to be seen."""
    z2 = _z(alpha) ** 2
    if count <= z2:
        return math.inf
    return math.sqrt(z2 * (count * variance + z2 * span**2) / (count * (count - z2)))


def _z(alpha: float) -> float:
    return NormalDist().inv_cdf(1 - alpha)


def t_interval(differences: Floats, clusters: Clusters = ()) -> tuple[float, float] | None:
    """Return Student's 95% interval, for differences with no bounds, such as those of tokens."""
    if not len(differences):
        return None
    count, variance = _spread(differences, clusters)
    freedom = math.floor(count) - 1
    if freedom < 1:
        return None
    z = _z(0.025)
    series = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    quantile = _T_QUANTILES[freedom - 1] if freedom <= len(_T_QUANTILES) else series
    half = quantile * math.sqrt(variance / (count - 1))
    mean = float(differences.mean())
    return mean - half, mean + half
