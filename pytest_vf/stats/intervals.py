"""An interval for the mean of bounded scores."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

from pytest_vf.stats.clusters import Clusters, as_independent


def mean_interval(
    scores: Sequence[float], low: float, high: float, confidence: float = 0.95, clusters: Clusters = ()
) -> tuple[float, float]:
    """Return Wilson's interval, narrowed as far as the scores vary less than pass-or-fail ones would.

    For scores that are all `low` or `high` it is exactly Wilson's.
    """
    z = NormalDist().inv_cdf(0.5 + confidence / 2)
    unit = [(score - low) / (high - low) for score in scores]
    count, variance = as_independent(unit, clusters)
    mean = min(1.0, max(0.0, fmean(unit)))
    # This stands for outcomes too rare to have been seen, so that equal scores never give zero width.
    unseen = z * z / 2
    share_of_variance = (count * variance + unseen) / (count * mean * (1 - mean) + unseen)
    pull = z * z * share_of_variance / count
    centre = (mean + pull / 2) / (1 + pull)
    half = math.sqrt(pull * (mean * (1 - mean) + pull / 4)) / (1 + pull)
    lower = 0.0 if mean == 0 else centre - half
    upper = 1.0 if mean == 1 else centre + half
    return low + lower * (high - low), low + upper * (high - low)
