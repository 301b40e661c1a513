"""What differs between two versions of a baseline, which is what was accepted in between."""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_vf.records.baseline import Baseline
from pytest_vf.records.episode import reaches
from pytest_vf.records.summary import ScoredCell, TaskScores
from pytest_vf.report.table import label, number, short_label
from pytest_vf.text import count, listed, named, one_line
from pytest_vf.verdict.differences import reward_changes
from pytest_vf.verdict.pairing import Pairing, baseline_for, models_changed, task_score
from pytest_vf.verdict.rollouts import series_of

_REPLACED = "replaced, with the same mean"
KINDS = ("worse", "better", "edited", "newly xfail", "new", "removed", _REPLACED)
"""The words for what became of a task."""
_LARGE_FALL = 0.1
"""A named reward that falls this far makes its case worse, whatever the total does."""
_SHOWN_REWARDS = 8


class CellChange(NamedTuple):
    """How one cell differs between two baselines. A new cell has no `old`, and a dropped one no `new`."""

    name: str
    old: ScoredCell | None
    new: ScoredCell | None
    tasks: dict[str, list[str]]
    """By a word such as "worse", the tasks that it describes."""


def between(before: Baseline, after: Baseline) -> list[CellChange]:
    """Return a change for each cell that differs."""
    changes = []
    paired = set()
    for new in after.cells:
        old = baseline_for(new.cell, [cell.cell for cell in after.cells], before)
        paired.add(old and old.cell)
        if tasks := _changed_tasks(old, new):
            changes.append(CellChange(short_label(new.cell, after.cells), old, new, tasks))
    for old in before.cells:
        if old.cell not in paired:
            changes.append(CellChange(label(old.cell), old, None, {"removed": list(old.scores)}))
    return changes


def as_lines(changes: list[CellChange]) -> Iterator[str]:
    for change in changes:
        yield headline(change)
        yield from (f"  {line}" for line in details(change))


def headline(change: CellChange) -> str:
    name, old, new, _ = change
    if new is None:
        return f"{name}: dropped, since the run does not have it."
    size = count(len(new.scores), "task")
    pairing = old and Pairing.of(old, new, allow_changed=True, errors_at=None)
    if not (pairing and pairing.means):
        scores = [task_score(one.rewards, None) or 0 for one in new.scores.values()]
        mean = sum(scores) / len(scores) if scores else None
        return f"{name}: {size}, mean {number(mean)}"
    shared = len(pairing.by_task)
    which = "" if shared == len(new.scores) else f" over the {shared:,} that it had before"
    return f"{name}: {size}, mean {number(pairing.means[0])} -> {number(pairing.means[1])}{which}"


def details(change: CellChange) -> Iterator[str]:
    _, old, new, tasks = change
    for what, names in tasks.items():
        if old or what != "new":  # the headline of a new cell has counted its tasks
            yield listed(names, what)
    if old is None or new is None:
        return
    shared = [task for task in new.scores if task in old.scores]
    if models := models_changed(old, new, shared):
        yield f"the model was {named(models[0])}, and is now {named(models[1])}"
    rewards = reward_changes(old, new, shared)
    if len(rewards) < 2:  # a lone reward says what the headline says
        return
    moved = [(name, means) for name, means in rewards.items() if number(means[0]) != number(means[1])]
    for name, (before, after) in moved[:_SHOWN_REWARDS]:
        yield f"{one_line(name)} {before:.3f} -> {after:.3f}"


def _changed_tasks(old: ScoredCell | None, new: ScoredCell) -> dict[str, list[str]]:
    """Sort the tasks that differ under the words for what became of them."""
    before = old.scores if old else {}
    tasks: dict[str, list[str]] = {}
    if old:
        pairing = Pairing.of(old, new, allow_changed=True, errors_at=None)
        by_a_reward = [t for t in pairing.by_task if _lost_a_reward(before[t], new.scores[t], new.penalties)]
        tasks["worse"] = list(dict.fromkeys([*pairing.lost, *by_a_reward]))
        tasks["better"] = [task for task in pairing.gained if task not in by_a_reward]
        tasks["edited"] = pairing.changed
        tasks["newly xfail"] = [t for t in pairing.by_task if new.scores[t].xfail and not before[t].xfail]
    tasks["new"] = [task for task in new.scores if task not in before]
    tasks["removed"] = [task for task in before if task not in new.scores]
    replaced = [
        task for task, scores in new.scores.items() if task not in before or _differ(before[task], scores)
    ]
    described = {task for names in tasks.values() for task in names}
    tasks[_REPLACED] = [task for task in replaced if task not in described]
    if old and not replaced and models_changed(old, new, before.keys() & new.scores.keys()):
        tasks[_REPLACED] = list(new.scores)
    if new.is_eval_test:
        failing = [task for task in replaced if new.scores[task].solved == 0 and not new.scores[task].xfail]
        tasks["failing, which will no longer fail a run"] = failing
    return {what: names for what, names in tasks.items() if names}


def _differ(old: TaskScores, new: TaskScores) -> bool:
    return (old.rewards, old.named_rollouts, old.xfail) != (new.rewards, new.named_rollouts, new.xfail)


def _lost_a_reward(old: TaskScores, new: TaskScores, penalties: list[str]) -> bool:
    return any(reaches(series.drop, _LARGE_FALL) for series in series_of(old, new, penalties).values())
