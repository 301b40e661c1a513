"""Everything that is known about older formats.

`upgrade_summary` and `upgrade_stored_cells` bring a record up to date as it is read. A fact that was never
stored stays None or empty, and other code asks whether it is there. Some facts can be recovered later, from
the tests that pytest collects or from a baseline. The other functions here do that, and leave a record of
today's format as it is.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Protocol, TypeVar

from pytest_vf.config.rules import Rules
from pytest_vf.config.tables import AXES
from pytest_vf.records.episode import Cell
from pytest_vf.records.ledger import CellLedger, Ledger, MissingGate, Scope
from pytest_vf.records.messages import Json, Message
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import (
    BASELINE_KINDS,
    FORMAT,
    CellSummary,
    Gate,
    ScoredCell,
    Summary,
    TaskUsage,
    error_problems,
)
from pytest_vf.records.trace import Trace

T = TypeVar("T")
_CRITERION = re.compile(r"<criterion>\n(.*)\n</criterion>", re.DOTALL)

_JUDGES_TAGS = re.compile(r"<(?=\s*/?\s*(verdict|question|reference|answer|work|criterion))", re.IGNORECASE)
_SYSTEM_TURNS = re.compile(r"(?<=<work>\n)(?:system: .*\n(?:  .*\n)*\n)+")


class RunConfig(Protocol):
    """The `config.json` of a run's folder."""

    def config(self) -> Json: ...

    def cells(self) -> Mapping[Cell, StoredCell]: ...


def upgrade_stored_cells(cells: Iterable[StoredCell], config: Json) -> None:
    """Mark the hashes of a format 1 run's eval tests as old ones."""
    for cell in cells:
        if config["format"] == 1 and cell.is_eval_test:
            cell.hash_format = 1


def upgrade_summary(summary: Summary, run: RunConfig | None) -> None:
    """Bring a summary up to date. `run` has its rules, unless the summary stands alone."""
    for cell in summary.cells:
        if summary.format == 1 and cell.is_eval_test:
            _upgrade_eval_tests(cell)
            _note_absent_calls(cell)
    if "ledger" not in summary.model_fields_set:
        summary.ledger = _ledger_of(summary, run)
    if "problems" not in summary.model_fields_set:
        summary.problems = summary.ledger.problems + error_problems(summary.cells, summary.ledger)


def scope_of(config: Json) -> Scope:
    """Return what a run selected. The oldest runs have only pytest's arguments and the keys given."""
    if config.get("scope"):
        return Scope.model_validate(config["scope"])
    words = shlex.split(config.get("selected_by", ""))
    axes = [axis for axis in AXES if axis in config.get("given", ())]
    if "-k" in words or "-m" in words:
        return Scope(paths=[], axes=axes)
    paths = [PurePath(word).as_posix() for word in words]
    return Scope(paths=paths or ["."], axes=axes)


def former_hashes(cell: ScoredCell) -> dict[str, str]:
    """Return the hash of each eval test that format 1 stored, by its id."""
    return {task: scores.hash for task, scores in cell.scores.items() if scores.hash_format == 1}


def with_todays_ids(cell: ScoredCell, renamed: Mapping[str, tuple[str, str]]) -> ScoredCell:
    """Give each eval test of format 1 the id and the hash that it has today, if `renamed` knows its old hash.

    An empty hash there says that the test was edited since.
    """
    scores = dict(cell.scores)
    ids = {}
    for task, old_hash in former_hashes(cell).items():
        if old_hash in renamed:
            ids[task], new_hash = renamed[old_hash]
            scores[task] = scores[task].model_copy(update={"hash": new_hash, "hash_format": FORMAT})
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


def possible_marks(cell: ScoredCell, task: str) -> list[str]:
    """Return the marks that an eval test may have had besides its own. Format 1 kept only its file's."""
    return cell.marks if cell.scores[task].hash_format == 1 else []


def grading_rules_of(cell: ScoredCell) -> int:
    """Return the version of our scorers and judges that graded a cell. The first was not recorded."""
    return cell.grading_rules or 1


def title_of(trace: Trace) -> str | None:
    """Return a trace's title. The oldest records have none, but a rubric's prompt names its criterion."""
    if trace.title or not trace.grades:
        return trace.title
    found = _CRITERION.search("".join(node.message.text for node in trace.nodes))
    return found[1] if found else None


def reported_these_changes(gate: Gate, moved: Collection[str]) -> bool:
    """Whether a gate with no digest could have had the baseline against which these tasks moved."""
    reported = {*(gate.lost_tasks or ()), *(gate.gained_tasks or ())}
    if gate.stopped_early:
        return reported.issubset(moved)
    return reported == set(moved).difference(gate.changed_tasks or ())


def restore_early_stop(
    entry: CellLedger, gates: Sequence[Gate], digest: str, changes: Mapping[str, float]
) -> None:
    """Put into a ledger the early stop that format 1 kept only in its gate.

    `digest` identifies the baseline at hand, and `changes` has each task's score minus that baseline's.
    """
    gate = next((gate for gate in gates if gate.cell == entry.cell and gate.stopped_early), None)
    if gate is None or entry.stopped_after is not None:
        return
    if gate.baseline_digest in (None, digest):
        entry.stopped_after = _counted_before_the_stop(gate, changes)
        entry.baseline_digest = digest


def _counted_before_the_stop(gate: Gate, changes: Mapping[str, float]) -> list[str] | None:
    """Find tasks that add up to what an early test counted, or None if it had another baseline.

    The gate names only the tasks that it lost or gained.
    """
    named = [*(gate.lost_tasks or ()), *(gate.gained_tasks or ())]
    paired = gate.paired or 0
    unchanged = [task for task, change in changes.items() if abs(change) < 1e-9]
    counted = named + unchanged[: paired - len(named)]
    if len(counted) != paired or not changes.keys() >= set(named):
        return None
    total = sum(changes[task] for task in counted)
    reported = (gate.delta or 0) * paired
    return counted if abs(total - reported) < 1e-6 else None


def _upgrade_eval_tests(cell: ScoredCell) -> None:
    """Mark their hashes as old ones, and give each test the file that its cell names."""
    is_one_file = (cell.defined_in or "").endswith(".py")
    for scores in cell.scores.values():
        scores.hash_format = 1
        scores.file = cell.defined_in if is_one_file else None


def _note_absent_calls(cell: CellSummary) -> None:
    """Mark the tests of a cell that saw no call. Of any other cell, format 1 does not say which had none."""
    if cell.without_calls == cell.episodes - cell.errors and not (cell.usage or cell.unrecorded_calls):
        for task in cell.scores:
            cell.task_usage.setdefault(task, TaskUsage(no_calls=True))


def judge_request_under_rules_1(request: list[Message], replies: Iterable[tuple[str, str]]) -> list[Message]:
    """Word a ready-made judge's request as grading rules 1 did, since a recording holds only its hash.

    Judges were then shown the model's thoughts, and neither images nor the system prompt. `replies` has
    each recorded reply of the episode, in order, with its thoughts and without them.
    """
    if len(request) < 2 or not request[1].parts:
        return request
    text = _SYSTEM_TURNS.sub("", request[1].parts[0].get("text", ""))
    for reply in replies:
        whole, spoken = (_JUDGES_TAGS.sub("&lt;", one) for one in reply)
        if whole == spoken:
            continue
        for section in ("answer", "work"):
            text = text.replace(f"<{section}>\n{spoken}\n</{section}>", f"<{section}>\n{whole}\n</{section}>")
        old, new = ("\nassistant: " + one.replace("\n", "\n  ") for one in (whole, spoken))
        if not spoken and f"{new}calls " in text:
            text = text.replace(f"{new}calls ", f"{old}\n  calls ", 1)
        elif turn := re.search(re.escape(new) + r"(?=\n\n|\n  calls |\n</work>)", text):
            text = text[: turn.start()] + old + text[turn.end() :]
    return [request[0], Message(role="user", content=text), *request[2:]]


def _ledger_of(summary: Summary, run: RunConfig | None) -> Ledger:
    stored = run.cells() if run else {}
    config = run.config() if run else {}
    ledger = Ledger(scope=summary.scope or scope_of(config))
    # A verdict counts the errors again, perhaps under another `max_error_rate`.
    ledger.problems = [text for text in summary.problems if not text.endswith("ended in an error.")]
    for cell in summary.cells:
        gates = {gate.kind: gate for gate in summary.gates if gate.cell == cell.cell}
        if cell.cell in stored:
            entry = stored[cell.cell].ledger()
        else:
            # Without the rules, a limit cannot be judged again. One that failed must still fail the run.
            limits = [gate for gate in gates.values() if gate.kind not in BASELINE_KINDS]
            ledger.problems += [gate.reason for gate in limits if gate.fails]
            confirm = "cases" in gates or (cell.is_eval_test and "baseline" not in gates)
            entry = CellLedger(**cell.cell._asdict(), rules=Rules(confirm=confirm))
        if gate := gates.get("baseline"):
            entry.baseline_digest = gate.baseline_digest
            entry.removed = gate.removed_tasks
        ledger.cells.append(entry)
    played = {cell.cell for cell in summary.cells}
    for gate in summary.gates:
        if gate.cell not in played and gate.kind not in BASELINE_KINDS:
            ledger.missing.append(MissingGate(**gate.cell._asdict(), kind=gate.kind, reason=gate.reason))
    return ledger
