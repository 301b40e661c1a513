"""A cell of a run together with its baseline's cell, which is what each gate judges."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from pytest_vf.config.rules import Rules
from pytest_vf.records.baseline import Baseline
from pytest_vf.records.ledger import BY_COUNT, BY_PATH, CellLedger, Ledger, Scope
from pytest_vf.records.migrate import with_todays_ids
from pytest_vf.records.stored import scoring_change
from pytest_vf.records.summary import CellSummary, Gate, ScoredCell, TaskUsage, Verdict
from pytest_vf.stats.sequential import EARLY_SHARE
from pytest_vf.text import count, listed
from pytest_vf.verdict.coverage import outside_the_paths, removed_tasks
from pytest_vf.verdict.missing import HIDDEN_BY, HOW_TO_CHOOSE, is_excused, left_out_by
from pytest_vf.verdict.pairing import Pairing, baseline_for, digest_of, task_score
from pytest_vf.verdict.rollouts import joined, series_of
from pytest_vf.verdict.suspects import Finding, Suspects


@dataclass(frozen=True, eq=False)
class GatedCell:
    """A cell with its rules, its baseline and its share of alpha, and what follows from those."""

    cell: CellSummary
    ledger: CellLedger
    scope: Scope
    old: ScoredCell | None = None
    is_a_new_file: bool = False
    """Whether it holds eval tests, and the baseline has no taskset of its name."""
    level: float = 0
    """The chance of a false alarm that it brings to each kind of test."""
    case_level: float = 0
    """The chance of a false alarm that each of its cases may have."""
    early_level: float = 0
    """The chance of a false alarm that its early test may have."""
    is_a_shard: bool = False

    @property
    def rules(self) -> Rules:
        return self.ledger.rules

    @property
    def confirms(self) -> bool:
        """Whether its cases are judged one by one, and as a suite."""
        return bool(self.rules.baseline and self.rules.confirm)

    @property
    def strict_tasks(self) -> set[str]:
        tags = set(self.rules.gate.strict_tags)
        tagged = (task for task, scores in self.cell.scores.items() if tags.intersection(scores.tags))
        return {*self.ledger.strict_tasks, *tagged}

    @property
    def failing(self) -> list[str]:
        """The tasks with an unsolved episode, except those that are expected to fail."""
        return [task for task, scores in self.cell.scores.items() if scores.has_unsolved and not scores.xfail]

    @cached_property
    def pairing(self) -> Pairing | None:
        if self.old is None:
            return None
        return Pairing.of(self.old, self.cell, self.rules.gate.allow_changed, self.cell.reward_range[0])

    @property
    def paired(self) -> Collection[str]:
        """The tasks that are compared with the baseline's."""
        return self.pairing.by_task.keys() if self.pairing else ()

    @cached_property
    def findings(self) -> dict[str, Finding]:
        """By each task that pairs, whether it is fine, flaky, broken or still in doubt."""
        suspects = self.suspects()
        scores = self.cell.scores
        return {
            task: suspects.examine(task, scores[task], self.cell.confirming.get(task)) for task in self.paired
        }

    def suspects(self, upwards: bool = False) -> Suspects:
        return Suspects(self.old or self.cell, self.cell, self.rules.gate, self.case_level, upwards)

    @cached_property
    def counted_early(self) -> list[str] | None:
        """The tasks that the early test counted, if it ended the cell against this very baseline."""
        return self.ledger.stopped_after if self._had_this_baseline else None

    @cached_property
    def removed(self) -> list[str] | None:
        """The baseline's tasks that are gone and that no selection excuses, if that is known."""
        cell = self.cell
        if self.old is None:
            return None
        if self.ledger.removed is not None and self._had_this_baseline:
            absent: list[str] | None = self.ledger.removed
        elif cell.unfinished or cell.omits_unknown_tasks:
            return None
        else:
            absent = removed_tasks(self.old.scores, [*cell.scores, *cell.skipped], cell.omitted)
        return absent and [task for task in absent if task not in self._out_of_scope]

    @cached_property
    def other_judges(self) -> dict[str, list[str]]:
        """By eval test, the models that judge it now and did not judge it in the baseline."""
        if self.old is None or not self.cell.is_eval_test or self.rules.gate.allow_other_scorer:
            return {}
        found = {}
        for task in self.paired:
            before = self.old.task_usage.get(task, TaskUsage()).judges
            now = self.cell.task_usage.get(task, TaskUsage()).judges
            others = [model for model in now if model not in before]
            if before and others:
                found[task] = others
        return found

    def scoring_change(self, tasks: Collection[str]) -> str | None:
        """Say why the baseline's scores of these tasks are of another kind than the run's, if they are."""
        if self.old is None or self.rules.gate.allow_other_scorer:
            return None
        return scoring_change(self.old, self.cell, tasks)

    @property
    def tolerates_errors(self) -> bool:
        return self.cell.has_tolerable_errors(self.ledger)

    def gap(self, kind: str) -> str | None:
        """Say why this kind of gate cannot judge the cell, if it cannot."""
        cell = self.cell
        if not self.tolerates_errors:
            allowed = f"gate.max_error_rate is {self.rules.gate.max_error_rate:g}"
            return f"{cell.errors:,} of {count(cell.episodes, 'episode')} ended in an error, and {allowed}."
        stale = cell.stale
        side = "this run"
        if not stale and self.old and kind == "baseline":
            stale = self.old.stale
            side = "the baseline"
        if stale and not self.rules.gate.allow_stale:
            which = f"{count(stale, 'call')} of {side}"
            advice = (
                "Run it on a model. If the difference cannot matter, see cache_ignore and gate.allow_stale."
            )
            return f"{which} got a stale reply, which was recorded for another request. {advice}"
        if cell.unfinished and self.counted_early is None:
            return f"{count(cell.missing, 'selected episode')} skipped or unfinished."
        if cell.skipped and kind != "baseline":  # a baseline knows which skips were accepted
            names = listed(list(cell.skipped), "skipped")
            return f"It cannot judge a skipped test ({names}). Leave such a test out with -k or -m."
        return None

    def repeats_the_baseline(self, task: str) -> bool:
        """Whether the cache gave every reply of this task, and each episode scored as the baseline's did."""
        old = self.old.scores.get(task) if self.old else None
        own = self.cell.scores[task]
        if old is None or None in own.rewards or not self.cell.task_usage.get(task, TaskUsage()).cached:
            return False
        series = series_of(old, joined(own, self.cell.confirming.get(task)), penalties=())
        return task in self.paired and all(before[: len(now)] == now for before, now in series.values())

    def unchosen(self, kind: str) -> str | None:
        """Say why the part that ran cannot stand for the whole before this kind of gate, if it cannot."""
        cell = self.cell
        hidden = [tasks for by, tasks in cell.omitted.items() if not is_excused(by, kind)]
        is_unexplained = cell.omits_unknown_tasks and not cell.chosen
        if not hidden and (kind == "strict" or not is_unexplained):
            return None
        tasks = [task for tasks in hidden for task in tasks]
        which = f" ({listed(tasks, 'not played')})" if tasks else ""
        return f"Only a part of the taskset ran, because of {HIDDEN_BY}{which}. {HOW_TO_CHOOSE}"

    def answered_for(self, tasks: Collection[str]) -> set[str]:
        """Return those of these eval tests that a gate judges, so that a wrong answer does not fail them."""
        rules = self.rules
        if rules.strict or (self.cell.partial and not self.cell.chosen):
            return set()
        if rules.baseline:  # a floor never answers for a case that the baseline lacks
            old = self.old.scores if self.old else {}
            covered = {task for task in tasks if task in old and old[task].scored}
        elif rules.min_reward is not None:
            covered = set(tasks)
        else:
            covered = {task for floor in self.ledger.floors for task in floor.tasks}
        return covered - set(self.ledger.strict_tasks)

    def part(self, chosen: Collection[str], episodes: int) -> "GatedCell":
        """Cut the cell down to these tasks, for a floor or `strict`. `episodes` of them were selected."""
        cell = self.cell
        tasks = set(chosen)
        scores = {task: found for task, found in cell.scores.items() if task in tasks}
        rewards = [reward for found in scores.values() for reward in found.rewards]
        means = [task_score(found.rewards, cell.reward_range[0]) or 0 for found in scores.values()]
        kept = {by: [task for task in some if task in tasks] for by, some in cell.omitted.items()}
        omitted = {by: some for by, some in kept.items() if some or not cell.omitted[by]}
        figures = {
            "episodes": len(rewards),
            "errors": rewards.count(None),
            "solved": sum(found.solved or 0 for found in scores.values()),
            "scores": scores,
            "missing": max(0, episodes - len(rewards)),
            "skipped": {task: number for task, number in cell.skipped.items() if task in tasks},
            "mean_range": (fmean(means), fmean(means)) if means else None,
            "omitted": omitted,
            "partial": bool(omitted),
        }
        return GatedCell(cell.model_copy(update=figures), self.ledger, self.scope)

    def gate(self, kind: str, verdict: Verdict, reason: str, **figures: Any) -> Gate:
        """Make the record of one gate's verdict on this cell."""
        fails = verdict != "pass" and (verdict != "inconclusive" or self.rules.gate.inconclusive == "fail")
        figures = {"excused": self._excuses(kind)} | figures | self.cell.cell._asdict()
        return Gate(kind=kind, verdict=verdict, fails=fails, reason=reason, **figures)

    @property
    def _had_this_baseline(self) -> bool:
        return self.old is not None and self.ledger.baseline_digest == digest_of(self.old)

    @cached_property
    def _out_of_scope(self) -> dict[str, str]:
        """By each absent eval test of the baseline, the selection that would have left it out."""
        if self.old is None or not self.cell.is_eval_test:
            return {}
        cell = self.cell
        collected = {*cell.scores, *cell.skipped}.union(*cell.omitted.values())
        outside = outside_the_paths(self.old, cell, self.scope)
        reasons = self.ledger.ruled_out | dict.fromkeys(outside, BY_PATH)
        return {task: by for task, by in reasons.items() if task in self.old.scores and task not in collected}

    def _excuses(self, kind: str) -> list[str]:
        """Return a sentence for each selection that left a part of the cell out on purpose."""
        cell = self.cell
        left_out = {by: list(tasks) for by, tasks in cell.omitted.items() if is_excused(by, kind)}
        if self.old and kind in ("baseline", "cases"):
            for task, by in self._out_of_scope.items():
                left_out.setdefault(by, []).append(task)
            if BY_COUNT in left_out and self.removed is not None and not cell.missing:
                known = set(cell.scores).union(self.removed, *left_out.values(), *cell.omitted.values())
                left_out[BY_COUNT] += [task for task in self.old.scores if task not in known]
        sentences = []
        for by, tasks in left_out.items():
            what = left_out_by(by)
            sentences.append(listed(tasks, what) if tasks else f"the other tasks were {what}")
        return sentences


def gated_cells(
    cells: Sequence[CellSummary], ledger: Ledger, baselines: Mapping[str, Baseline]
) -> list[GatedCell]:
    """Pair each cell with its baseline's, and share alpha out. `baselines` are by the names in the rules."""
    entries = {entry.cell: entry for entry in ledger.cells}
    compared = {cell.cell: entries[cell.cell] for cell in cells if entries[cell.cell].rules.baseline}
    olds = {}
    shares = {}
    suite_levels = defaultdict[object, float](float)
    suite_sizes = Counter[object]()
    for place, entry in compared.items():
        old = baseline_for(place, list(entries), baselines[entry.rules.baseline or ""])
        if old:
            olds[place] = with_todays_ids(old, entry.renamed)
        shares[place] = _share_of_alpha(entry.rules, len(compared))
        if entry.rules.confirm:
            size = len(old.scores) if old else 0
            if ledger.accepting:
                size = max(size, entry.tasks)
            suite_levels[place.suite] += shares[place]
            suite_sizes[place.suite] += size

    gated = []
    for cell in cells:
        place = cell.cell
        entry = entries[place]
        if place not in compared:
            gated.append(GatedCell(cell, entry, ledger.scope))
            continue
        tasksets = {other.taskset for other in baselines[entry.rules.baseline or ""].cells}
        gated.append(
            GatedCell(
                cell,
                entry,
                ledger.scope,
                old=olds.get(place),
                is_a_new_file=cell.is_eval_test and cell.taskset not in tasksets,
                level=shares[place],
                case_level=suite_levels[place.suite] / max(1, suite_sizes[place.suite]),
                early_level=early_alpha(entry.rules, len(compared)),
                is_a_shard=bool(ledger.shard),
            )
        )
    return gated


def early_alpha(rules: Rules, cells: int) -> float:
    """Return the level of one cell's early test. `cells` counts the run's cells with a baseline."""
    return rules.gate.alpha * EARLY_SHARE / cells


def _share_of_alpha(rules: Rules, cells: int) -> float:
    """Return the level that one cell brings to each kind of test.

    The kinds are the test on the mean or the suite, the tests on single cases, and those of `gate.by`.
    """
    kinds = 1 + bool(rules.confirm) + bool(rules.gate.by)
    alpha = rules.gate.alpha
    if rules.early_stop:
        alpha *= 1 - EARLY_SHARE
    return alpha / kinds / cells
