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
    id: str
    parameters: Json
    digest_code: Callable[[], str]

    def hash_under(self, stored_id: str) -> str:
        """The hash that it had under this id, which for a numbered case depends on its place in the list."""
        return digest({"id": stored_id, "parameters": self.parameters, "code": self._code})

    @cached_property
    def _code(self) -> str:
        return self.digest_code()


class Code:
    """A test's body and the helpers that it uses, as far as they are defined in test files."""

    def __init__(
        self, functions: Iterable[Any], cls: type | None, is_test_file: Callable[[str], bool]
    ) -> None:
        self._cls, self._is_test_file = cls, is_test_file
        self._pieces: set[str] = set()
        self._tables: dict[str, Any] = {}
        self._seen: set[object] = set()
        for function in functions:
            self._add_value(function)

    def digest_for(self, parameters: Iterable[Any]) -> str:
        """Of a table in which a test looks up its own case, only that entry counts."""
        keys = [key for key in parameters if isinstance(key, str | int) and not isinstance(key, bool)]
        tables = {name: _entries(table, keys) for name, table in self._tables.items()}
        return digest([sorted(self._pieces), tables])

    def _add_value(self, value: Any) -> None:
        value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        value = inspect.unwrap(value) if inspect.isroutine(value) or "__wrapped__" in _held(value) else value
        if not (inspect.isfunction(value) or inspect.isclass(value)) or value in self._seen:
            return
        self._seen.add(value)
        scope = getattr(value, "__globals__", None) or _held(sys.modules.get(value.__module__))
        if self._is_test_file(scope.get("__file__", "")) and (tree := syntax_of(value)):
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
                elif isinstance(module := scope.get(node.value.id), ModuleType):
                    self._add_name(node.attr, vars(module))
            elif isinstance(node, ast.ImportFrom):  # in a function's body
                for alias in node.names:
                    self._add_name(alias.name, _held(sys.modules.get(node.module or "")))

    def _add_member(self, name: str) -> None:
        for base in (base for base in (self._cls.__mro__ if self._cls else ()) if name in vars(base)):
            self._add_value(vars(base)[name])
            if self._is_test_file((scope := _held(sys.modules.get(base.__module__))).get("__file__", "")):
                classes = (
                    n for n in ast.walk(source_file(scope["__file__"]).tree) if isinstance(n, ast.ClassDef)
                )
                bodies = [line for node in classes if node.name == base.__name__ for line in node.body]
                self._add_assignments(name, vars(base)[name], bodies, scope)

    def _add_name(self, name: str, scope: Mapping[str, Any]) -> None:
        file = scope.get("__file__") or ""
        if name not in scope or (file, name) in self._seen or not self._is_test_file(file):
            return
        self._seen.add((file, name))
        self._add_value(scope[name])
        lines = source_file(file).tree.body
        self._add_assignments(name, scope[name], lines, scope)
        for line in (line for line in lines if isinstance(line, ast.ImportFrom)):
            for alias in (alias for alias in line.names if (alias.asname or alias.name) == name):
                relative = scope.get("__package__") if line.level else None
                self._add_name(
                    alias.name, _held(sys.modules.get(".".join(filter(None, (relative, line.module)))))
                )

    def _add_assignments(
        self, name: str, value: Any, lines: list[ast.stmt], scope: Mapping[str, Any]
    ) -> None:
        """By what is written, since a value may come from the app."""
        for line in (line for line in lines if isinstance(line, ast.Assign | ast.AnnAssign) and line.value):
            targets = line.targets if isinstance(line, ast.Assign) else [line.target]
            if line.value and any(getattr(n, "id", None) == name for t in targets for n in ast.walk(t)):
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
