"""The gates that had nothing to judge. Each is `incomplete`, unless the user left its part out on purpose."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from pydantic import BaseModel

from pytest_vf.records.baseline import Baseline
from pytest_vf.records.episode import Cell
from pytest_vf.records.ledger import BY_PATH, ON_PURPOSE, ONE_BY_ONE, Ledger, LeftOut, MissingGate, Scope
from pytest_vf.records.summary import ScoredCell
from pytest_vf.text import one_line
from pytest_vf.verdict.pairing import baseline_for

HOW_TO_CHOOSE = "To judge a part, select it with a path, -k, -m, an axis flag or --vf-tasks."
HIDDEN_BY = "--deselect, --lf, a node id or a hook"


class Unjudged(BaseModel):
    """Collects the gates that are missing their episodes, and the excuses for others."""

    gates: list[MissingGate] = []
    excused: list[str] = []

    def fail(self, cell: Cell, kinds: Iterable[str], reason: str) -> None:
        """Add these kinds of gate as missing, except those that the cell or its taskset has already."""
        known = {gate.kind for gate in self.gates if gate.cell in (cell, uncollected_cell(cell.taskset))}
        self.gates += [
            MissingGate(**cell._asdict(), kind=kind, reason=one_line(reason))
            for kind in kinds
            if kind not in known
        ]

    def excuse(self, what: Cell, by: str) -> None:
        name = " ".join(filter(None, what))
        line = one_line(f"{name} was {left_out_by(by)}")
        if line not in self.excused:
            self.excused.append(line)

    def add_left_out(self, cell: LeftOut, kinds: Collection[str]) -> None:
        """Add a cell that was collected and then deselected. `kinds` are the gates that it has."""
        unexcused = [kind for kind in kinds if not is_excused(cell.by, kind)]
        self.fail(
            cell.cell, unexcused, f"It was collected, and then left out by {HIDDEN_BY}. {HOW_TO_CHOOSE}"
        )
        if kinds and not unexcused:
            self.excuse(cell.cell, cell.by)

    def add_baseline(self, baseline: Baseline, run: Sequence[ScoredCell], scope: Scope) -> None:
        """Add the baseline's cells that pair with none of the run."""
        for old in _unpaired(baseline, run):
            has_the_taskset = any(cell.taskset == old.taskset for cell in run)
            place = old.cell if has_the_taskset else uncollected_cell(old.taskset)
            if deselected := _deselected(old, run, scope):
                for cell in deselected:
                    self.add_left_out(cell, ["baseline"])
            elif by := _not_asked_for(old, baseline, run, scope):
                self.excuse(place, by)
            else:
                self.fail(place, ["baseline"], _absence_of(old, has_the_taskset))


def missing_from(ledger: Ledger, run: Sequence[ScoredCell], baselines: Mapping[str, Baseline]) -> Unjudged:
    """Find what the config and the baselines ask for, and the run does not have."""
    unjudged = Unjudged(gates=list(ledger.missing), excused=list(ledger.excused))
    if ledger.shard:
        unjudged.excused.append(f"the whole run, of which this is shard {ledger.shard}. vf merge judges it")
    if ledger.unfinished_shards:
        unjudged.fail(uncollected_cell("the run"), ["shards"], " ".join(ledger.unfinished_shards))
    for name, baseline in baselines.items():
        unjudged.add_baseline(part_in_force(baseline, name, ledger), run, ledger.scope)
    return unjudged


def part_in_force(baseline: Baseline, name: str, ledger: Ledger) -> Baseline:
    """Return the baseline of this name, without the tasksets to which config gives another one or none."""
    names = ledger.baselines
    default = names.get("")
    cells = [cell for cell in baseline.cells if names.get(cell.taskset.casefold(), default) == name]
    return Baseline(cells=cells)


def absent_cells(baseline: Baseline, run: Sequence[ScoredCell], scope: Scope) -> Iterator[ScoredCell]:
    """Yield the baseline's cells that the run does not have, and that no selection accounts for."""
    for old in _unpaired(baseline, run):
        if not (_deselected(old, run, scope) or _not_asked_for(old, baseline, run, scope)):
            yield old


def is_excused(by: str, kind: str) -> bool:
    """Whether this kind of gate need not judge what this selection left out."""
    return by in ON_PURPOSE or by.startswith("--vf-") or (kind == "strict" and by in ONE_BY_ONE)


def uncollected_cell(taskset: str) -> Cell:
    """Return a cell with no axes, which stands for a taskset that was not collected."""
    return Cell(taskset, "", "", "", None)


def left_out_by(by: str) -> str:
    """Say in words which selection left something out."""
    return "left out by the paths given" if by == BY_PATH else f"left out by {by}"


def _unpaired(baseline: Baseline, run: Sequence[ScoredCell]) -> list[ScoredCell]:
    cells = [cell.cell for cell in run]
    partners = (baseline_for(cell, cells, baseline) for cell in cells)
    paired = {old.cell for old in partners if old}
    return [old for old in baseline.cells if old.cell not in paired]


def _deselected(old: ScoredCell, run: Sequence[ScoredCell], scope: Scope) -> list[LeftOut]:
    """Return the cells that would have paired with this one, and of which no episode was selected."""
    of_the_taskset = [cell for cell in scope.left_out if cell.taskset == old.taskset]
    if same := [cell for cell in of_the_taskset if cell.cell == old.cell]:
        return same
    return [] if any(cell.taskset == old.taskset for cell in run) else of_the_taskset


def _not_asked_for(
    old: ScoredCell, baseline: Baseline, run: Sequence[ScoredCell], scope: Scope
) -> str | None:
    """Return the flag or the paths that kept this cell from being collected, if any did."""
    played = [cell.cell for cell in run if cell.taskset == old.taskset]
    return _by_axis(old.cell, played, scope) if played else _by_path(old, baseline, run, scope)


def _absence_of(old: ScoredCell, has_the_taskset: bool) -> str:
    if has_the_taskset:
        said = [f"The baseline has the cell {' '.join(filter(None, old.cell))}, and this run has not."]
    else:
        where = f" from {old.defined_in}" if old.defined_in else ""
        said = [f"The baseline has this taskset, and this run did not collect it{where}."]
    command = "vf accept"
    if old.is_eval_test:
        command = "pytest --vf-accept"
        if not has_the_taskset:
            said.append(f'If its file was renamed, keep its baseline with vf_eval(name="{old.taskset}").')
    return " ".join([*said, f"If it is gone on purpose, make a new baseline with {command}.", HOW_TO_CHOOSE])


def _by_axis(old: Cell, played: Sequence[Cell], scope: Scope) -> str | None:
    """Return the flag, such as `--vf-model`, that chose other values than this cell has."""

    def value(cell: Cell, axis: str) -> str:
        text = getattr(cell, axis) or ""
        # A variant may end in a taskset's arm, which no flag chooses.
        return text.partition("/")[0] if axis == "variant" else text

    for axis in scope.axes:
        if value(old, axis) not in {value(cell, axis) for cell in played}:
            return f"--vf-{axis}"
    return None


def _by_path(old: ScoredCell, baseline: Baseline, run: Sequence[ScoredCell], scope: Scope) -> str | None:
    """Return `BY_PATH` if the paths do not reach this cell's file.

    The two sides may have different rootdirs. A taskset that both have shows by how much they differ.
    """
    place = old.defined_in
    before = {cell.taskset: cell.defined_in for cell in baseline.cells}
    places = [place]
    for cell in run:
        was = before.get(cell.taskset)
        now = cell.defined_in
        if not (place and was and now):
            continue
        if now.endswith(f"/{was}"):
            places.append(now.removesuffix(was) + place)
        if was.endswith(f"/{now}"):
            places.append(place.removeprefix(was.removesuffix(now)))
    return None if any(map(scope.includes, places)) else BY_PATH
