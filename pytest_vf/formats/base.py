"""What `--vf-format` needs from a format."""

from pathlib import Path

from pydantic import Field

from pytest_vf.tasks.task import folder_of
from pytest_vf.tasks.taskset import Taskset


class Format(Taskset):
    path: Path = Field(exclude=True)
    """From the file that defines a subclass. It is not recorded, so a run can be resumed elsewhere."""

    @classmethod
    def sources_in(cls, file: Path) -> dict[str, dict[str, object]]:
        """By name, the fields of each taskset that this file stands for."""
        raise NotImplementedError

    @classmethod
    def holds_no_more(cls, folder: Path) -> bool:
        """Whether the folders in this one are a task's own, and are not to be searched."""
        return False

    @classmethod
    def belongs_to(cls, task_id: str, file: Path) -> bool:
        return True

    @property
    def location(self) -> Path:
        return folder_of(type(self)) / self.path.expanduser()
