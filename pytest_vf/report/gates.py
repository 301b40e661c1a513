"""From cells and rules to verdicts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pytest_vf.config.rules import Rules
from pytest_vf.episode.job import reaches
from pytest_vf.records.summary import CellSummary, Gate, Verdict
from pytest_vf.report.early import EarlyTest
from pytest_vf.report.pairing import Pairing
from pytest_vf.report.text import count
from pytest_vf.stats.paired import detectable_drop, holm_levels, paired_bounds, tasks_to_decide
from pytest_vf.stats.sequential import EARLY_SHARE, sequential_bounds


@dataclass(frozen=True)
class Case:
    """A cell, and all that its gates depend on."""

    cell: CellSummary
    rules: Rules
    old: CellSummary | None = None
    early: EarlyTest | None = None
    """Given if it ended the cell."""

    @cached_property
    def pairing(self) -> Pairing | None:
        worst = self.cell.reward_range[0]
        return Pairing.of(self.old, self.cell, self.rules.gate.allow_changed, worst) if self.old else None

    @property
    def tolerates_errors(self) -> bool:
        return reaches(self.rules.gate.max_error_rate * self.cell.episodes, self.cell.errors)

    @property
    def gap(self) -> str | None:
        """Why no gate can judge this cell, if none can."""
        cell = self.cell
        if not self.tolerates_errors:
            allowed = f"gate.max_error_rate is {self.rules.gate.max_error_rate:g}"
            return f"{cell.errors:,} of {count(cell.episodes, 'episode')} ended in an error, and {allowed}."
        if cell.missing and not self.early:
            return f"{count(cell.missing, 'selected episode')} skipped or unfinished."
        return None

    @property
    def unchosen(self) -> str | None:
        if self.cell.partial and not self.cell.chosen:
            return "Only a part of the taskset ran, and not one that --vf-tasks, -k or -m chose."
        return None

    def gate(self, kind: str, verdict: Verdict, reason: str, **figures: Any) -> Gate:
        fails = verdict != "pass" and (verdict != "inconclusive" or self.rules.gate.inconclusive == "fail")
        return Gate(
            **self.cell.cell._asdict(), kind=kind, verdict=verdict, fails=fails, reason=reason, **figures
        )


def judge(cases: Sequence[Case]) -> list[Gate]:
    levels = _levels([case for case in cases if case.rules.baseline])
    gates = []
    for case in cases:
        gates += [_against_baseline(case, levels.get(id(case), 0))] if case.rules.baseline else []
        gates += _against_limits(case)
        gates += _against_control(case, cases) if case.rules.gate.min_gain is not None else []
    return gates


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


def _against_control(case: Case, cases: Sequence[Case]) -> Iterator[Gate]:
    """The control is the first cell that differs only in its variant. Its errors count at their best."""
    control, *rivals = (other for other in cases if other.cell.cell[:4] == case.cell.cell[:4])
    limit, (worst, best) = case.rules.gate.min_gain, case.cell.reward_range
    assert limit is not None
    if case is control and rivals:
        return
    hopeful = {
        name: s.model_copy(update={"rewards": [best if r is None else r for r in s.rewards]})
        for name, s in control.cell.scores.items()
    }
    pairing = Pairing.of(control.cell.model_copy(update={"scores": hopeful}), case.cell, False, worst)
    if (
        gap := case.gap
        or control.gap
        or case.unchosen
        or (None if rivals and pairing.by_task else "It has no control to gain on.")
    ):
        yield case.gate("min_gain", "incomplete", gap, limit=limit)
        return
    level, gain = case.rules.gate.alpha / len(rivals), float(pairing.differences.mean())
    low, _ = paired_bounds(pairing.differences, pairing.span, level)
    shown = f"The gain over {control.cell.variant} is {gain:+.3f}, and at least {low:+.3f}"
    yield case.gate(
        "min_gain",
        "pass" if low > limit else "failed",
        f"{shown}; it must be over {limit:g}.",
        value=gain,
        limit=limit,
        alpha=level,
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


def _against_limits(case: Case) -> Iterator[Gate]:
    cell, rules, usage = case.cell, case.rules, case.cell.usage
    per_episode = 1 / max(1, cell.episodes - cell.errors)  # what errors used is charged to the others
    tokens = (usage.input_tokens + usage.output_tokens) * per_episode if usage else None
    cost = usage.cost * per_episode if usage and usage.cost is not None else None
    unsolved = cell.episodes - cell.solved - cell.errors
    limits = [
        ("min_reward", "The mean", cell.mean_range and cell.mean_range[0], rules.min_reward),
        ("strict", "The count of unsolved episodes", unsolved, 0 if rules.strict else None),
        ("max_mean_tokens", "The mean of tokens", tokens, rules.gate.max_mean_tokens),
        ("max_mean_cost", "The mean cost", cost, rules.gate.max_mean_cost),
        ("max_median_latency", "The median latency", cell.latency, rules.gate.max_median_latency),
    ]
    for kind, name, value, limit in limits:
        if limit is None:
            continue
        gap = case.gap or (case.unchosen if kind != "strict" else None)
        if gap or value is None:
            yield case.gate(kind, "incomplete", gap or f"{name} is unknown.", value=value, limit=limit)
            continue
        is_floor = kind == "min_reward"
        holds = reaches(value, limit) if is_floor else reaches(limit, value)
        worst = ", with errors at their worst," if is_floor and cell.errors else ""
        reason = f"{name}{worst} is {value:.6g}; the {'floor' if is_floor else 'ceiling'} is {limit:g}."
        yield case.gate(kind, "pass" if holds else "failed", reason, value=value, limit=limit)
