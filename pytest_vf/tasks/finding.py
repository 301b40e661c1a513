"""Which classes of a module are its tasksets."""

import inspect
from types import ModuleType

from pytest_vf.errors import DataError
from pytest_vf.tasks.taskset import Taskset


def is_a_taskset_of(module: ModuleType, name: str, cls: type[Taskset]) -> bool:
    """Whether pytest should collect this class, which the module holds under this name."""
    if cls.__module__ != module.__name__:
        return False
    if name.startswith("_") or inspect.isabstract(cls) or not vars(cls).get("__test__", True):
        return False
    if name != cls.__name__ and getattr(module, cls.__name__, None) is cls:  # an alias
        return False
    if cls.load is Taskset.load and not cls.__subclasses__():
        raise DataError(f"{name} has no `load` method. Add one that returns its tasks.")
    return cls.load is not Taskset.load


def tasksets_of(module: ModuleType) -> list[type[Taskset]]:
    return [
        found
        for name, found in vars(module).items()
        if isinstance(found, type) and Taskset in found.__mro__ and is_a_taskset_of(module, name, found)
    ]


def same_name(one: str, other: str, name: str) -> DataError:
    """Make the error for two tasksets that have one name."""
    return DataError(
        f'{one} and {other} are both named {name!r}. Give one a name of its own: name: str = "..."'
    )
