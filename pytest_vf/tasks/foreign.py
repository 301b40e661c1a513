"""Tasks that another framework defines and grades."""

from typing import Any, Self

from pydantic import Field

from pytest_vf.tasks.task import Task

REWARD = "reward"


class ForeignTask(Task):
    source: Any = Field(None, exclude=True)
    """The framework's own objects, which all episodes share."""
    graders: Any = Field(None, exclude=True)
    """The code and settings that decide its score. A baseline notices when they change."""

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        return super().__deepcopy__({id(one): one for one in (self.source, self.graders)} | (memo or {}))


class SelfDrivenTask(ForeignTask):
    """Its framework calls the model and scores in one go, so it takes no harness and cannot be rescored.

    Whether it uses its other roles shows only as it plays, so they need a model only then.
    """
