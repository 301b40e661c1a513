"""Environments of verifiers: a v0 `load_environment`, or a v1 taskset."""

import ast
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pytest_vf.errors import DataError
from pytest_vf.formats.frameworks import Arguments, FrameworkFormat, require, statements_in
from pytest_vf.tasks.task import Task

_OF_ENDLESS = 100
"""How many tasks are taken from an endless taskset, unless `--vf-tasks` says."""


class Verifiers(FrameworkFormat):
    args: Arguments = {}
    """The arguments of `load_environment`, or for v1 the keys of the environment's config."""

    @classmethod
    def sources_in(cls, file: Path) -> dict[str, dict[str, object]]:
        statements = statements_in(file, b"verifiers")
        top = _top_of(file)
        if any(isinstance(node, ast.FunctionDef) and node.name == "load_environment" for node in statements):
            parts = [
                part for part in file.with_suffix("").relative_to(top.parent).parts if part != "__init__"
            ]
            return {parts[-1]: {"path": file, "target": ".".join(parts)}}
        bases = (base for node in statements if isinstance(node, ast.ClassDef) for base in node.bases)
        is_v1 = any(ast.unparse(base).partition("[")[0].endswith("Taskset") for base in bases)
        return {top.stem: {"path": top, "target": top.stem}} if is_v1 else {}  # v1 reads a package's exports

    @property
    def endless(self) -> int | None:  # type: ignore[override]
        module = self._module()
        is_endless = not _is_v0(module) and import_module(f"{__name__}.v1").is_endless(module, self.args)
        return _OF_ENDLESS if is_endless else None

    def load(self) -> Iterator[Task]:
        module = self._module()
        version = "v0" if _is_v0(module) else "v1"
        tasks: Iterator[Task] = import_module(f"{__name__}.{version}").tasks_of(module, self.args)
        return tasks

    def _module(self) -> ModuleType:
        require("verifiers", "verifiers")
        is_installed = self.path == Path()
        if is_installed:
            return import_module(self.target.rpartition("/")[2].replace("-", "_"))
        _make_importable(str(_top_of(self.location).parent))
        module = import_module(self.target)
        if not Path(module.__file__ or "").is_relative_to(self.location):
            raise DataError(f"Another module is named {self.target} too: {module.__file__}. Rename one.")
        return module


def _is_v0(module: ModuleType) -> bool:
    return hasattr(module, "load_environment")


def _make_importable(folder: str) -> None:
    """Let this process and its children import from a folder, as a tool server must import itself."""
    if folder not in sys.path[:1]:
        sys.path.insert(0, folder)
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([folder, *inherited]))


def _top_of(file: Path) -> Path:
    """Find the outermost package that holds the file, or else the file."""
    return _top_of(file.parent) if (file.parent / "__init__.py").exists() else file
