"""What `--vf-format` needs from a format."""

from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from pydantic import Field

from pytest_vf.errors import ConfigError, suggest
from pytest_vf.tasks.task import folder_of
from pytest_vf.tasks.taskset import Taskset


class Format(Taskset):
    """A taskset that is read from another project's files. See docs/how-to/extending.md."""

    path: Path = Field(exclude=True)
    """Where the files are, from the file that defines a subclass.

    It is not recorded, so that a run can be resumed elsewhere.
    """

    @classmethod
    def sources_in(cls, file: Path) -> dict[str, dict[str, object]]:
        """Return the fields of each taskset that this file stands for, by the taskset's name."""
        return {}

    @classmethod
    def sources_named(cls, name: str) -> dict[str, dict[str, object]]:
        """Return the fields of each taskset that an argument stands for, if that is no path.

        Without an override, such an argument is pytest's usual error.
        """
        raise NotImplementedError

    @classmethod
    def longer_name(cls, file: Path) -> str | None:
        """Return a name for this file's taskset, for when another file gives one of the same name."""
        return None

    @classmethod
    def skips_subfolders(cls, folder: Path) -> bool:
        """Whether the folders in this one are a task's own, and are not to be searched."""
        return False

    @classmethod
    def belongs_to(cls, task_id: str, file: Path) -> bool:
        """Whether a task is collected under this file, when several files stand for one taskset."""
        return True

    @property
    def location(self) -> Path:
        """The file or folder that `path` names."""
        return folder_of(type(self)) / self.path.expanduser()


@cache
def format_class(name: str) -> type[Format]:
    """Find a format by its entry point, ours like anyone's."""
    installed = entry_points(group="pytest_vf.formats")
    if name not in installed.names:
        raise ConfigError(f"No format is named {name!r}. {suggest(name, installed.names)}")
    found = installed[name].load()
    if not (isinstance(found, type) and issubclass(found, Format)):
        raise ConfigError(
            f"The format {name!r} is {installed[name].value}, which must subclass pytest_vf.extend.Format."
        )
    return found
