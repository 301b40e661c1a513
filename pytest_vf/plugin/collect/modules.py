"""Finds and imports `taskset.py` files, of which every folder may have its own."""

import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import pytest

from pytest_vf.plugin.collect.taskset_files import may_hold_evals

_FOLDERS = pytest.StashKey[set[Path]]()


def collect_file(path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Give the collector for a taskset's file that pytest would pass over."""
    if not has_our_name(path) or is_a_test_file(path, parent.config):
        return None
    if parent.session.isinitpath(path):  # pytest itself collects a file that is given as an argument
        return None
    # Another project's taskset.py must not be imported just because we are installed.
    return make_module(path, parent) if may_hold_evals(path) else None


def make_module(path: Path, parent: pytest.Collector) -> pytest.Module | None:
    if not has_our_name(path) or path.name.startswith("test_"):
        return None
    return TasksetModule.from_parent(parent, path=path)


def has_our_name(path: Path) -> bool:
    return path.name == "taskset.py" or path.name.endswith("_taskset.py")


def is_a_test_file(path: Path, config: pytest.Config) -> bool:
    return any(path.match(pattern) for pattern in config.getini("python_files"))


def holds_episodes_files(folder: Path) -> bool:
    """Whether this is a run's `files/`, where an agent may have left a test or a `conftest.py`."""
    return folder.name == "files" and folder.with_name("episodes.jsonl").is_file()


class TasksetModule(pytest.Module):
    """Imports its file under a name of its own, since many folders have a `taskset.py`."""

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        from pytest_vf.errors import DataError

        try:
            return super().collect()
        except DataError as error:
            raise self.CollectError(str(error)) from None

    def _getobj(self) -> ModuleType:
        from pytest_vf.config.imports import run_as_module

        folder = self.path.parent
        if (folder / "__init__.py").exists():
            return super()._getobj()  # type: ignore[no-untyped-call, no-any-return]
        _forget_namesakes(folder, self.config.stash.setdefault(_FOLDERS, set()))
        return run_as_module(self.path, self.path.stem)


def _forget_namesakes(folder: Path, earlier: set[Path]) -> None:
    """Make `import helpers` find this folder's file, and not one that another taskset imported."""
    siblings = {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()}
    for name, module in list(sys.modules.items()):
        top = name.partition(".")[0]
        if top not in siblings or top == "conftest" or not getattr(module, "__file__", None):
            continue
        stem = Path(str(module.__file__)).with_suffix("")
        if any(stem.is_relative_to(other / top) for other in earlier - {folder}):
            del sys.modules[name]
    earlier.add(folder)
