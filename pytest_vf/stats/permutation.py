"""An exact test of whether a fixed set of cases scores lower than it did.

If nothing changed, a case's old and new rollouts are draws of one kind, so any of them could as well have
been the new ones. Take a case that passed five times and then failed once. Its new rollout is the failure in
one of six equally likely deals. Three such cases together have a chance of 1 in 216. In general, each case
gives a distribution of its new mean over all deals, and the suite's distribution is their convolution.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

from pytest_vf.stats import Floats

Pair = tuple[Sequence[float], Sequence[float]]
"""One case's old values and its new ones."""
_POWER = 0.8
_LONGEST_DIRECT_CONVOLUTION = 200


class Chances(NamedTuple):
    """The result of one permutation test."""

    p: float
    """The chance of a sum of new means as low as this one, if nothing changed."""
    lowest_p: float
    """What `p` would be if the lowest values of every case were its new ones."""
    tie: float = 0
    """The part of `p` that is the chance of exactly this sum."""

    def with_half_of_the_tie(self) -> "Chances":
        """Return the mid-p value. It keeps no level, but treats steady and noisy suites alike."""
        return Chances(self.p - self.tie / 2, self.lowest_p / 2)


def chances_of_a_drop(pairs: Sequence[Pair]) -> Chances:
    """Test whether the new values of these cases are lower than the old ones."""
    cases = _on_a_grid([(old, new) for old, new in pairs if len({*old, *new}) > 1])
    if not cases:
        return Chances(1, 1)
    distributions = []
    observed = 0
    for old, new in cases:
        pooled = sorted([*old, *new])
        distributions.append(_sums_of_a_deal(tuple(pooled), len(new)))
        observed += sum(new) - sum(pooled[: len(new)])
    lowest = math.prod(float(one[0]) for one in distributions)
    chances = _convolved(distributions)
    p = float(chances[: observed + 1].sum())
    return Chances(min(1, max(p, lowest)), lowest, float(chances[observed]))


def holm(tests: dict[str, Chances], alpha: float) -> set[str]:
    """Give the significant tests. One that could never be so takes no share of alpha (Tarone's rule)."""
    able = sorted((name for name in tests if tests[name].lowest_p <= alpha), key=lambda name: tests[name].p)
    significant = set()
    for rank, name in enumerate(able):
        if tests[name].p > alpha / (len(able) - rank):
            break
        significant.add(name)
    return significant


def detectable_drop(
    pairs: Sequence[Pair], lowest: float, hurdles: Sequence[tuple[int, float]]
) -> float | None:
    """Estimate the drop of the mean that is caught four times in five, if rollouts begin to fail at random.

    A drop is caught if it clears every hurdle, which is a number of rollouts and a level for the p-value.
    The estimate takes the sums to be normal.
    """
    import numpy as np

    normal = NormalDist()
    old_counts = np.array([len(old) for old, _ in pairs])
    means = np.array([math.fsum(old) / len(old) - lowest for old, _ in pairs])
    variances = np.array([np.var([*old, *new], ddof=1) for old, new in pairs])

    def power(failing: float, new_count: int, level: float) -> float:
        drops = failing * means
        new_variances = (1 - failing) * variances + failing * (1 - failing) * means**2
        noise = variances / old_counts + new_variances / new_count
        weight = 1 / old_counts + 1 / new_count
        squares = (old_counts - 1) * variances + (new_count - 1) * new_variances + (drops**2 + noise) / weight
        under_no_change = squares / (old_counts + new_count - 1) * weight
        needed = normal.inv_cdf(1 - level) * math.sqrt(under_no_change.sum())
        return normal.cdf((drops.sum() - needed) / max(1e-12, math.sqrt(noise.sum())))

    def is_caught(step: int) -> bool:
        return math.prod(power(step / 256, count, level) for count, level in hurdles) >= _POWER

    step = bisect_left(range(257), True, lo=1, key=is_caught)
    return float(means.mean()) * step / 256 if step <= 256 else None


def _on_a_grid(pairs: Sequence[Pair]) -> list[tuple[list[int], list[int]]]:
    """Turn each value's part in its case's new mean into a small whole number.

    Old and new values are rounded alike, so the test stays exact.
    """
    if not pairs:
        return []
    most = max(len(new) for _, new in pairs)
    widest = max((max(*old, *new) - min(*old, *new)) / len(new) for old, new in pairs)
    step = widest / max(4, min(64, 1024 // most)) or math.ulp(0)  # it is 0 only by underflow
    cases = []
    for old, new in pairs:
        low = min(*old, *new)
        unit = step * len(new)
        cases.append([[round((value - low) / unit) for value in side] for side in (old, new)])
    divisor = math.gcd(*{number for case in cases for side in case for number in side}) or 1
    return [([n // divisor for n in old], [n // divisor for n in new]) for old, new in cases]


@lru_cache(maxsize=4096)
def _sums_of_a_deal(values: tuple[int, ...], taken: int) -> Floats:
    """Return the chance of each sum of `taken` of these sorted values, from the lowest possible sum on."""
    import numpy as np

    width = sum(values[-taken:]) + 1
    chances = np.zeros((taken + 1, width))  # by how many values are taken so far, and by their sum
    chances[0, 0] = 1
    still_wanted = np.arange(taken, -1, -1)[:, None]
    for seen, value in enumerate(values):
        taking = chances * still_wanted / (len(values) - seen)
        chances -= taking
        chances[1:, value:] += taking[:-1, : width - value]
    return chances[taken, sum(values[:taken]) :]


def _convolved(distributions: list[Floats]) -> Floats:
    """Return the distribution of the sum of independent variables with these distributions."""
    import numpy as np

    if len(distributions) == 1:
        return distributions[0]
    middle = len(distributions) // 2
    left = _convolved(distributions[:middle])
    right = _convolved(distributions[middle:])
    if min(len(left), len(right)) <= _LONGEST_DIRECT_CONVOLUTION:
        return np.convolve(left, right)
    length = len(left) + len(right) - 1
    size = 1 << length.bit_length()
    return np.fft.irfft(np.fft.rfft(left, size) * np.fft.rfft(right, size), size)[:length]
