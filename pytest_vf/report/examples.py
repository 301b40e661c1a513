"""What a task that did worse put out, before and after, and why it failed."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_vf.errors import DataError
from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.pairing import task_score
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.runs import find_run
from pytest_vf.records.summary import Example, Gate, Summary
from pytest_vf.report.exports import reply_of
from pytest_vf.text import clip

_MOST_EXAMPLES, _LENGTH = 50, 300
Case = tuple[Cell, str]


def add_examples(
    summary: Summary,
    cells: Sequence[GatedCell],
    folder: RunFolder | None,
    baseline_path: Callable[[GatedCell], Path | None],
    with_lost: bool = False,
) -> None:
    """To each gate that has none. Without the run's `folder`, they lack the new output."""
    by_cell = {gated.cell.cell: gated for gated in cells}
    wanted = [
        (gate, by_cell[gate.cell], tasks)
        for gate in summary.gates
        if gate.cell in by_cell and not gate.examples
        if (tasks := _tasks_of(gate, by_cell[gate.cell], with_lost))
    ]
    cases = {(gate.cell, task) for gate, _, tasks in wanted for task in tasks}
    new = _texts_in(folder, cases, is_best=False) if folder and cases else {}
    for gate, gated, tasks in wanted:
        old = _old_outputs(gated, tasks, baseline_path(gated))
        for task in tasks:
            output, reason = new.get((gate.cell, task), (None, None))
            before = gated.old.scores.get(task) if gated.old else None
            gate.examples.append(
                Example(
                    task=task,
                    old_reward=task_score(before.rewards, None) if before else None,
                    new_reward=task_score(gated.cell.scores[task].rewards, None),
                    old_output=old.get(task),
                    new_output=output,
                    reason=reason,
                )
            )


def best_outputs(folder: RunFolder, cases: Collection[Case]) -> dict[Case, str]:
    return {case: output for case, (output, _) in _texts_in(folder, cases, is_best=True).items()}


def _tasks_of(gate: Gate, gated: GatedCell, with_lost: bool) -> list[str]:
    tasks = [*(gate.broken_tasks or ()), *(gate.failed_tasks or ())]
    tasks += gated.cell.failed_tests if gate.kind == "baseline" else []
    tasks += gate.lost_tasks or [] if with_lost and gate.verdict == "regressed" else []
    return [task for task in dict.fromkeys(tasks) if task in gated.cell.scores][:_MOST_EXAMPLES]


def _old_outputs(gated: GatedCell, tasks: list[str], path: Path | None) -> dict[str, str | None]:
    if not (gated.old and path):
        return {}
    with suppress(DataError):  # it is a summary that stands alone
        found = best_outputs(find_run(path), {(gated.old.cell, task) for task in tasks})
        return {task: output for (_, task), output in found.items()}
    return {task: gated.old.scores[task].output for task in tasks if task in gated.old.scores}


def _texts_in(
    folder: RunFolder, cases: Collection[Case], is_best: bool
) -> dict[Case, tuple[str, str | None]]:
    """The output and the reason of each task's best or worst rollout. Of equal ones, the first counts."""
    found, ranks = {}, dict[Case, tuple[float, int]]()
    for episode in folder.episodes():
        if (case := (episode.cell, episode.task.id)) in cases and episode.reward is not None:
            rank = (-episode.reward if is_best else episode.reward), episode.rollout
            if case not in ranks or rank < ranks[case]:
                ranks[case] = rank
                found[case] = (clip(reply_of(episode), _LENGTH), _reason(episode))
    return found


def _reason(episode: Episode) -> str | None:
    """That of its lowest reward which has one, or else its rewards."""
    parts = sorted(episode.rewards.items(), key=lambda pair: pair[1].score)
    said = next((" ".join(part.reason.split()) for _, part in parts if part.reason and part.score < 1), None)
    return clip(said or ", ".join(f"{name} is {part.score:g}" for name, part in parts), _LENGTH) or None
