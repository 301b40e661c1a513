"""Takes a taskset's tasks, fixes their identity, and chooses among them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from pytest_vf.errors import DataError
from pytest_vf.tasks.hooks import hooks_of
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.taskset import Taskset

MAX_TASKS = 1_000_000
SEARCHED_OF_ENDLESS = 20_000
"""How many tasks of an endless taskset are loaded to find one by its id."""


@dataclass(frozen=True)
class ChosenTasks:
    tasks: list[Task]
    whole: bool
    """Whether they are all of the taskset's tasks."""


def select(taskset: Taskset, count: int | None, seed: int | None) -> ChosenTasks:
    """Take the first `count` tasks, after a shuffle if there is a seed, and load no more than that needs."""
    endless = taskset.endless
    count = count or endless
    if seed is not None:  # a shuffle needs them all
        needed = max(count or 0, endless) if endless else None
    elif count and not endless:
        needed = count + 1  # the extra one shows whether this is the whole taskset
    else:
        needed = count or None
    tasks = list(islice(identified(taskset), needed))
    if not tasks:
        raise DataError(
            f"{taskset.name} has no tasks. Check what its `load` returns, and the file that it reads."
        )
    if seed is not None:  # by id, so that a new row does not reshuffle the others
        tasks.sort(key=lambda task: digest([seed, task.id]))
    is_whole = count is None or count >= max(len(tasks), endless or 0)
    return ChosenTasks(tasks[:count], is_whole)


def identified(taskset: Taskset) -> Iterator[Task]:
    """Load the tasks, and yield a copy of each with its hash and its id fixed."""
    loaded = taskset.load()
    if isinstance(loaded, Task) or not isinstance(loaded, Iterable):
        raise DataError(f"{taskset.name}.load() must return or yield tasks; it gave {type(loaded).__name__}.")
    repeats: Counter[str] = Counter()
    ids: set[str] = set()
    for source in loaded:
        if not isinstance(source, Task):
            raise DataError(f"{taskset.name}.load() gave a {type(source).__name__}, not a vf.Task.")
        task = source.model_copy()  # the author may yield one object twice
        task._hash = None  # a task that was copied and edited still has the old one
        task._hash = task.hash
        repeats[task.hash] += 1
        task._name_by_content(repeats[task.hash])
        task.__dict__["id"] = str(task.id)
        _check(task, taskset.name, ids)
        ids.add(task.id)
        yield task


def _check(task: Task, taskset: str, ids: set[str]) -> None:
    if not task.id.strip():
        raise DataError(f"Task {len(ids) + 1} of {taskset} has an empty id. Give it one, or leave `id` out.")
    if task.id in ids:
        raise DataError(f"Two tasks of {taskset} have the id {task.id!r}. Ids must be unique.")
    if len(ids) == MAX_TASKS:
        raise DataError(
            f"{taskset} has over {MAX_TASKS:,} tasks. If it never ends, set `endless = 100` on it."
        )
    hooks = hooks_of(type(task))
    if task.prompt is None and hooks.run.function is Task.run and hooks.setup is None:
        raise DataError(
            f"Task {len(ids) + 1} of {taskset} has no prompt. "
            'If it is in a column of another name, say so: from_file(..., prompt="question").'
        )
