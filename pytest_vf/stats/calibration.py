"""How far a judge agrees with labels, and the mean that the labels would give if every episode had one."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

from pytest_vf.records.summary import Range
from pytest_vf.stats.intervals import as_independent

_Z = NormalDist().inv_cdf(0.975)
_UNSEEN = 1.0
"""Disagreements are rare, so their variance is too low in most samples. This many whole ones are added."""


class Judged(NamedTuple):
    """An episode's score from the judge, and its label if it has one. Both are from 0 to 1."""

    task: str
    unit: str
    """Its cluster, or else its task."""
    score: float
    label: float | None


def kappa(one: Sequence[bool], other: Sequence[bool]) -> float | None:
    """Return Cohen's kappa. There is none if both sides always give the same one answer."""
    agreed = fmean(a == b for a, b in zip(one, other, strict=True))
    first = fmean(one)
    second = fmean(other)
    by_chance = first * second + (1 - first) * (1 - second)
    return (agreed - by_chance) / (1 - by_chance) if by_chance < 1 else None


def corrected_mean(episodes: Sequence[Judged], mean_score: float) -> tuple[float, Range]:
    """Estimate the mean label of all episodes, with a 95% interval.

    The method is prediction-powered inference, as docs/explanation/statistics.md describes it.
    """
    labelled = [(one, one.label) for one in episodes if one.label is not None]
    scores = [one.score for one, _ in labelled]
    labels = [label for _, label in labelled]
    sample_score = fmean(scores)
    sample_label = fmean(labels)
    score_variance = fmean((score - sample_score) ** 2 for score in scores)
    covariance = fmean((one.score - sample_score) * (label - sample_label) for one, label in labelled)
    slope = _clamped(covariance / score_variance) if score_variance > 1e-12 else 0
    estimate = _clamped(sample_label + slope * (mean_score - sample_score))
    residuals = [label - slope * one.score for one, label in labelled]
    size, variance = as_independent(residuals, [one.unit for one, _ in labelled])
    whole_size, whole_variance = as_independent(
        [one.score for one in episodes], [one.unit for one in episodes]
    )
    unexplained = (size * variance + _UNSEEN) / max(1, size - 1)
    half = _Z * math.sqrt(slope**2 * whole_variance / whole_size + unexplained / size)
    return estimate, (max(0, estimate - half), min(1, estimate + half))


def _clamped(value: float) -> float:
    return min(1, max(0, value))
