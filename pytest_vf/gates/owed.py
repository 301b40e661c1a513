"""What the gates are owed and did not get. Each such part is `incomplete`, unless the user left it out."""

from collections.abc import Callable, Collection, Iterable, Sequence

from pydantic import BaseModel

from pytest_vf.gates.pairing import baseline_for
from pytest_vf.records.episode import Cell
from pytest_vf.records.scope import BY_PATH, ON_PURPOSE, ONE_BY_ONE, LeftOut, Scope
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import CellSummary, Gate, Summary
from pytest_vf.text import one_line

HOW_TO_CHOOSE = "To judge a part, select it with a path, -k, -m, an axis flag or --vf-tasks."
HIDDEN_BY = "--deselect, --lf, a node id or a hook"
_NEW_BASELINE = "If it is gone on purpose, make a new baseline."
RulesOut = Callable[[CellSummary, bool], str | None]
"""Gives the expression, `-k` or `-m`, that could not have selected this cell. The flag says whether its
taskset is absent too, so that it might have been played on other axes."""


class Unjudged(BaseModel):
    gates: list[Gate] = []
    excused: list[str] = []

    def fail(self, cell: Cell, kinds: Iterable[str], reason: str) -> None:
        known = {gate.kind for gate in self.gates if gate.cell in (cell, nameless(cell.taskset))}
        self.gates += [
            Gate(**cell._asdict(), kind=kind, verdict="incomplete", fails=True, reason=one_line(reason))
            for kind in kinds
            if kind not in known
        ]

    def excuse(self, what: Cell, by: str) -> None:
        name = " ".join(filter(None, what))
        if (line := one_line(f"{name} was left out by {_named(by)}")) not in self.excused:
            self.excused.append(line)

    def add_left_out(self, cell: LeftOut, kinds: Collection[str]) -> None:
        owed = [kind for kind in kinds if not is_excused(cell.by, kind)]
        self.fail(cell.cell, owed, f"It was collected, and then left out by {HIDDEN_BY}. {HOW_TO_CHOOSE}")
        if kinds and not owed:
            self.excuse(cell.cell, cell.by)

    def add_absent(
        self,
        baseline: Summary,
        run: Sequence[StoredCell | CellSummary],
        scope: Scope,
        rules_out: RulesOut = lambda cell, is_absent: None,
    ) -> None:
        """The baseline's cells that pair with none of the run. `scope` keeps what `rules_out` finds."""
        mine = [cell.cell for cell in run]
        paired = {old.cell for cell in mine if (old := baseline_for(cell, mine, baseline))}
        for old in (old for old in baseline.cells if old.cell not in paired):
            played = [cell for cell in mine if cell.taskset == old.taskset]
            others = [cell for cell in scope.left_out if cell.taskset == old.taskset]
            same = [cell for cell in others if cell.cell == old.cell] or ([] if played else others)
            if same:
                for cell in same:
                    self.add_left_out(cell, ["baseline"])
            elif by := _by_axis(old.cell, played, scope) if played else _by_path(old, baseline, run, scope):
                self.excuse(old.cell if played else nameless(old.taskset), by)
            elif by := rules_out(old, not played):
                scope.left_out.append(LeftOut(**old.cell._asdict(), by=by))
                self.excuse(old.cell, by)
            elif played:
                reason = (
                    f"The baseline has the cell {' '.join(filter(None, old.cell))}, and this run has not."
                )
                self.fail(old.cell, ["baseline"], f"{reason} {_NEW_BASELINE} {HOW_TO_CHOOSE}")
            else:
                where = f" from {old.defined_in}" if old.defined_in else ""
                reason = f"The baseline has this taskset, and this run did not collect it{where}."
                self.fail(nameless(old.taskset), ["baseline"], f"{reason} {_NEW_BASELINE} {HOW_TO_CHOOSE}")


def is_excused(by: str, kind: str) -> bool:
    return by in ON_PURPOSE or by.startswith("--vf-") or (kind == "strict" and by in ONE_BY_ONE)


def nameless(taskset: str) -> Cell:
    """For a taskset that was not collected, and so has no axes."""
    return Cell(taskset, "", "", "", None)


def _named(by: str) -> str:
    return "the paths given" if by == BY_PATH else by


def _by_axis(old: Cell, played: Sequence[Cell], scope: Scope) -> str | None:
    def value(cell: Cell, axis: str) -> str:
        """A variant may end in a taskset's arm, which no flag chooses."""
        text = getattr(cell, axis) or ""
        return text.partition("/")[0] if axis == "variant" else text

    chosen = (axis for axis in scope.axes if value(old, axis) not in {value(cell, axis) for cell in played})
    return next((f"--vf-{axis}" for axis in chosen), None)


def _by_path(
    old: CellSummary, baseline: Summary, run: Sequence[StoredCell | CellSummary], scope: Scope
) -> str | None:
    """A taskset that both sides have shows whether their rootdirs differ."""
    place = old.defined_in
    before = {cell.taskset: cell.defined_in for cell in baseline.cells}
    places = [place]
    for cell in run:
        if place and (was := before.get(cell.taskset)) and (now := cell.defined_in):
            places += [now.removesuffix(was) + place] if now.endswith(f"/{was}") else []
            places += [place.removeprefix(was.removesuffix(now))] if was.endswith(f"/{now}") else []
    return None if any(map(scope.includes, places)) else BY_PATH
