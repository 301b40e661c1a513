"""A taskset, which loads tasks and is the unit that pytest collects."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from pytest_vf.config.tables import Names, Table
from pytest_vf.errors import DataError
from pytest_vf.tasks.marks import is_async, marks_of, method_of
from pytest_vf.tasks.task import Task, refuse_shadowing

Recording = str | Path | Iterable[Mapping[str, Any]]


class Taskset(BaseModel):
    """A set of tasks. pytest collects each subclass that a `taskset.py` defines.

    Its fields are settings, which a user can change with `--vf-set=taskset.KEY=VALUE`.

        class Arithmetic(vf.Taskset):
            split: str = "test"

            def load(self):
                return Problem.from_file(f"{self.split}.jsonl", prompt="question")
    """

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    name: str = ""
    """Its name in results. By default it is the name of the class."""
    harnesses: Names = []
    """The harnesses to use when the command names none."""
    runtimes: Names = []
    """The runtimes to use when the command names none."""
    agents: dict[str, Table] = {}
    """Defaults for the config table `agents`."""
    rewards: dict[str, Table] = {}
    """Defaults for the config table `rewards`."""
    solved_at: float | None = None
    """The reward that counts as solved. By default, the highest possible."""
    default_recording: str | None = None
    """What is replayed when no model is named: a key of `recordings()`, or a path from this class's file."""
    ignored_inputs: Names = []
    """Names of values that a reward reads and that cannot affect a score, such as a server's address.

    A gate or a resume is refused if anything else that a reward's code reaches has changed.
    """

    endless: ClassVar[int | None] = None
    """How many tasks to take from a `load` that never ends, unless `--vf-tasks` says."""
    arms: ClassVar[dict[str, Table]] = {}
    """Variants of its own, each a set of its fields. The first is the control, to which no floor applies."""
    pytestmark: ClassVar[Any]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        refuse_shadowing(cls)
        aggregates_of(cls)

    def load(self) -> Iterable[Task]:
        """Return or yield the tasks. Every call must give the same tasks in the same order."""
        raise NotImplementedError

    def recordings(self) -> Mapping[str, Recording]:
        """Return the recordings that `--vf-model=replay:NAME` may name.

        Each is a path that starts at this class's file, or the rows of a recording.
        """
        return {}


def aggregates_of(cls: type[Taskset]) -> dict[str, Callable[..., Any]]:
    found = {name: method_of(cls, name) for name, mark in marks_of(cls).items() if mark.kind == "aggregate"}
    for name, method in found.items():
        if is_async(method) or len(inspect.signature(method).parameters) != 2:
            raise DataError(f"An aggregate is written as `def {name}(self, episodes)`, without `async`.")
    return found
