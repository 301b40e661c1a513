"""Inspect AI's tasks. Each sample is an item."""

import ast
from collections.abc import Iterator
from pathlib import Path

from pytest_vf.formats.frameworks import Arguments, FrameworkFormat, require, statements_in
from pytest_vf.tasks.task import Task


class Inspect(FrameworkFormat):
    """One `@task` of Inspect. `path` is the file that defines it, unless it is installed."""

    args: Arguments = {}
    reward_key: str | None = None

    @classmethod
    def sources_in(cls, file: Path) -> dict[str, dict[str, object]]:
        return {
            node.name: {"path": file, "target": node.name}
            for node in statements_in(file, b"task")
            if isinstance(node, ast.FunctionDef)
            if any(ast.unparse(d).partition("(")[0].rpartition(".")[2] == "task" for d in node.decorator_list)
        }

    def load(self) -> Iterator[Task]:
        require("inspect_ai", "inspect")
        from pytest_vf.formats.inspect_ai.sample_tasks import samples_of

        file = self.location if self.location.is_file() else None
        return samples_of(file, self.target, self.args, self.reward_key)
