"""The gate `min_gain`, which compares each variant with the first one."""

from collections.abc import Iterator, Sequence

from pytest_vf.records.summary import Gate
from pytest_vf.stats.paired import paired_bounds
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.pairing import Pairing


def against_control(gated: GatedCell, cells: Sequence[GatedCell]) -> Iterator[Gate]:
    """The control is the first cell that differs only in its variant. Its errors count at their best."""
    limit = gated.rules.gate.min_gain
    if limit is None:
        return
    control, *variants = (other for other in cells if other.cell.cell[:4] == gated.cell.cell[:4])
    if gated is control and variants:
        return
    worst, best = gated.cell.reward_range
    hopeful = {
        task: scores.model_copy(update={"rewards": [best if one is None else one for one in scores.rewards]})
        for task, scores in control.cell.scores.items()
    }
    pairing = Pairing.of(control.cell.model_copy(update={"scores": hopeful}), gated.cell, False, worst)
    gap = gated.gap("min_gain") or control.gap("min_gain")
    gap = gap or gated.unchosen("min_gain") or control.unchosen("min_gain")
    if gap or not (variants and pairing.by_task):
        yield gated.gate("min_gain", "incomplete", gap or "It has no control to gain on.", limit=limit)
        return
    level = gated.rules.gate.alpha / len(variants)
    gain = float(pairing.differences.mean())
    low, _ = paired_bounds(pairing.differences, pairing.span, level, pairing.clusters)
    shown = f"The gain over {control.cell.variant} is {gain:+.3f}, and at least {low:+.3f}"
    yield gated.gate(
        "min_gain",
        "pass" if low > limit else "failed",
        f"{shown}; it must be over {limit:g}.",
        value=gain,
        limit=limit,
        alpha=level,
    )
