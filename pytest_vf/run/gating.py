"""Keeps a run's ledger: reads its baselines at the start, stops it early, and gets the verdict at the end."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.baseline import Baseline, read_baseline
from pytest_vf.records.episode import Cell, Episode, reaches
from pytest_vf.records.ledger import BY_COUNT, Ledger, LeftOut
from pytest_vf.records.summary import CellSummary, ScoredCell, Summary
from pytest_vf.report.table import label
from pytest_vf.run.baseline_files import baseline_to_update
from pytest_vf.run.plan import Origin, Plan, PlannedCell
from pytest_vf.stats.tally import Tally
from pytest_vf.text import count
from pytest_vf.verdict.cell import GatedCell, gated_cells
from pytest_vf.verdict.coverage import removed_tasks, tasks_expected
from pytest_vf.verdict.decide import decide
from pytest_vf.verdict.missing import Unjudged, absent_cells, part_in_force, uncollected_cell
from pytest_vf.verdict.pairing import comparable, digest_of, span_of

if TYPE_CHECKING:
    from pytest_vf.verdict.early import EarlyTest


class Gating:
    def __init__(self, plan: Plan, origin: Origin) -> None:
        self.notes: list[str] = []
        self._origin = origin
        self._plan = plan
        self._hashes: dict[Cell, dict[str, str]] = defaultdict(dict)
        for item in plan.items.values():
            self._hashes[plan.cells[item.cell].cell][item.task] = item.hash
        self._skipped: dict[Cell, Counter[str]] = defaultdict(Counter)
        self._early: dict[Cell, EarlyTest] = {}

        unjudged = plan.unjudged.model_copy(deep=True)
        self.baselines = self._read_baselines(unjudged)
        self.ledger = self._new_ledger(unjudged)
        unplayed = [Tally.of(cell).summary() for cell in plan.cells]
        self.planned = gated_cells(unplayed, self.ledger, self.baselines)
        """The cells with their baselines, as they are before any episode."""
        for number, gated in enumerate(self.planned):
            if gated.rules.baseline:
                self._prepare(gated, number)
        self._note_cells_that_a_selection_rules_out(unplayed)

    def add(self, episode: Episode) -> None:
        if test := self._early.get(episode.cell):
            test.add(episode.task.id, episode.reward)

    def add_skip(self, name: str) -> None:
        item = self._plan.items[name]
        self._skipped[self._plan.cells[item.cell].cell][item.task] += 1

    def measured_tests(self) -> list[str]:
        """Give the eval tests that a wrong answer does not fail, since they are gated or being accepted."""
        tasks = []
        for gated in self.planned:
            selected = self._hashes[gated.cell.cell] if gated.cell.is_eval_test else {}
            tasks.append(set(selected) if self.ledger.accepting else gated.answered_for(selected))
        return [name for name, item in self._plan.items.items() if item.task in tasks[item.cell]]

    def tasks_to_confirm(self) -> dict[GatedCell, set[str]]:
        """Give the tasks that may have to be played again."""
        found = {}
        for gated in self.planned:
            if self.ledger.accepting:
                found[gated] = set(self._hashes[gated.cell.cell])
            elif gated.confirms and not gated.unchosen("baseline"):
                found[gated] = set(self._old_scores(gated))
        return found

    def baseline_path(self, gated: GatedCell) -> Path | None:
        return self._origin.path_of(gated.rules.baseline) if gated.rules.baseline else None

    def is_decided(self, cell: Cell) -> bool:
        return cell in self._early and self._early[cell].decided

    def cells(self, summaries: Sequence[CellSummary]) -> list[GatedCell]:
        """Pair these summaries with their baselines, with all that the run has learnt so far."""
        for summary, entry in zip(summaries, self.ledger.cells, strict=True):
            if summary.is_eval_test:
                summary.skipped = dict(sorted(self._skipped.get(entry.cell, {}).items()))
            is_stopped = self.is_decided(entry.cell) and entry.cell not in self._skipped
            entry.stopped_after = list(self._early[entry.cell].by_task) if is_stopped else None
        return gated_cells(summaries, self.ledger, self.baselines)

    def verdict(self, cells: Sequence[GatedCell], problems: Sequence[str] = ()) -> Summary:
        self.ledger.problems = [*self._plan.problems, *problems]
        return decide([gated.cell for gated in cells], self.ledger, self.baselines)

    def _new_ledger(self, unjudged: Unjudged) -> Ledger:
        plan = self._plan
        cells = [cell.ledger() for cell in plan.cells]
        for entry in cells:
            entry.tasks = len(self._hashes[entry.cell])
            entry.renamed = plan.renamed.get(entry.taskset, {})
        return Ledger(
            cells=cells,
            scope=plan.scope.model_copy(deep=True),
            baselines=self._baseline_names(),
            missing=unjudged.gates,
            excused=unjudged.excused,
            accepting=plan.accepting,
            replaces_all=plan.replaces_all,
            shard=plan.shard,
        )

    def _baseline_names(self) -> dict[str, str]:
        own = {cell.taskset.casefold(): cell.rules.baseline or "" for cell in self._plan.cells}
        return self._plan.baselines | own

    def _read_baselines(self, unjudged: Unjudged) -> Mapping[str, Baseline]:
        """Read those of the run's cells, of the cells that were left out, and of the project as a whole."""
        plan = self._plan
        names = self._baseline_names()
        tasksets = ["", *(cell.taskset.casefold() for cell in (*plan.cells, *plan.scope.left_out))]
        wanted = (names.get(taskset, names.get("")) for taskset in tasksets)
        in_use = {cell.rules.baseline for cell in plan.cells}
        baselines = {}
        for name in filter(None, dict.fromkeys(wanted)):
            try:
                baselines[name] = self._read(name)
            except (ConfigError, DataError) as error:
                if name in in_use or plan.accepting:
                    raise
                if "." in plan.scope.paths and not plan.scope.left_out:
                    unjudged.fail(uncollected_cell(name), ["baseline"], str(error))
        return baselines

    def _read(self, name: str) -> Baseline:
        path = self._origin.path_of(name)
        if self._plan.accepting:
            return baseline_to_update(path)
        if not path.exists():
            raise DataError(
                f"Cannot read the baseline {name}: there is no such file. pytest --vf-accept makes one."
            )
        return read_baseline(path)

    def _prepare(self, gated: GatedCell, number: int) -> None:
        """Refuse a baseline that cannot serve, and write down which of its tasks are gone."""
        cell = self._plan.cells[number]
        old = gated.old
        if old is None:
            if not (self.ledger.accepting or gated.is_a_new_file):
                theirs = "; ".join(
                    label(other.cell) for other in self.baselines[cell.rules.baseline or ""].cells
                )
                self.notes.append(
                    f"{label(cell.cell)} pairs with no cell of the baseline, which has: {theirs}"
                )
            return
        selected = self._hashes[cell.cell]
        gated.ledger.baseline_digest = digest_of(old)
        gated.ledger.removed = self._removed_from(old, number)
        if gated.cell.is_eval_test:
            reasons = {task: self._origin.rules_out_test(old, task) for task in gated.ledger.removed or ()}
            gated.ledger.ruled_out = {task: by for task, by in reasons.items() if by}
        if self.ledger.accepting:
            self._refuse_to_mix(gated, old)
            return
        self._refuse_to_compare(gated, old, cell)
        added = len(selected.keys() - old.scores.keys())
        if added and not gated.cell.is_eval_test:
            self.notes.append(
                f"the baseline lacks {count(added, 'task')} of {cell.taskset}, so it cannot judge them"
            )
        if test := self._early_test(gated, old, cell):
            self._early[cell.cell] = test

    def _refuse_to_compare(self, gated: GatedCell, old: ScoredCell, cell: PlannedCell) -> None:
        name = cell.rules.baseline or ""
        folder = name if self._origin.path_of(name).is_dir() else "ITS_RUN_FOLDER"
        if old.unfinished:
            raise ConfigError(
                f"The baseline {name} lacks {count(old.unfinished, 'episode')} of {old.taskset}. Finish it:\n"
                f"  {self._origin.command({'resume': folder, 'early_stop': 'false'})}"
            )
        if change := gated.scoring_change(self._old_scores(gated)):
            fix = "Make a new baseline with --vf-accept."
            if cell.can_be_rescored:
                keys = {"rescore": folder, "baseline": "", "out": "NEW"}
                fix = f"Rescore it:\n  {self._origin.command(keys)}"
            raise ConfigError(
                f"The baseline {name} was not scored as {cell.taskset} is now ({change}). {fix}\n"
                "If the change cannot affect a score, add --vf-set=gate.allow_other_scorer=true."
            )

    def _refuse_to_mix(self, gated: GatedCell, old: ScoredCell) -> None:
        unplayed = old.scores.keys() - self._hashes[gated.cell.cell].keys() - set(gated.removed or ())
        if unplayed and (old.cell != gated.cell.cell or gated.scoring_change(())):
            raise ConfigError(
                f"The baseline of {old.taskset} is of another model or grader, "
                "so a part cannot be mixed into it. "
                f"Accept the whole taskset: this selection lacks {count(len(unplayed), 'task')}."
            )

    def _old_scores(self, gated: GatedCell) -> dict[str, float]:
        """Give the baseline's score of each selected task that pairs."""
        if gated.old is None:
            return {}
        return comparable(gated.old, self._hashes[gated.cell.cell], gated.rules.gate.allow_changed)

    def _removed_from(self, old: ScoredCell, number: int) -> list[str] | None:
        cell = self._plan.cells[number]
        omitted = dict(cell.omitted)
        beyond = self._plan.beyond_count.get(number)
        if beyond is not None:
            del omitted[BY_COUNT]
        return removed_tasks(old.scores, [*self._hashes[cell.cell], *(beyond or ())], omitted)

    def _note_cells_that_a_selection_rules_out(self, run: Sequence[CellSummary]) -> None:
        scope = self.ledger.scope
        for name, baseline in self.baselines.items():
            for old in list(absent_cells(part_in_force(baseline, name, self.ledger), run, scope)):
                is_absent = all(cell.taskset != old.taskset for cell in run)
                if by := self._origin.rules_out(old, is_absent):
                    scope.left_out.append(LeftOut(**old.cell._asdict(), by=by))

    def _early_test(self, gated: GatedCell, old: ScoredCell, cell: PlannedCell) -> "EarlyTest | None":
        if not cell.rules.early_stop:
            return None
        if self._plan.shard:
            self.notes.append("a shard does not stop early, since only vf merge sees the whole run")
            return None
        if cell.has_clusters:
            self.notes.append(f"{cell.taskset} is played whole, since an early test needs independent tasks")
            return None
        from pytest_vf.verdict.early import EarlyTest

        before = self._old_scores(gated)
        whole = tasks_expected(old.scores, self._hashes[cell.cell], gated.removed)
        if gated.unchosen("baseline") or not reaches(len(before), cell.rules.gate.min_coverage * whole):
            return None
        planned = [task for owner, task, _ in self._plan.episodes_of(self._plan.items) if owner == cell.cell]
        ranges = cell.reward_range, span_of(old.reward_range, cell.reward_range)
        return EarlyTest(planned, before, cell.rules, ranges, gated.early_level)
