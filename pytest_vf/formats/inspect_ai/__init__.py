"""Inspect AI's tasks. Each sample is an item."""

import ast
from collections.abc import Iterator
from operator import not_
from pathlib import Path

from pydantic import Field

from pytest_vf.config.tables import Names
from pytest_vf.formats.frameworks import Arguments, FrameworkFormat, require, statements_in
from pytest_vf.sandbox.sandbox_settings import Network
from pytest_vf.tasks.task import Task


class Inspect(FrameworkFormat):
    """One `@task` of Inspect. `path` is the file that defines it, unless it is installed."""

    args: Arguments = {}
    reward_key: str | None = None
    # A resume compares a digest of the dump, and stored digests have no keys for these.
    network: Network | None = Field(default=None, exclude_if=not_)
    """The network policy for every sandbox, in place of its own."""
    pass_env: Names = Field(default=[], exclude_if=not_)
    """The variables of this machine that a Compose file may ask for as `${NAME}`."""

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
        return samples_of(file, self.target, self.args, self.reward_key, self.network, self.pass_env)
