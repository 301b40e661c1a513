"""How many of a baseline's tasks must pair."""

from collections.abc import Collection

from pytest_vf.records.scope import BY_COUNT, BY_NODE_ID, Omitted


def removed_tasks(old: Collection[str], selected: Collection[str], omitted: Omitted) -> list[str] | None:
    """Those that the taskset no longer loads, or None if it was not loaded far enough to tell."""
    absent = set(old).difference(selected, *omitted.values())
    if absent and any(omitted.get(by) == [] for by in (BY_COUNT, BY_NODE_ID)):
        return None
    return [task for task in old if task in absent]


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
