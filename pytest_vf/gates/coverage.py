"""How many of a baseline's tasks must pair."""

from collections.abc import Collection

from pytest_vf.records.episode import TEST_HARNESS
from pytest_vf.records.scope import BY_COUNT, BY_NODE_ID, Omitted, Scope
from pytest_vf.records.summary import CellSummary


def removed_tasks(old: Collection[str], selected: Collection[str], omitted: Omitted) -> list[str] | None:
    """Those that the taskset no longer loads, or None if it was not loaded far enough to tell."""
    absent = set(old).difference(selected, *omitted.values())
    if absent and any(omitted.get(by) == [] for by in (BY_COUNT, BY_NODE_ID)):
        return None
    return [task for task in old if task in absent]


def is_cut_by_path(old: CellSummary, scope: Scope) -> bool:
    """Whether the paths reach only some of a taskset's eval tests. Nothing is known of the others."""
    place = old.defined_in
    return (
        old.harness == TEST_HARNESS and place is not None and scope.includes(place) and not scope.holds(place)
    )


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
