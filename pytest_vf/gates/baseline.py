"""The verdict on each cell that has a baseline."""

from dataclasses import replace
from functools import cache, partial

from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.coverage import tasks_owed
from pytest_vf.gates.pairing import Pairing, digest_of
from pytest_vf.records.summary import Gate, Verdict
from pytest_vf.records.tolerance import reaches
from pytest_vf.stats.paired import detectable_drop, holm_levels, paired_bounds, tasks_to_decide
from pytest_vf.stats.sequential import EARLY_SHARE, sequential_bounds
from pytest_vf.text import count

_NO_CHANGE = {"delta": 0, "lost": 0, "gained": 0, "lost_tasks": [], "gained_tasks": [], "changed_tasks": []}
_HOW_TO_ACCEPT = "If tasks were changed or removed on purpose, make a new baseline."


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
    levels_at = cache(partial(holm_levels, [(pairing.differences, pairing.span) for _, pairing in tested]))
    levels = {}
    for index, (gated, _) in enumerate(tested):
        alpha = gated.rules.gate.alpha * (1 - EARLY_SHARE * gated.rules.early_stop) * len(tested) / len(cells)
        levels[id(gated)] = levels_at(alpha)[index]
    return levels


def _against_baseline(gated: GatedCell, level: float) -> Gate:
    pairing, settings = gated.pairing, gated.rules.gate
    if pairing is None or gated.old is None:
        reason = "No cell of the baseline pairs with this."
        return gated.gate("baseline", "incomplete", gated.gap("baseline") or reason)
    known = {"removed_tasks": gated.removed, "baseline_digest": digest_of(gated.old)}
    if not pairing.by_task:
        reason = f"No task pairs with one of the baseline. {_HOW_TO_ACCEPT}"
        return gated.gate(
            "baseline", "incomplete", gated.gap("baseline") or reason, changed_tasks=pairing.changed, **known
        )
    if gated.early:
        pairing, level = replace(pairing, by_task=gated.early.by_task), gated.early.alpha
    differences, lost, gained = pairing.differences, pairing.lost, pairing.gained
    low, high = (sequential_bounds if gated.early else paired_bounds)(differences, pairing.span, level)
    verdict: Verdict
    if gap := gated.gap("baseline") or gated.unchosen("baseline") or _too_little_paired(gated, pairing):
        verdict, reason = "incomplete", gap
    elif gated.is_unchanged:
        reason = "Nothing changed: every reply came from the cache, and every reward equals the baseline's."
        return gated.gate("baseline", "pass", reason, paired=len(differences), **_NO_CHANGE, **known)
    elif low > -settings.margin:
        verdict, reason = "pass", f"A drop of {settings.margin:g} or more is ruled out."
    elif high < 0:
        verdict, reason = "regressed", "The drop is larger than chance explains."
    else:
        needed = tasks_to_decide(differences, pairing.span, level, settings.margin)
        advice = (
            f"About {needed:,} tasks like these would decide it." if needed else "A larger gate.margin would."
        )
        verdict, reason = "inconclusive", f"This run can neither show a drop nor rule one out. {advice}"
    return gated.gate(
        "baseline",
        verdict,
        reason,
        delta=float(differences.mean()),
        ci=(low, high),
        alpha=level,
        paired=len(differences),
        stopped_early=gated.early is not None,
        detectable=None if gated.early else detectable_drop(differences, pairing.span, level),
        lost=len(lost),
        gained=len(gained),
        lost_tasks=lost,
        gained_tasks=gained,
        changed_tasks=pairing.changed,
        **known,
    )


def _too_little_paired(gated: GatedCell, pairing: Pairing) -> str | None:
    assert gated.old
    if gated.early:  # its coverage was checked before it was allowed to decide
        return None
    whole = tasks_owed(gated.old.scores, gated.cell.scores, gated.removed)
    if reaches(len(pairing.by_task), gated.rules.gate.min_coverage * whole):
        return None
    share = f"Only {len(pairing.by_task):,} of the baseline's {count(round(whole), 'task')} pair"
    return f"{share}, and gate.min_coverage is {gated.rules.gate.min_coverage:g}. {_HOW_TO_ACCEPT}"
