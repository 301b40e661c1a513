"""The verdict on a suite, which is all the cases of one model and variant, whatever their files.

The suite is tested on the run's own rollouts first. If that leaves doubt, it is tested again on two rollouts
of each case, and then on four. Each of those looks has a part of the level, so that together they keep it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from pytest_vf.records.summary import Gate, Range, Verdict
from pytest_vf.stats.permutation import chances_of_a_drop, detectable_drop, holm
from pytest_vf.text import count, named
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.differences import obstacle_of
from pytest_vf.verdict.rollouts import ANY_SCORE, TOTAL, Series, joined, series_of

_LATER_LOOKS = {2: 0.3, 4: 0.3}
"""By the rollouts of each case, that look's part of the level. The first look gets the rest."""
_DOUBT = 0.083
"""A mid-p value under this is worth more rollouts. One failure in a perfect suite gives 1/12, and is not."""
_WHOLE_SUITE = "all cases"
"""Stands for the taskset in the gate of a suite that has several."""


class Look(NamedTuple):
    """What the tests of a suite show at one number of rollouts."""

    state: Literal["held", "changed", "doubt"]
    rollouts: int
    p_value: float
    rewards: list[str]
    """The rewards that changed, or are in doubt."""
    means: dict[str, Range]
    """The old and the new mean of the total and of each reward."""
    wanted: int | None = None
    """How many rollouts of each case the next look needs, if the doubt calls for one."""


class Suite:
    """Tests whether the cases of these cells, taken together, score lower than in the baseline."""

    def __init__(self, cells: Sequence[GatedCell], without: Collection[tuple[GatedCell, str]] = ()) -> None:
        """Take the cases that pair, except those in `without` and those that are expected to fail."""
        self.cells = cells
        self.cases = [
            (gated, task)
            for gated in cells
            for task in gated.paired
            if not gated.cell.scores[task].xfail and (gated, task) not in without
        ]
        self._level = sum(gated.level for gated in cells)
        self._margin = min(gated.rules.gate.margin for gated in cells)
        self._own_rollouts = min((len(one.cell.scores[task].rewards) for one, task in self.cases), default=1)

    @property
    def repeats_the_baseline(self) -> bool:
        return bool(self.cases) and all(gated.repeats_the_baseline(task) for gated, task in self.cases)

    @property
    def has_a_broken_case(self) -> bool:
        """Whether a single case has made the run red, so that further rollouts would be wasted."""
        findings = (finding for gated in self.cells for finding in gated.findings.values())
        return any(finding.state in ("broken", "unconfirmed") for finding in findings)

    def may_play(self, rollouts: int) -> bool:
        """Whether `gate.max_confirmations` lets each case have this many rollouts."""
        most = min(gated.rules.gate.max_confirmations for gated in self.cells)
        return rollouts - self._own_rollouts <= most

    def examine(self, upwards: bool = False) -> Look:
        """Look at more and more rollouts, until there is no doubt or the run has no more of them."""
        series = self._series()
        if self.repeats_the_baseline or not series:
            return Look("held", self._own_rollouts, 1, [], {})
        played = min(len(case[TOTAL].new) for case in series)
        (first, level), *later = self._looks()
        look = self._look(series, first, level, upwards)
        for rollouts, level in later:
            if look.state != "doubt":
                break
            if played < rollouts:
                return look._replace(wanted=rollouts)
            look = self._look(series, rollouts, level, upwards)
        return look

    def gate(self) -> Gate:
        tasksets = {gated.cell.taskset for gated in self.cells}
        name = tasksets.pop() if len(tasksets) == 1 else _WHOLE_SUITE
        cell = self.cells[0].cell.cell._replace(taskset=name)
        gate = Gate(**cell._asdict(), kind="suite", verdict="pass", fails=False, reason="", alpha=self._level)
        gate.paired = len(self.cases)
        if self.repeats_the_baseline:
            gate.reason = (
                "Nothing changed: every reply came from the cache, and every score is the baseline's."
            )
            return gate
        if not self.cases:
            gate.reason = "Every case is expected to fail, so no drop could be seen."
            return gate
        look = self.examine()
        gate.means = look.means[TOTAL]
        gate.delta = gate.means[1] - gate.means[0]
        gate.reward_changes = {
            name: means for name, means in look.means.items() if name not in (TOTAL, ANY_SCORE)
        }
        gate.p_value = look.p_value
        gate.rollouts = look.rollouts
        gate.detectable = self._detectable_drop()
        gate.verdict, gate.reason = self._wording(look, gate.detectable)
        fails_in_doubt = any(gated.rules.gate.inconclusive == "fail" for gated in self.cells)
        gate.fails = look.state == "changed" or (look.state == "doubt" and fails_in_doubt)
        return gate

    def _wording(self, look: Look, detectable: float | None) -> tuple[Verdict, str]:
        cases = count(len(self.cases), "case")
        if look.state == "held":
            old, new = look.means[TOTAL]
            unseen = "Any drop" if detectable is None else f"A drop of less than {detectable:.2f}"
            return "pass", f"The mean of {cases} was {old:.3f} and is {new:.3f}. {unseen} could go unseen."
        falls = []
        for name in look.rewards:
            old, new = look.means[name]
            falls.append(f"{name or 'the mean'} went from {old:.3f} to {new:.3f}")
        what = f"over {cases} with {count(look.rollouts, 'rollout')} each, {named(falls)}"
        if look.state == "changed":
            return "regressed", f"The suite got worse: {what}."
        if not look.wanted:
            rest = "That may be chance, and no more rollouts are played."
        elif self.has_a_broken_case:
            rest = "That may be chance. It was not played again, since a case has failed already."
        else:
            rest = f"That may be chance. Deciding needs {look.wanted} rollouts each, which this run lacks."
        return "inconclusive", f"The suite may have got worse: {what}. {rest}"

    def _looks(self) -> list[tuple[int, float]]:
        """Return each look's number of rollouts, and its level."""
        later = {n: share for n, share in _LATER_LOOKS.items() if n > self._own_rollouts}
        shares = {self._own_rollouts: 1 - sum(later.values()), **later}
        return [(rollouts, self._level * share) for rollouts, share in shares.items()]

    def _series(self) -> list[dict[str, Series]]:
        """Return all the rollouts that the run has of each case. Tolerated errors count at their worst."""
        found = []
        for gated, task in self.cases:
            assert gated.old
            seen = joined(gated.cell.scores[task], gated.cell.confirming.get(task))
            found.append(
                series_of(gated.old.scores[task], seen, gated.old.penalties, gated.cell.reward_range[0])
            )
        return found

    def _look(self, series: list[dict[str, Series]], rollouts: int, level: float, upwards: bool) -> Look:
        """Test the total and each reward, on this many rollouts of each case."""
        by_name: dict[str, list[Series]] = defaultdict(list)
        for (gated, task), case in zip(self.cases, series, strict=True):
            # A suspect's further plays are left out until every case has as many, or they would weigh more.
            taken = max(rollouts, len(gated.cell.scores[task].rewards))
            for name, (old, new) in case.items():
                by_name[name].append(Series(old, new[:taken]))
        # Equal series get one test, as do the total and `passed` where the tests only assert.
        names = {repr(cases): name for name, cases in reversed(by_name.items())}
        distinct = {name: by_name[name] for name in reversed(names.values())}
        if upwards:
            distinct = {name: [case.mirrored() for case in cases] for name, cases in distinct.items()}
        tests = {name: chances_of_a_drop(cases) for name, cases in distinct.items()}
        large = {name for name, cases in distinct.items() if _mean_drop(cases) > self._margin + 1e-9}
        p_value = min(test.p for test in tests.values())
        means = {name: self._means(name, cases) for name, cases in by_name.items()}
        changed = large & holm(tests, level)
        if changed:
            return Look("changed", rollouts, p_value, sorted(changed), means)
        hints = {name: test.with_half_of_the_tie() for name, test in tests.items()}
        doubtful = large & holm(hints, max(level, _DOUBT))
        if doubtful:
            return Look("doubt", rollouts, p_value, sorted(doubtful), means)
        return Look("held", rollouts, p_value, [], means)

    def _means(self, name: str, cases: list[Series]) -> Range:
        if any(gated.old and name in gated.old.penalties for gated in self.cells):
            cases = [case.mirrored() for case in cases]
        return fmean(fmean(case.old) for case in cases), fmean(fmean(case.new) for case in cases)

    def _detectable_drop(self) -> float | None:
        looks = self._looks()
        hurdles = [looks[-1]]
        if len(looks) > 1:
            hurdles.append((self._own_rollouts, _DOUBT))
        lowest = min(gated.cell.reward_range[0] for gated in self.cells)
        drop = detectable_drop([case[TOTAL] for case in self._series()], lowest, hurdles)
        return max(drop, self._margin) if drop else None


def suites_of(cells: Iterable[GatedCell]) -> list[list[GatedCell]]:
    """Group the cells that confirm their cases. Those of one suite differ only in their taskset."""
    groups = defaultdict(list)
    for gated in cells:
        if gated.confirms:
            groups[gated.cell.cell.suite].append(gated)
    return list(groups.values())


def can_be_tested(members: Iterable[GatedCell]) -> bool:
    """Whether every cell of a suite was played to its end, and can be compared with its baseline."""
    return not any(obstacle_of(gated) or gated.counted_early is not None for gated in members)


def _mean_drop(cases: list[Series]) -> float:
    return fmean(case.drop for case in cases)
