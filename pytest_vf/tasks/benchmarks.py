"""Finds the installed benchmarks, which are all registered by entry point."""

import inspect
import sys
from dataclasses import dataclass
from importlib.metadata import entry_points
from types import ModuleType

from pytest_vf.errors import ConfigError, describe, suggest
from pytest_vf.tasks.finding import tasksets_of
from pytest_vf.tasks.taskset import Taskset

_GROUP = "pytest_vf.benchmarks"


@dataclass(frozen=True)
class Benchmark:
    module: ModuleType
    tasksets: list[type[Taskset]]

    @property
    def description(self) -> str:
        own = self.tasksets[0].__doc__ if len(self.tasksets) == 1 else None
        return inspect.cleandoc(own or self.module.__doc__ or "").partition("\n")[0]


def installed_benchmarks() -> list[str]:
    return sorted(entry_points(group=_GROUP).names)


def load_benchmark(name: str) -> Benchmark:
    """Import a benchmark, whose entry point names a taskset or a module of tasksets."""
    entries = entry_points(group=_GROUP, name=name)
    if not entries:
        raise ConfigError(f"No benchmark is named {name!r}. {suggest(name, installed_benchmarks())}")
    values = sorted({entry.value for entry in entries})
    if len(values) > 1:
        raise ConfigError(
            f"Both {values[0]} and {values[1]} are installed as the benchmark {name!r}. Uninstall one."
        )
    try:
        found = entries[name].load()
    except Exception as error:
        raise ConfigError(f"Importing the benchmark {name!r} raised {describe(error)}") from None
    if isinstance(found, type) and issubclass(found, Taskset):
        return Benchmark(sys.modules[found.__module__], [found])
    if isinstance(found, ModuleType) and tasksets_of(found):
        return Benchmark(found, tasksets_of(found))
    raise ConfigError(f"The benchmark {name!r} is {values[0]}, which is no taskset and defines none.")
