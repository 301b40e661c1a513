"""The names that the code of a function reads."""

import ast
import dis
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain
from types import CodeType, FunctionType
from typing import Any

from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.source import shape_of, source_file

_READING_ALL = {"__dict__", "asdict", "astuple", "model_dump", "model_dump_json", "model_extra", "vars"}


class Names(set[str]):
    """Names of attributes, in which `*` stands for any text."""

    def covers(self, name: str) -> bool:
        if name in self:
            return True
        if not self._patterns or name.startswith("__"):
            return False
        return any(fnmatchcase(name, pattern) for pattern in self._patterns)

    def among(self, names: Iterable[str]) -> set[str]:
        return set(filter(self.covers, names)) if self._patterns else self.intersection(names)

    @cached_property
    def _patterns(self) -> list[str]:
        return [name for name in self if "*" in name]


class Usage:
    """What the source of one function says that it reads."""

    def __init__(self, code: CodeType, scope: dict[str, Any]) -> None:
        self.code = code
        self.scope = scope
        self.file = source_file(code.co_filename)
        self.first_parameter = code.co_varnames[0] if code.co_argcount else ""
        self.definitions = self.file.definitions(code)
        bodies = [_body_of(definition) for definition in self.definitions]
        self.body_digest = digest(shape_of(bodies)) if bodies else None
        self.nodes = [node for body in bodies for statement in body for node in ast.walk(statement)]
        self.attributes: dict[str, set[str]] = defaultdict(set)
        """By the variable that they are read from, or "". A `*` stands for text that is computed."""
        owners = {self._note_read(node) for node in self.nodes}
        names = [node for node in self.nodes if isinstance(node, ast.Name)]
        self.passed = {node.id for node in names if node not in owners}
        """Variables that are used whole, so that other code may read their attributes."""
        self.globals = {node.id for node in names if not node.id.startswith("__")} & set(_globals_of(code))

    @cached_property
    def definition_digest(self) -> str:
        """A digest of the whole definition, with its parameters and decorators."""
        return digest(shape_of(self.definitions))

    @cached_property
    def names_at_definition(self) -> set[str]:
        return names_at_definition(self.definitions)

    def _note_read(self, node: ast.AST) -> ast.expr | None:
        """Note the attribute that this node reads, and return the expression that it is read from."""
        match node:
            case ast.Attribute(owner, name):
                pass
            case ast.Call(ast.Name("getattr" | "hasattr"), [owner, text, *_]):
                parts = text.values if isinstance(text, ast.JoinedStr) else [text]
                name = "".join(str(part.value) if isinstance(part, ast.Constant) else "*" for part in parts)
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), [owner]) if name in _READING_ALL:
                pass
            case ast.Call(ast.Name("attrgetter") | ast.Attribute(_, "attrgetter"), [ast.Constant(str(path))]):
                self.attributes[""].update(path.split("."))
                return None
            case ast.MatchClass(kwd_attrs=names, patterns=positional):
                self.attributes[""].update("*" if positional else names)
                return None
            case _:
                return None
        match owner:
            case ast.Call(ast.Name("type"), [inner]) | ast.Attribute(inner, "__class__"):
                owner = inner
            case ast.Call(ast.Name("super")):
                owner = ast.Name(self.first_parameter)
        variable = owner.id if isinstance(owner, ast.Name) else ""
        self.attributes[variable].add("*" if name in _READING_ALL else name)
        return owner


_usages: dict[tuple[CodeType, int], Usage] = {}


def usage_of(function: FunctionType) -> Usage:
    """Read a function's source, once for all closures of one definition."""
    key = (function.__code__, id(function.__globals__))
    if key not in _usages:
        _usages[key] = Usage(function.__code__, function.__globals__)
    return _usages[key]


def names_at_definition(trees: Iterable[ast.AST]) -> set[str]:
    """Find the names in decorators and in the bodies of classes, which no function's body holds."""
    found: list[ast.AST] = []
    for node in chain.from_iterable(map(ast.walk, trees)):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found += node.decorator_list
        if isinstance(node, ast.ClassDef):
            found += node.keywords
            found += [
                line for line in node.body if not isinstance(line, ast.FunctionDef | ast.AsyncFunctionDef)
            ]
    names = (node for tree in found for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load) and not name.id.startswith("__")}


def _body_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[Any]:
    return [function.body] if isinstance(function, ast.Lambda) else function.body


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_of(constant)
