"""Which of a baseline's tasks a run lacks, and how many of them must pair."""

from collections.abc import Collection

from pytest_vf.records.ledger import BY_COUNT, BY_NODE_ID, Omitted, Scope
from pytest_vf.records.summary import ScoredCell


def removed_tasks(old: Collection[str], selected: Collection[str], omitted: Omitted) -> list[str] | None:
    """Return the old tasks that the taskset no longer loads, or None if too little was loaded to tell."""
    absent = set(old).difference(selected, *omitted.values())
    if absent and any(omitted.get(by) == [] for by in (BY_COUNT, BY_NODE_ID)):
        return None
    return [task for task in old if task in absent]


def outside_the_paths(old: ScoredCell, new: ScoredCell, scope: Scope) -> list[str]:
    """Return the baseline's eval tests that the paths do not reach. A file is where its tests are now."""
    moved = {scores.file: new.scores[task].file for task, scores in old.scores.items() if task in new.scores}
    outside = []
    for task, scores in old.scores.items():
        file = moved.get(scores.file) or scores.file
        place = f"{file}::{task.partition('[')[0]}" if scores.file else old.defined_in
        if not scope.holds(place or "."):
            outside.append(task)
    return outside


def tasks_expected(old: Collection[str], selected: Collection[str], removed: Collection[str] | None) -> float:
    """Return how many of the baseline's tasks a selection stands for, which `gate.min_coverage` divides by.

    That is the tasks that it shares with the baseline, and its part of the removed ones. The part is larger
    if it has new tasks, since a task whose id comes from its prompt is both removed and new once someone
    rewords it.
    """
    shared = len(set(old).intersection(selected))
    new = len(selected) - shared
    if removed is None:
        return shared + min(new, len(old) - shared)
    in_proportion = len(removed) * shared / max(1, len(old) - len(removed))
    perhaps_reworded = min(len(removed), new)
    return shared + max(in_proportion, perhaps_reworded)
