"""A judged reward of one cell, beside the labels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import Range
from pytest_vf.records.tolerance import reaches
from pytest_vf.report.exports import reply_of
from pytest_vf.report.labels import Key
from pytest_vf.stats.calibration import Judged, corrected_mean, kappa
from pytest_vf.stats.figures import means_by_name
from pytest_vf.stats.intervals import mean_interval
from pytest_vf.text import clip, count, one_line

_SHOWN, _LENGTH, _FEW_LABELS = 20, 300, 30


def calibration(
    episodes: Sequence[Episode], labels: Mapping[Key, float], name: str, ends: Range, pass_at: float
) -> Json:
    """The episodes all have the reward `name`, whose range is `ends`. At least one has a label."""
    (low, high), judged = ends, []
    for e in episodes:
        score = (e.rewards[name].score - low) / (high - low)
        unit = f"in {e.task.cluster}" if e.task.cluster else f"of {e.task.id}"
        judged.append(Judged(e.task.id, unit, score, labels.get((e.cell, e.task.id, e.rollout))))
    rows = [
        (episode, one.unit, reaches(episode.rewards[name].score, pass_at), one.label >= 0.5)
        for episode, one in zip(episodes, judged, strict=True)
        if one.label is not None
    ]
    mean = fmean(means_by_name((one.task, one.score) for one in judged).values())
    estimate, interval = corrected_mean(judged, mean)
    shift = fmean(one.score for one in judged if one.label is not None) - mean
    return {
        **episodes[0].cell._asdict(),
        "reward": name,
        "episodes": len(episodes),
        "labelled": len(rows),
        "agreement": _rate([(unit, passed == right) for _, unit, passed, right in rows]),
        "kappa": kappa([row[2] for row in rows], [row[3] for row in rows]),
        "false_passes": _rate([(unit, passed) for _, unit, passed, right in rows if not right]),
        "false_fails": _rate([(unit, not passed) for _, unit, passed, right in rows if right]),
        "mean": low + mean * (high - low),
        "corrected_mean": low + estimate * (high - low),
        "corrected_ci": [low + end * (high - low) for end in interval],
        "looks_random": abs(shift) <= 3 * math.sqrt(mean * (1 - mean) / len(rows)) + 1e-9,
        "disagreements": [
            {
                "task": episode.task.id,
                "rollout": episode.rollout,
                "kind": "false pass" if passed else "false fail",
                "reply": clip(reply_of(episode), _LENGTH),
                "reason": clip(episode.rewards[name].reason or "", _LENGTH),
            }
            for episode, _, passed, right in sorted(
                rows, key=lambda row: (row[3], row[0].task.id, row[0].rollout)
            )
            if passed != right
        ],
    }


def in_words(found: Json) -> Iterator[str]:
    def rate(key: str, whose: str) -> str:
        if (one := found[key]) is None:
            return f"unknown, since there are no {whose}"
        low, high = one["ci"]
        return f"{one['rate']:.1%} ({low:.1%} to {high:.1%}), {one['count']:,} of {one['of']:,} {whose}"

    (low, high) = found["corrected_ci"]
    disagreements = found["disagreements"]
    yield f"  agreement       {rate('agreement', 'labelled episodes')}"
    yield f"  kappa           {'unknown' if found['kappa'] is None else format(found['kappa'], '.3f')}"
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
    if not events:
        return None
    units, happened = zip(*events, strict=True)
    interval = mean_interval(happened, 0, 1, clusters=units)
    return {"rate": fmean(happened), "ci": interval, "count": sum(happened), "of": len(events)}
