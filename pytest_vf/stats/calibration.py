"""How far a judge agrees with labels, and the mean that the labels would give if every episode had one."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from pytest_vf.records.summary import Range
from pytest_vf.stats.clusters import as_independent

_Z = NormalDist().inv_cdf(0.975)
_UNSEEN = 1.0
"""Disagreements are rare, so their variance is too low in most samples. This many whole ones are added."""


class Judged(NamedTuple):
    """One episode. Both numbers are from 0 to 1."""

    task: str
    unit: str
    """Its cluster, or else its task."""
    score: float
    label: float | None


def kappa(one: Sequence[bool], other: Sequence[bool]) -> float | None:
    """Cohen's. There is none if both sides always give the same one answer."""
    agreed = fmean(a == b for a, b in zip(one, other, strict=True))
    first = fmean(one)
    second = fmean(other)
    by_chance = first * second + (1 - first) * (1 - second)
    return (agreed - by_chance) / (1 - by_chance) if by_chance < 1 else None


def corrected_mean(episodes: Sequence[Judged], mean_score: float) -> tuple[float, Range]:
    """Prediction-powered inference, with its 95% interval. docs/explanation/statistics.md has the method."""
    labelled = [(one, one.label) for one in episodes if one.label is not None]
    scores = [one.score for one, _ in labelled]
    labels = [label for _, label in labelled]
    of_scores, of_labels = fmean(scores), fmean(labels)
    spread = fmean((score - of_scores) ** 2 for score in scores)
    together = fmean((one.score - of_scores) * (label - of_labels) for one, label in labelled)
    slope = min(1, max(0, together / spread)) if spread > 1e-12 else 0
    estimate = min(1, max(0, of_labels + slope * (mean_score - of_scores)))
    residuals = [label - slope * one.score for one, label in labelled]
    size, variance = as_independent(residuals, [one.unit for one, _ in labelled])
    whole, of_all = as_independent([one.score for one in episodes], [one.unit for one in episodes])
    unexplained = (size * variance + _UNSEEN) / max(1, size - 1)
    half = _Z * math.sqrt(slope**2 * of_all / whole + unexplained / size)
    return estimate, (max(0, estimate - half), min(1, estimate + half))
