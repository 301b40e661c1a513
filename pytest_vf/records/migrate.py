"""Brings what format 1 stored up to date as it is read."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import TypeVar

from pytest_vf.config.base import AXES
from pytest_vf.config.rules import Rules
from pytest_vf.records.episode import TEST_HARNESS, Cell
from pytest_vf.records.ledger import CellLedger, Ledger, MissingGate
from pytest_vf.records.messages import Json
from pytest_vf.records.scope import Scope
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import BASELINE_KINDS, Gate, ScoredCell, Summary

T = TypeVar("T")


def upgrade_summary(summary: Summary) -> None:
    """Mark the hashes of its eval tests as old ones, and give each test the file that its cell names."""
    for cell in summary.cells:
        if cell.harness == TEST_HARNESS:
            is_one_file = (cell.defined_in or "").endswith(".py")
            for scores in cell.scores.values():
                scores.hash_format = 1
                scores.file = cell.defined_in if is_one_file else None


def upgrade_stored_cell(cell: StoredCell) -> None:
    if cell.harness == TEST_HARNESS:
        cell.hash_format = 1


def with_todays_ids(cell: ScoredCell, renamed: Mapping[str, tuple[str, str]]) -> ScoredCell:
    """Give each eval test of format 1 the id and the hash that it has today, if `renamed` knows its old hash.

    An empty hash there says that the test was edited since.
    """
    scores = dict(cell.scores)
    ids = {}
    for task, old in cell.scores.items():
        if old.hash_format == 1 and old.hash in renamed:
            ids[task], new_hash = renamed[old.hash]
            scores[task] = old.model_copy(update={"hash": new_hash, "hash_format": 2})
    if not ids:
        return cell

    def by_new_id(table: Mapping[str, T]) -> dict[str, T]:
        kept = {task: value for task, value in table.items() if task not in ids}
        return kept | {new: table[task] for task, new in ids.items() if task in table}

    inputs = {
        reward: {name: by_new_id(digests) for name, digests in names.items()}
        for reward, names in cell.reward_inputs.items()
    }
    changes = {"scores": by_new_id(scores), "task_usage": by_new_id(cell.task_usage), "reward_inputs": inputs}
    return cell.model_copy(update=changes)


def ledger_of(summary: Summary, stored: Mapping[Cell, StoredCell], config: Json) -> Ledger:
    """Make a ledger for a run that has none. Without the run's folder, `stored` and `config` are empty."""
    ledger = Ledger(scope=summary.scope or _scope_in_words(config))
    # The verdict counts the errors again, perhaps under another `max_error_rate`.
    ledger.problems = [text for text in summary.problems if not text.endswith("ended in an error.")]
    for cell in summary.cells:
        gates = {gate.kind: gate for gate in summary.gates if gate.cell == cell.cell}
        if cell.cell in stored:
            own = stored[cell.cell].ledger()
        else:
            confirm = "cases" in gates or (cell.harness == TEST_HARNESS and "baseline" not in gates)
            own = CellLedger(**cell.cell._asdict(), rules=Rules(confirm=confirm))
            ledger.problems += _failed_limits(gates.values())
        if gate := gates.get("baseline"):
            own.baseline_digest = gate.baseline_digest
            own.removed = gate.removed_tasks
        ledger.cells.append(own)
    played = {cell.cell for cell in summary.cells}
    for gate in summary.gates:
        if gate.cell not in played and gate.kind not in BASELINE_KINDS:
            ledger.missing.append(MissingGate(**gate.cell._asdict(), kind=gate.kind, reason=gate.reason))
    return ledger


def counted_before_the_stop(gate: Gate, changes: Mapping[str, float]) -> list[str] | None:
    """Give tasks that add up to what an early test counted, or None if it had another baseline.

    Format 1 names only those that it lost or gained. `changes` has each task's new score minus its old one.
    """
    named = [*(gate.lost_tasks or ()), *(gate.gained_tasks or ())]
    paired = gate.paired or 0
    unchanged = [task for task, change in changes.items() if abs(change) < 1e-9]
    counted = named + unchanged[: paired - len(named)]
    if len(counted) != paired or not changes.keys() >= set(named):
        return None
    total = sum(changes[task] for task in counted)
    return counted if abs(total - (gate.delta or 0) * paired) < 1e-6 else None


def _failed_limits(gates: Iterable[Gate]) -> list[str]:
    return [gate.reason for gate in gates if gate.fails and gate.kind not in BASELINE_KINDS]


def _scope_in_words(config: Json) -> Scope:
    """The oldest runs have only the words that selected them, and the keys that they were given."""
    words = shlex.split(config.get("selected_by", ""))
    axes = [axis for axis in AXES if axis in config.get("given", ())]
    if "-k" in words or "-m" in words:
        return Scope(paths=[], axes=axes)
    return Scope(paths=[PurePath(word).as_posix() for word in words] or ["."], axes=axes)
