"""`vf accept`"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_vf.config.files import write_whole
from pytest_vf.config.rules import Rules
from pytest_vf.config.sources import layers_here
from pytest_vf.episode.tasksets import rules_for
from pytest_vf.errors import ConfigError, DataError, nearest
from pytest_vf.gates.accepting import Change, accepted
from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.pairing import Pairing
from pytest_vf.gates.stored import scope_in_words, summary_of, tallied
from pytest_vf.gates.suspects import Suspects
from pytest_vf.records.episode import TEST_HARNESS, Cell
from pytest_vf.records.folder import RunFolder, read_summary, summary_text
from pytest_vf.records.runs import find_run
from pytest_vf.records.summary import CellSummary, Summary
from pytest_vf.report import table
from pytest_vf.report.examples import best_outputs
from pytest_vf.text import count, listed, one_line

_DEFAULT = "baseline.json"
_ENOUGH_FOR_THE_MEAN = 200
"""With fewer tasks, it is mostly the gate on cases that sees a break."""


def main(arguments: Namespace) -> None:
    folder = find_run(arguments.run)
    run = _with_outputs(folder)
    rules = {cell: stored.rules for cell, stored in folder.cells().items()}
    targets: dict[Path, list[Cell]] = defaultdict(list)
    for cell in rules:
        name = arguments.to or rules[cell].baseline or rules_for(cell.taskset, layers_here({})).baseline
        targets[Path(name or _DEFAULT).expanduser()].append(cell)
    baselines = {path: _existing(path) for path in targets}
    only = _named(arguments.task, [*run.cells, *(cell for one in baselines.values() for cell in one.cells)])
    for played in run.cells:
        _refuse_if_unfit(folder, GatedCell(played, rules[played.cell]), only)
    scope = run.scope or scope_in_words(folder)
    results = {path: accepted(baselines[path], run, cells, scope, only) for path, cells in targets.items()}
    for path, (summary, changes) in results.items():  # only now that none can be refused
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, [f"{summary_text(summary)}\n".encode()])
        part = f"{count(len(only), 'task')} of " if only else ""
        print(f"Accepted {part}{folder.path} into {path}.")
        for change in changes:
            print("\n".join(_describe(change, summary.cells, rules)))


def _with_outputs(folder: RunFolder) -> Summary:
    """The scores are summed up anew, since the summary of an older run lacks its named rewards and tags."""
    if folder.config()["config"].get("validate"):
        raise ConfigError(f"{folder.path} is a validation, which plays no model, so it cannot be a baseline.")
    run = summary_of(folder)
    known = {
        cell.cell: cell.model_dump(include={"skipped", "aggregates", "aggregate_intervals"})
        for cell in run.cells
    }
    run.cells = [cell.model_copy(update=known[cell.cell]) for cell in tallied(folder)]
    outputs = best_outputs(folder, {(cell.cell, task) for cell in run.cells for task in cell.scores})
    for cell in run.cells:
        for task, scores in cell.scores.items():
            scores.output = outputs.get((cell.cell, task))
    return run


def _existing(path: Path) -> Summary:
    if path.is_dir() or path.with_name("episodes.jsonl").exists():
        raise ConfigError(
            f"{path} is a folder, or is in a run's folder. Name a file: vf accept --to {_DEFAULT}"
        )
    try:
        return (
            read_summary(path) if path.exists() and path.stat().st_size else Summary(complete=True, cells=[])
        )
    except DataError as error:
        raise DataError(f"{error}\nIt was left as it is. To replace it, delete it first.") from None


def _named(names: list[str], cells: Sequence[CellSummary]) -> set[str] | None:
    """A node id will do for an eval test."""
    known = {task for cell in cells for task in cell.scores}
    found = set()
    for name in names:
        if (task := name if name in known else name.partition("::")[2]) not in known:
            hint = f" Did you mean {near!r}?" if (near := nearest(name, known)) else ""
            raise ConfigError(f"Neither the run nor the baseline has a task {name!r}.{hint}")
        found.add(task)
    return found or None


def _refuse_if_unfit(folder: RunFolder, gated: GatedCell, only: set[str] | None) -> None:
    cell = gated.cell
    finish = f"Finish it with: pytest --vf-resume={folder.path}"
    if cell.unfinished:
        raise ConfigError(
            f"{folder.path} is unfinished: it lacks {count(cell.unfinished, 'episode')}. {finish}"
        )
    with_errors = [
        t for t, scores in cell.scores.items() if None in scores.rewards and (not only or t in only)
    ]
    if with_errors and (only or not gated.tolerates_errors):
        tasks = listed(with_errors, "with an error")
        raise ConfigError(
            f"{folder.path} is unfinished, since not every task has its scores ({tasks}). {finish}"
        )
    if cell.stale and not gated.rules.gate.allow_stale:
        raise ConfigError(
            f"{folder.path} has stale replies, so no gate would pass against it."
            " Run it on the model, and accept that run."
        )


def _describe(change: Change, cells: Sequence[CellSummary], rules: dict[Cell, Rules]) -> Iterator[str]:
    old, new = change
    if new is None:
        assert old
        yield f"{table.label(old.cell)}: dropped, since the run does not have it."
        return
    mean = (f"{table.number(old.mean)} -> " if old else "") + table.number(new.mean)
    yield f"{table.short_label(new.cell, cells)}: {count(new.tasks, 'task')}, mean {mean}"
    if old:
        pairing = Pairing.of(old, new, allow_changed=False, errors_at=None)
        lists = {
            "worse": pairing.lost,
            "better": pairing.gained,
            "changed": pairing.changed,
            "new": [task for task in new.scores if task not in old.scores],
            "removed": [task for task in old.scores if task not in new.scores],
        }
        yield from (f"  {listed(tasks, what)}" for what, tasks in lists.items() if tasks)
        for name in (name for name in new.rewards if name in old.rewards and len(new.rewards) > 1):
            yield f"  {one_line(name)} {old.rewards[name]:.3f} -> {new.rewards[name]:.3f}"
    never = [task for task, scores in new.scores.items() if not scores.solved and not scores.xfail]
    if never and new.harness == TEST_HARNESS:
        yield f"  {listed(never, 'failing, which will no longer fail a run')}"
    yield from _advice(new, rules.get(new.cell, Rules()), len(cells))


def _advice(cell: CellSummary, rules: Rules, cells: int) -> Iterator[str]:
    needed = Suspects(cell, cell, rules.model_copy(update={"confirm": True}), cells).rollouts_needed()
    short = sum(len(scores.scored) < needed for scores in cell.scores.values())
    if short and (rules.confirm or cell.tasks < _ENOUGH_FOR_THE_MEAN):
        yield (
            f"  Too few rollouts to tell a broken case from a flaky one, in {count(short, 'task')}. "
            f"That needs {needed} or more: run with --vf-rollouts={max(5, needed)}, and accept that run."
        )
