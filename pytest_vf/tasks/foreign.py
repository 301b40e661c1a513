"""Tasks that another framework defines and grades."""

from typing import Any, Self

from pydantic import Field

from pytest_vf.tasks.task import Task

REWARD = "reward"


class ForeignTask(Task):
    """A task that holds the objects of another framework."""

    source: Any = Field(None, exclude=True)
    """The framework's own objects, which all episodes share."""
    graders: Any = Field(None, exclude=True)
    """The code and settings that decide its score. A baseline notices when they change."""

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        shared = {id(self.source): self.source, id(self.graders): self.graders}
        return super().__deepcopy__(shared | (memo or {}))


class SelfDrivenTask(ForeignTask):
    """A task whose framework calls the model and scores in one go.

    So it takes no harness and cannot be rescored. Its other roles need a model only once it calls them.
    """
