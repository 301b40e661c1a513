"""The verdict on each cell that has a baseline."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

from pytest_vf.gates.alpha import share_of_alpha
from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.coverage import tasks_owed
from pytest_vf.gates.pairing import Pairing, digest_of, task_score
from pytest_vf.records.summary import CellSummary, Gate, Range, Verdict
from pytest_vf.records.tolerance import reaches
from pytest_vf.stats.figures import reward_means
from pytest_vf.stats.paired import detectable_drop, holm_levels, paired_bounds, tasks_to_decide
from pytest_vf.stats.sequential import sequential_bounds
from pytest_vf.text import count

NO_CHANGE = {"delta": 0, "lost": 0, "gained": 0, "lost_tasks": [], "gained_tasks": [], "changed_tasks": []}
_HOW_TO_ACCEPT = "If tasks were changed or removed on purpose, make a new baseline with vf accept."


def against_baselines(cells: list[GatedCell]) -> list[Gate]:
    levels = _levels(cells)
    return [_against_baseline(gated, levels.get(id(gated), 0)) for gated in cells]


def _levels(cells: list[GatedCell]) -> dict[int, float]:
    """Cells share alpha. One that ended early keeps its part, which is more cautious than Holm."""
    tested = [
        (gated, gated.pairing)
        for gated in cells
        if gated.pairing and gated.pairing.by_task and not gated.early
    ]
    levels_at = cache(partial(holm_levels, [pairing.sample for _, pairing in tested]))
    return {
        id(gated): levels_at(share_of_alpha(gated.rules, len(cells)) * len(tested))[index]
        for index, (gated, _) in enumerate(tested)
    }


def _against_baseline(gated: GatedCell, level: float) -> Gate:
    pairing, old, cell = gated.pairing, gated.old, gated.cell
    if pairing is None or old is None:
        reason = "No cell of the baseline pairs with this."
        return gated.gate("baseline", "incomplete", gated.gap("baseline") or reason)
    new = {task: task_score(one.rewards, None) for task, one in cell.scores.items() if task not in old.scores}
    known: dict[str, Any] = {
        "changed_tasks": pairing.changed,
        "removed_tasks": gated.removed,
        "new_tasks": list(new),
        "new_results": new,
        "reward_changes": _reward_changes(old, cell, pairing),
        "other_rules": cell.grading_rules is not None and (old.grading_rules or 1) != cell.grading_rules,
        "baseline_digest": digest_of(old),
    }
    if not pairing.by_task:
        reason = f"No task pairs with one of the baseline. {_HOW_TO_ACCEPT}"
        return gated.gate("baseline", "incomplete", gated.gap("baseline") or reason, **known)
    if gated.early:
        pairing = replace(pairing, by_task=gated.early.by_task)
        level = gated.early.alpha
    gap = gated.gap("baseline") or gated.unchosen("baseline") or _too_little_paired(gated, pairing)
    if gated.is_unchanged and not gap:
        reason = "Nothing changed: every reply came from the cache, and every reward equals the baseline's."
        return gated.gate("baseline", "pass", reason, paired=len(pairing.by_task), **NO_CHANGE | known)
    return on_differences(gated, "baseline", pairing, level, gap, **known)


def on_differences(
    gated: GatedCell, kind: str, pairing: Pairing, level: float, gap: str | None = None, **more: Any
) -> Gate:
    """`gap` is why it cannot be judged, if it cannot."""
    (differences, span, clusters), margin = pairing.sample, gated.rules.gate.margin
    if gated.early:
        (low, high) = sequential_bounds(differences, span, level)
        detectable = None
    else:
        low, high = paired_bounds(differences, span, level, clusters)
        detectable = detectable_drop(differences, span, level, clusters)
    verdict: Verdict
    if gap:
        verdict, reason = "incomplete", gap
    elif low > -margin:
        verdict = "pass"
        reason = f"A drop of {margin:g} or more is ruled out."
    elif high < 0:
        verdict, reason = "regressed", "The drop is larger than chance explains."
    else:
        needed = tasks_to_decide(differences, span, level, margin, clusters)
        advice = (
            f"About {needed:,} tasks like these would decide it." if needed else "A larger gate.margin would."
        )
        verdict = "inconclusive"
        reason = f"This run can neither show a drop nor rule one out. {advice}"
    lost, gained = pairing.lost, pairing.gained
    return gated.gate(
        kind,
        verdict,
        reason,
        delta=float(differences.mean()),
        ci=(low, high),
        alpha=level,
        paired=len(differences),
        stopped_early=gated.early is not None,
        detectable=detectable,
        lost=len(lost),
        gained=len(gained),
        lost_tasks=lost,
        gained_tasks=gained,
        **more,
    )


def _reward_changes(old: CellSummary, new: CellSummary, pairing: Pairing) -> dict[str, Range]:
    before, after = (reward_means(side.scores[task] for task in pairing.by_task) for side in (old, new))
    return {name: (mean, after[name]) for name, mean in before.items() if name in after}


def _too_little_paired(gated: GatedCell, pairing: Pairing) -> str | None:
    assert gated.old
    if gated.early:  # its coverage was checked before it was allowed to decide
        return None
    whole = tasks_owed(gated.old.scores, gated.cell.scores, gated.removed)
    if reaches(len(pairing.by_task), gated.rules.gate.min_coverage * whole):
        return None
    share = f"Only {len(pairing.by_task):,} of the baseline's {count(round(whole), 'task')} pair"
    return f"{share}, and gate.min_coverage is {gated.rules.gate.min_coverage:g}. {_HOW_TO_ACCEPT}"
