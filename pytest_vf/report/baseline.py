"""The verdict on each cell that has a baseline."""

from dataclasses import replace

from pytest_vf.records.summary import Gate, Verdict
from pytest_vf.records.tolerance import reaches
from pytest_vf.report.case import Case
from pytest_vf.report.pairing import Pairing
from pytest_vf.report.text import count
from pytest_vf.stats.paired import detectable_drop, holm_levels, paired_bounds, tasks_to_decide
from pytest_vf.stats.sequential import EARLY_SHARE, sequential_bounds


def against_baselines(cases: list[Case]) -> list[Gate]:
    levels = _levels(cases)
    return [_against_baseline(case, levels.get(id(case), 0)) for case in cases]


def _levels(cases: list[Case]) -> dict[int, float]:
    """Cells share alpha. One that ended early keeps its part, which is more cautious than Holm."""
    tested = [
        (case, case.pairing) for case in cases if case.pairing and case.pairing.by_task and not case.early
    ]
    samples = [(pairing.differences, pairing.span) for _, pairing in tested]
    levels = {}
    for index, (case, _) in enumerate(tested):
        alpha = case.rules.gate.alpha * (1 - EARLY_SHARE * case.rules.early_stop) * len(tested) / len(cases)
        levels[id(case)] = holm_levels(samples, alpha)[index]
    return levels


def _against_baseline(case: Case, level: float) -> Gate:
    pairing, settings = case.pairing, case.rules.gate
    if pairing is None or not pairing.by_task:
        unpaired = (
            "No task pairs with one of the baseline."
            if pairing
            else "No cell of the baseline pairs with this."
        )
        return case.gate(
            "baseline", "incomplete", case.gap or unpaired, changed_tasks=pairing and pairing.changed
        )
    if case.early:
        pairing, level = replace(pairing, by_task=case.early.by_task), case.early.alpha
    differences = pairing.differences
    low, high = (sequential_bounds if case.early else paired_bounds)(differences, pairing.span, level)
    verdict: Verdict
    if gap := case.gap or _too_little_paired(case, pairing):
        verdict, reason = "incomplete", gap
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
    return case.gate(
        "baseline",
        verdict,
        reason,
        delta=float(differences.mean()),
        ci=(low, high),
        alpha=level,
        paired=len(differences),
        stopped_early=case.early is not None,
        detectable=None if case.early else detectable_drop(differences, pairing.span, level),
        lost=len(pairing.lost),
        gained=len(pairing.gained),
        lost_tasks=pairing.lost,
        gained_tasks=pairing.gained,
        changed_tasks=pairing.changed,
    )


def _too_little_paired(case: Case, pairing: Pairing) -> str | None:
    assert case.old
    if case.early:  # its coverage was checked before it was allowed to decide
        return None
    # Choosing a part excuses the tasks that were left out, but not those that were played and do not pair.
    whole = (
        len(case.old.scores.keys() & case.cell.scores.keys()) if case.cell.chosen else len(case.old.scores)
    )
    if reaches(len(pairing.by_task), case.rules.gate.min_coverage * whole):
        return None
    needed = f"gate.min_coverage is {case.rules.gate.min_coverage:g}"
    return f"Only {len(pairing.by_task):,} of the baseline's {count(whole, 'task')} pair, and {needed}."
