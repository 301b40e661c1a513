"""How format 1 knew an eval test, by which its baselines, runs, recordings and caches are still matched.

Its hash covered the test's id, its parameters, and all the code that it reached in test files. This must
never change.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_vf.records.messages import Json
from pytest_vf.tasks.case_identity import Parameter
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.source import shape_of, source_file, syntax_of


@dataclass
class FormerIdentity:
    """One test's id in format 1, and what its hash was made of."""

    id: str
    parameters: Json
    digest_code: Callable[[], str]

    def hash_under(self, stored_id: str) -> str:
        """Compute the hash that it had under this id. A numbered case's id depended on its place."""
        return digest({"id": stored_id, "parameters": self.parameters, "code": self._code})

    @cached_property
    def _code(self) -> str:
        return self.digest_code()


def todays_ids(
    stored: Mapping[str, str], cases: Mapping[str, tuple[str, FormerIdentity]]
) -> dict[str, tuple[str, str]]:
    """Map each hash of format 1 to that test's id and hash today. The hash is empty if the test was edited.

    `stored` has the old hashes by old id, and `cases` has each test's hash and former identity by today's id.
    """
    found = {
        former.hash_under(former.id): (task, new_hash)
        for task, (new_hash, former) in cases.items()
        if former.id != task
    }
    unclaimed = [task for task in cases if task not in stored]
    for old_id, old_hash in stored.items():
        if old_hash in found:
            continue
        if old_id in cases:
            new_hash, former = cases[old_id]
            found[old_hash] = (old_id, new_hash if former.hash_under(old_id) == old_hash else "")
            continue
        # A numbered case is found by its hash alone, since its number changes when a row is added above it.
        function = old_id.partition("[")[0]
        for task in unclaimed:
            new_hash, former = cases[task]
            if task.partition("[")[0] == function and former.hash_under(old_id) == old_hash:
                found[old_hash] = (task, new_hash)
                break
    return found


class Code:
    """A test's body and the helpers that it uses, as far as they are defined in test files."""

    def __init__(
        self, functions: Iterable[Any], cls: type | None, is_test_file: Callable[[str], bool]
    ) -> None:
        self._cls = cls
        self._is_test_file = is_test_file
        self._pieces: set[str] = set()
        self._tables: dict[str, Any] = {}
        self._seen: set[object] = set()
        for function in functions:
            self._add_value(function)

    def digest_for(self, parameters: Iterable[Any]) -> str:
        """Digest the code for one case. Of a table in which it looks itself up, only its entry counts."""
        keys = [key for key in parameters if isinstance(key, str | int) and not isinstance(key, bool)]
        tables = {name: _entries(table, keys) for name, table in self._tables.items()}
        return digest([sorted(self._pieces), tables])

    def _add_value(self, value: Any) -> None:
        value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        if inspect.isroutine(value) or "__wrapped__" in _held(value):
            value = inspect.unwrap(value)
        if not (inspect.isfunction(value) or inspect.isclass(value)) or value in self._seen:
            return
        self._seen.add(value)
        scope = getattr(value, "__globals__", None) or _held(sys.modules.get(value.__module__))
        tree = syntax_of(value) if self._is_test_file(scope.get("__file__", "")) else None
        if tree:
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                    node.decorator_list = []
            self._add_tree(tree, scope)

    def _add_tree(self, tree: ast.AST, scope: Mapping[str, Any]) -> None:
        self._pieces.add(digest(shape_of(tree)))
        nodes = list(ast.walk(tree))
        own = {node.arg for node in nodes if isinstance(node, ast.arg)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        for node in nodes:
            if isinstance(node, ast.Name) and node.id not in own:
                self._add_name(node.id, scope)
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                if node.value.id in ("self", "cls"):
                    self._add_member(node.attr)
                elif isinstance(scope.get(node.value.id), ModuleType):
                    self._add_name(node.attr, vars(scope[node.value.id]))
            elif isinstance(node, ast.ImportFrom):  # in a function's body
                for alias in node.names:
                    self._add_name(alias.name, _held(sys.modules.get(node.module or "")))

    def _add_member(self, name: str) -> None:
        if self._cls is None:
            return
        for base in self._cls.__mro__:
            if name not in vars(base):
                continue
            self._add_value(vars(base)[name])
            scope = _held(sys.modules.get(base.__module__))
            if self._is_test_file(scope.get("__file__", "")):
                for node in ast.walk(source_file(scope["__file__"]).tree):
                    if isinstance(node, ast.ClassDef) and node.name == base.__name__:
                        self._add_assignments(name, node.body, scope)

    def _add_name(self, name: str, scope: Mapping[str, Any]) -> None:
        file = scope.get("__file__") or ""
        if name not in scope or (file, name) in self._seen or not self._is_test_file(file):
            return
        self._seen.add((file, name))
        self._add_value(scope[name])
        lines = source_file(file).tree.body
        self._add_assignments(name, lines, scope)
        for line in lines:
            if not isinstance(line, ast.ImportFrom):
                continue
            package = scope.get("__package__") if line.level else None
            module = sys.modules.get(".".join(filter(None, (package, line.module))))
            for alias in line.names:
                if (alias.asname or alias.name) == name:
                    self._add_name(alias.name, _held(module))

    def _add_assignments(self, name: str, lines: list[ast.stmt], scope: Mapping[str, Any]) -> None:
        """Add the source of each assignment to a name. Its value may come from the app."""
        for line in lines:
            if not isinstance(line, ast.Assign | ast.AnnAssign) or line.value is None:
                continue
            targets = line.targets if isinstance(line, ast.Assign) else [line.target]
            if any(getattr(node, "id", None) == name for target in targets for node in ast.walk(target)):
                try:
                    self._tables[name] = ast.literal_eval(line.value)
                except (ValueError, TypeError):
                    self._add_tree(line.value, scope)


def _entries(table: Any, keys: list[str | int]) -> Any:
    if isinstance(table, dict):
        table = {key: table[key] for key in keys if key in table} or table
    elif isinstance(table, list | tuple):
        table = [table[key] for key in keys if isinstance(key, int) and 0 <= key < len(table)] or table
    return Parameter(table, "", Path()).json


def _held(value: object) -> dict[str, Any]:
    with suppress(AttributeError):
        held: dict[str, Any] = object.__getattribute__(value, "__dict__")
        return held
    return {}
