"""The test on a cell's mean, for a taskset whose tasks are a sample and whose cases are not confirmed."""

from functools import cache, partial
from typing import Any

from pytest_vf.records.summary import Gate, Verdict
from pytest_vf.stats.paired import detectable_drop, holm_levels, paired_bounds, tasks_to_decide
from pytest_vf.stats.sequential import sequential_bounds
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.differences import differences_of, obstacle_of
from pytest_vf.verdict.pairing import Pairing
from pytest_vf.verdict.snapshot import unaccepted

NO_CHANGE = {"delta": 0, "lost": 0, "gained": 0, "lost_tasks": [], "gained_tasks": []}


def on_means(cells: list[GatedCell]) -> dict[GatedCell, Gate]:
    """Make the `baseline` gate of each of these cells."""
    levels = _levels(cells)
    return {gated: _on_the_mean(gated, levels.get(gated, gated.early_level)) for gated in cells}


def _levels(cells: list[GatedCell]) -> dict[GatedCell, float]:
    """Share alpha by Holm's method. A cell that ended early keeps its part, which is more cautious."""
    tested = {
        gated: gated.pairing
        for gated in cells
        if gated.pairing and gated.paired and gated.counted_early is None
    }
    levels_at = cache(partial(holm_levels, [pairing.sample for pairing in tested.values()]))
    return {gated: levels_at(gated.level * len(tested))[at] for at, gated in enumerate(tested)}


def _on_the_mean(gated: GatedCell, level: float) -> Gate:
    obstacle = obstacle_of(gated)
    fields = differences_of(gated)
    pairing = gated.pairing
    if pairing is None or not pairing.by_task:
        verdict: Verdict = "incomplete" if obstacle else "pass"
        gate = gated.gate("baseline", verdict, obstacle or "All of its cases are new.", **fields)
    elif not obstacle and all(map(gated.repeats_the_baseline, gated.cell.scores)):
        reason = "Nothing changed: every reply came from the cache, and every score is the baseline's."
        gate = gated.gate("baseline", "pass", reason, **fields | NO_CHANGE)
    else:
        if gated.counted_early is not None:
            pairing = pairing.of_only(gated.counted_early)
        gate = on_differences(gated, "baseline", pairing, level, obstacle, **fields)
    shortfall = unaccepted(gated)
    if causes := list(shortfall.sentences(gated)):
        if gate.fails:
            causes.insert(0, gate.reason)
        else:
            gate.verdict = "failed"
        gate.reason = " ".join(causes)
        gate.failed_tasks = shortfall.new_and_failing
        gate.fails = True
    return gate


def on_differences(
    gated: GatedCell, kind: str, pairing: Pairing, level: float, obstacle: str | None = None, **more: Any
) -> Gate:
    """Test whether the mean of these differences is under 0. `obstacle` is why it cannot be judged."""
    differences, span, clusters = pairing.sample
    margin = gated.rules.gate.margin
    is_early = gated.counted_early is not None
    if is_early:
        low, high = sequential_bounds(differences, span, level)
        detectable = None
    else:
        low, high = paired_bounds(differences, span, level, clusters)
        detectable = detectable_drop(differences, span, level, clusters)
    verdict: Verdict
    if obstacle:
        verdict = "incomplete"
        reason = obstacle
    elif low > -margin:
        verdict = "pass"
        reason = f"A drop of {margin:g} or more is ruled out."
    elif high < 0:
        verdict = "regressed"
        reason = "The drop is larger than chance explains."
    elif is_early:  # under other settings than those that stopped it
        verdict = "incomplete"
        reason = "The run stopped early, and what it had played does not decide this."
    else:
        needed = tasks_to_decide(differences, span, level, margin, clusters)
        advice = "A larger gate.margin would."
        if needed:
            advice = f"About {needed:,} tasks like these would decide it."
        verdict = "inconclusive"
        reason = f"This run can neither show a drop nor rule one out. {advice}"
    figures = pairing.gate_fields() | {
        "delta": float(differences.mean()),
        "ci": (low, high),
        "alpha": level,
        "paired": len(differences),
        "stopped_early": is_early,
        "detectable": detectable,
    }
    return gated.gate(kind, verdict, reason, **more | figures)
