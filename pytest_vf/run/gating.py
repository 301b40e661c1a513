"""A run's gates: their baselines before it starts, early stopping while it plays, and verdicts at its end."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_vf.errors import ConfigError, DataError
from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.coverage import is_cut_by_path, removed_tasks, tasks_owed
from pytest_vf.gates.judge import judge
from pytest_vf.gates.owed import nameless
from pytest_vf.gates.pairing import baseline_for, comparable, span_of
from pytest_vf.gates.suspects import Suspects
from pytest_vf.records.episode import TEST_HARNESS, Cell, Episode
from pytest_vf.records.folder import read_summary
from pytest_vf.records.scope import BY_COUNT, BY_PATH
from pytest_vf.records.stored import scoring_change
from pytest_vf.records.summary import CellSummary, Summary
from pytest_vf.records.tolerance import reaches
from pytest_vf.report.table import label
from pytest_vf.run.confirming import Confirming
from pytest_vf.run.plan import Origin, Plan, PlannedCell
from pytest_vf.stats.tally import Tally
from pytest_vf.text import count

if TYPE_CHECKING:
    from pytest_vf.gates.early import EarlyTest


class Gating:
    def __init__(self, plan: Plan, origin: Origin) -> None:
        self.notes: list[str] = []
        self._origin, self._plan = origin, plan
        self._tasks: dict[Cell, dict[str, str]] = defaultdict(dict)
        for item in plan.items.values():
            self._tasks[plan.cells[item.cell].cell][item.task] = item.hash
        self._read = cache(read_summary)
        self._old = {cell.cell: self._baseline_of(cell) for cell in plan.cells if cell.rules.baseline}
        self._unjudged = plan.unjudged.model_copy(deep=True)
        self._removed = {cell.cell: self._removed_from(at, cell) for at, cell in enumerate(plan.cells)}
        self._add_what_the_baselines_have()
        self._early = {cell.cell: test for cell in plan.cells if (test := self._early_test(cell))}
        self._skipped: dict[Cell, Counter[str]] = defaultdict(Counter)

    def add(self, episode: Episode) -> None:
        if test := self._early.get(episode.cell):
            test.add(episode.task.id, episode.reward)

    def add_skip(self, name: str) -> None:
        item = self._plan.items[name]
        self._skipped[self._plan.cells[item.cell].cell][item.task] += 1

    def measured_tests(self) -> list[str]:
        """The eval tests for which a gate answers, so that a wrong answer does not fail them."""
        tasks = [self._measured_in(cell) if cell.harness == TEST_HARNESS else () for cell in self._plan.cells]
        return [name for name, item in self._plan.items.items() if item.task in tasks[item.cell]]

    def _measured_in(self, cell: PlannedCell) -> set[str]:
        hashes = self._tasks[cell.cell]
        old = self._old.get(cell.cell)
        rules = cell.rules
        paired = comparable(old, hashes, rules.gate.allow_changed) if old else {}
        floored = hashes if rules.min_reward is not None else [task for f in cell.floors for task in f.tasks]
        return (
            set() if rules.strict or _cannot_be_judged(cell) else {*paired, *floored} - set(cell.strict_tasks)
        )

    def confirming(self, tallies: Mapping[Cell, Tally]) -> Confirming:
        watched = {}
        for cell in self._plan.cells:
            if (old := self._old.get(cell.cell)) and cell.rules.confirm and not _cannot_be_judged(cell):
                paired = comparable(old, self._tasks[cell.cell], cell.rules.gate.allow_changed)
                watched[cell.cell] = Suspects(old, cell, cell.rules, len(self._old)), paired
        return Confirming(self._plan, watched, tallies)

    def baseline_path(self, gated: GatedCell) -> Path | None:
        return self._origin.path_of(gated.rules.baseline) if gated.rules.baseline else None

    def is_decided(self, cell: Cell) -> bool:
        return cell in self._early and self._early[cell].decided

    def cells(self, summaries: Sequence[CellSummary]) -> list[GatedCell]:
        cells = []
        for planned, summary in zip(self._plan.cells, summaries, strict=True):
            cell = planned.cell
            early = self._early[cell] if self.is_decided(cell) and cell not in self._skipped else None
            if planned.harness == TEST_HARNESS:
                summary.skipped = dict(sorted(self._skipped.get(cell, {}).items()))
            old, removed = self._old.get(cell), self._removed[cell]
            own = planned.floors, planned.strict_tasks, planned.strict_episodes
            cells.append(GatedCell(summary, planned.rules, old, early, removed, *own))
        return cells

    def summary(self, gated: Sequence[GatedCell]) -> Summary:
        cells = [one.cell for one in gated]
        unjudged = self._unjudged
        return Summary(
            complete=not any(cell.missing for cell in cells),
            cells=cells,
            gates=[*judge(gated), *unjudged.gates],
            excused=unjudged.excused,
            scope=self._plan.scope,
        )

    def _add_what_the_baselines_have(self) -> None:
        """A baseline is owed each of its tasksets, except one that config gives another baseline or none."""
        plan = self._plan
        own = {cell.taskset.casefold(): cell.rules.baseline or "" for cell in plan.cells}
        baselines = plan.baselines | own
        present = [*own, *(cell.taskset.casefold() for cell in plan.scope.left_out)]
        for name in filter(
            None, dict.fromkeys(baselines.get(one, baselines.get("")) for one in ("", *present))
        ):
            try:
                theirs = self._read(self._origin.path_of(name))
            except (
                ConfigError,
                DataError,
            ) as error:  # no cell of this run uses it, or that would have raised
                if "." in plan.scope.paths and not plan.scope.left_out:
                    self._unjudged.fail(nameless(name), ["baseline"], str(error))
                continue
            cells = [
                c for c in theirs.cells if baselines.get(c.taskset.casefold(), baselines.get("")) == name
            ]
            owed = theirs.model_copy(update={"cells": cells})
            self._unjudged.add_absent(owed, plan.cells, plan.scope, self._origin.rules_out)

    def _removed_from(self, number: int, cell: PlannedCell) -> list[str] | None:
        if (old := self._old.get(cell.cell)) is None:
            return None
        if is_cut_by_path(old, self._plan.scope):
            self._unjudged.excuse(nameless(f"the rest of {cell.taskset}"), BY_PATH)
            return []
        omitted = dict(cell.omitted)
        beyond = self._plan.beyond_count.get(number)
        if beyond is not None:
            del omitted[BY_COUNT]
        return removed_tasks(old.scores, [*self._tasks[cell.cell], *(beyond or ())], omitted)

    def _baseline_of(self, cell: PlannedCell) -> CellSummary | None:
        name = cell.rules.baseline or ""
        path = self._origin.path_of(name)
        old = baseline_for(cell.cell, [other.cell for other in self._plan.cells], self._read(path))
        if old is None:
            theirs = "; ".join(label(other.cell) for other in self._read(path).cells)
            self.notes.append(f"{label(cell.cell)} pairs with no cell of the baseline, which has: {theirs}")
            return None
        folder = name if path.is_dir() else "ITS_RUN_FOLDER"
        if old.unfinished:
            raise ConfigError(
                f"The baseline {name} lacks {count(old.unfinished, 'episode')} of {old.taskset}. Finish it:\n"
                f"  {self._origin.command({'resume': folder, 'early_stop': 'false'})}"
            )
        paired = comparable(old, self._tasks[cell.cell], cell.rules.gate.allow_changed)
        if (change := scoring_change(old, cell, paired)) and not cell.rules.gate.allow_other_scorer:
            rescore = self._origin.command({"rescore": folder, "baseline": "", "out": "NEW"})
            fix = f"Rescore it:\n  {rescore}" if cell.can_be_rescored else "Make a new baseline."
            raise ConfigError(
                f"The baseline {name} was not scored as {cell.taskset} is now ({change}). {fix}\n"
                "If the change cannot affect a score, add --vf-set=gate.allow_other_scorer=true."
            )
        if added := len(self._tasks[cell.cell].keys() - old.scores.keys()):
            self.notes.append(
                f"the baseline lacks {count(added, 'task')} of {cell.taskset}, so it cannot judge them"
            )
        return old

    def _early_test(self, cell: PlannedCell) -> "EarlyTest | None":
        old, settings = self._old.get(cell.cell), cell.rules.gate
        if old is None or not cell.rules.early_stop:
            return None
        if cell.has_clusters:
            self.notes.append(f"{cell.taskset} is played whole, since an early test needs independent tasks")
            return None
        from pytest_vf.gates.early import EarlyTest

        hashes = self._tasks[cell.cell]
        before = comparable(old, hashes, settings.allow_changed)
        whole = tasks_owed(old.scores, hashes, self._removed[cell.cell])
        if (cell.partial and not cell.chosen) or not reaches(len(before), settings.min_coverage * whole):
            return None
        planned = [task for owner, task, _ in self._plan.episodes_of(self._plan.items) if owner == cell.cell]
        ranges = cell.reward_range, span_of(old.reward_range, cell.reward_range)
        return EarlyTest(planned, before, cell.rules, ranges, cells=len(self._old))


def _cannot_be_judged(cell: PlannedCell) -> bool:
    """As when one case is run by its node id."""
    return cell.partial and not cell.chosen
