"""How well one cell's judged reward agrees with the labels, as figures and in words."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from pytest_vf.config.secrets import redact
from pytest_vf.records.episode import Episode, reaches
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import Range
from pytest_vf.report.exports import reply_of
from pytest_vf.report.label_files import Key, key_of
from pytest_vf.stats.calibration import Judged, corrected_mean, kappa
from pytest_vf.stats.figures import means_by_name
from pytest_vf.stats.intervals import mean_interval
from pytest_vf.text import clip, count, one_line

_SHOWN = 20
_LENGTH = 300
_FEW_LABELS = 30


class _Labelled(NamedTuple):
    episode: Episode
    unit: str
    """Its cluster, or else its task."""
    passed: bool
    """What the judge says."""
    is_right: bool
    """What the label says."""


def calibration(
    episodes: Sequence[Episode], labels: Mapping[Key, float], name: str, ends: Range, pass_at: float
) -> Json:
    """Compare the reward `name`, whose range is `ends`, with the labels.

    Every episode has that reward, and at least one has a label.
    """
    low, high = ends
    judged = []
    rows = []
    for episode in episodes:
        task = episode.task
        score = episode.rewards[name].score
        unit = f"in {task.cluster}" if task.cluster else f"of {task.id}"
        label = labels.get(key_of(episode))
        judged.append(Judged(task.id, unit, (score - low) / (high - low), label))
        if label is not None:
            rows.append(_Labelled(episode, unit, reaches(score, pass_at), label >= 0.5))
    mean = fmean(means_by_name((one.task, one.score) for one in judged).values())
    estimate, interval = corrected_mean(judged, mean)
    # A random sample's mean score lies within three standard errors of the whole's.
    shift = fmean(one.score for one in judged if one.label is not None) - mean
    standard_error = math.sqrt(mean * (1 - mean) / len(rows))
    disagreements = [row for row in rows if row.passed != row.is_right]
    disagreements.sort(key=lambda row: (row.is_right, row.episode.task.id, row.episode.rollout))
    return {
        **episodes[0].cell._asdict(),
        "reward": name,
        "episodes": len(episodes),
        "labelled": len(rows),
        "agreement": _rate([(row.unit, row.passed == row.is_right) for row in rows]),
        "kappa": kappa([row.passed for row in rows], [row.is_right for row in rows]),
        "false_passes": _rate([(row.unit, row.passed) for row in rows if not row.is_right]),
        "false_fails": _rate([(row.unit, not row.passed) for row in rows if row.is_right]),
        "mean": low + mean * (high - low),
        "corrected_mean": low + estimate * (high - low),
        "corrected_ci": [low + end * (high - low) for end in interval],
        "looks_random": abs(shift) <= 3 * standard_error + 1e-9,
        "disagreements": [_disagreement(row, name) for row in disagreements],
    }


def _disagreement(row: _Labelled, name: str) -> Json:
    return {
        "task": row.episode.task.id,
        "rollout": row.episode.rollout,
        "kind": "false pass" if row.passed else "false fail",
        "reply": clip(redact(reply_of(row.episode)), _LENGTH),
        "reason": clip(redact(row.episode.rewards[name].reason or ""), _LENGTH),
    }


def in_words(found: Json) -> Iterator[str]:
    """Yield the lines that show what `calibration` found."""

    def rate(key: str, whose: str) -> str:
        one = found[key]
        if one is None:
            return f"unknown, since there are no {whose}"
        low, high = one["ci"]
        return f"{one['rate']:.1%} ({low:.1%} to {high:.1%}), {one['count']:,} of {one['of']:,} {whose}"

    low, high = found["corrected_ci"]
    disagreements = found["disagreements"]
    shown_kappa = "unknown" if found["kappa"] is None else f"{found['kappa']:.3f}"
    yield f"  agreement       {rate('agreement', 'labelled episodes')}"
    yield f"  kappa           {shown_kappa}"
    yield f"  false passes    {rate('false_passes', 'wrong answers')}"
    yield f"  false fails     {rate('false_fails', 'right answers')}"
    yield f"  judge's mean    {found['mean']:.3f} over {count(found['episodes'], 'episode')}"
    yield f"  corrected mean  {found['corrected_mean']:.3f} ({low:.3f} to {high:.3f})"
    yield "The intervals are at 95%. They hold if the labelled episodes were chosen at random."
    if not found["looks_random"]:
        yield "WARNING: These do not look random, since the judge scored them unlike the rest."
    if found["labelled"] < _FEW_LABELS:
        yield f"With under {_FEW_LABELS} labels, they are rough."
    for one in disagreements[:_SHOWN]:
        yield f"\n{one['kind']}: {one_line(one['task'])}, rollout {one['rollout']}"
        yield from (f"  {name:<7} {one_line(one[name])}" for name in ("reply", "reason") if one[name])
    if len(disagreements) > _SHOWN:
        yield f"\n--json has all {len(disagreements):,} disagreements."


def _rate(events: Sequence[tuple[str, bool]]) -> Json | None:
    """Return how often something happened, with an interval. Each event comes after its cluster or task."""
    if not events:
        return None
    units, happened = zip(*events, strict=True)
    interval = mean_interval(happened, 0, 1, clusters=units)
    return {"rate": fmean(happened), "ci": interval, "count": sum(happened), "of": len(events)}
