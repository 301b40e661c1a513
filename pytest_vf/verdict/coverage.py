"""Which of a baseline's tasks a run lacks, and how many of them must pair."""

from collections.abc import Collection

from pytest_vf.records.scope import BY_COUNT, BY_NODE_ID, Omitted, Scope
from pytest_vf.records.summary import ScoredCell


def removed_tasks(old: Collection[str], selected: Collection[str], omitted: Omitted) -> list[str] | None:
    """Those that the taskset no longer loads, or None if it was not loaded far enough to tell."""
    absent = set(old).difference(selected, *omitted.values())
    if absent and any(omitted.get(by) == [] for by in (BY_COUNT, BY_NODE_ID)):
        return None
    return [task for task in old if task in absent]


def outside_the_paths(old: ScoredCell, new: ScoredCell, scope: Scope) -> list[str]:
    """The baseline's eval tests that the paths do not reach. A file is where its other tests are now."""
    moved = {scores.file: new.scores[task].file for task, scores in old.scores.items() if task in new.scores}
    outside = []
    for task, scores in old.scores.items():
        file = moved.get(scores.file) or scores.file
        place = f"{file}::{task.partition('[')[0]}" if scores.file else old.defined_in
        if not scope.holds(place or "."):
            outside.append(task)
    return outside


def tasks_owed(old: Collection[str], selected: Collection[str], removed: Collection[str] | None) -> float:
    """A selected part answers for its share of the removed tasks.

    It answers for more if it has new tasks, since a task whose id comes from its prompt is removed and new
    at once when someone rewords it.
    """
    shared = len(set(old).intersection(selected))
    new = len(selected) - shared
    if removed is None:
        return shared + min(new, len(old) - shared)
    return shared + max(len(removed) * shared / max(1, len(old) - len(removed)), min(len(removed), new))
