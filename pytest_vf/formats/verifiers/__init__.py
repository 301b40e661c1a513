"""Environments of verifiers: a v0 `load_environment`, or a v1 taskset."""

import ast
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from pytest_vf.errors import DataError
from pytest_vf.formats.frameworks import Arguments, FrameworkFormat, require, statements_in
from pytest_vf.tasks.task import Task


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

    def load(self) -> Iterator[Task]:
        require("verifiers", "verifiers")
        is_installed = self.path == Path()
        if is_installed:
            module = import_module(self.target.rpartition("/")[2].replace("-", "_"))
        else:
            sys.path.insert(0, str(_top_of(self.location).parent))
            module = import_module(self.target)
            if not Path(module.__file__ or "").is_relative_to(self.location):
                raise DataError(f"Another module is named {self.target} too: {module.__file__}. Rename one.")
        version = "v0" if hasattr(module, "load_environment") else "v1"
        tasks: Iterator[Task] = import_module(f"{__name__}.{version}").tasks_of(module, self.args)
        return tasks


def _top_of(file: Path) -> Path:
    """Find the outermost package that holds the file, or else the file."""
    return _top_of(file.parent) if (file.parent / "__init__.py").exists() else file
