"""What the code of one function reads and changes, by name."""

import ast
import dis
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.source import SourceFile, shape_of, source_file

CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "__attrs_post_init__", "model_post_init"}
_CHANGING = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end"),
    *("pop", "popitem", "popleft", "remove", "setdefault", "update"),
}
_READING_ALL = {"__dict__", "asdict", "astuple", "model_dump", "model_dump_json", "model_extra", "vars"}


class Usage:
    def __init__(self, code: CodeType, file: SourceFile, scope: dict[str, Any]) -> None:
        self.code, self.file, self.scope = code, file, scope
        self.first = code.co_varnames[0] if code.co_argcount else ""
        self.attributes: dict[str, set[str]] = defaultdict(set)
        """By the variable that they are read from, or "". A `*` stands for text that is computed."""
        self.changed_attributes: set[str] = set()
        self.changed_variables: set[str] = set()
        found = file.definitions(code)
        bodies = [node.body if isinstance(node.body, list) else [node.body] for node in found]
        self.syntax = digest(shape_of(bodies)) if found else None
        nodes = [node for body in bodies for statement in body for node in ast.walk(statement)]
        owners = {self._note_read(node) for node in nodes}
        names = [node for node in nodes if isinstance(node, ast.Name)]
        self.passed = {node.id for node in names if node not in owners}
        """Variables that are used whole, so that other code may read their attributes."""
        self.globals = {node.id for node in names if not node.id.startswith("__")} & set(_globals_of(code))
        for node in nodes if code.co_name not in CONSTRUCTORS else ():
            self._note_change(node)

    def _note_read(self, node: ast.AST) -> ast.expr | None:
        """Give the expression whose attribute is read."""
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
                owner = ast.Name(self.first)
        variable = owner.id if isinstance(owner, ast.Name) else ""
        self.attributes[variable].add("*" if name in _READING_ALL else name)
        return owner

    def _note_change(self, node: ast.AST) -> None:
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                self.changed_variables.update(names)
                return
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                target: ast.expr = node
            case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in _CHANGING:
                pass
            case ast.Call(ast.Attribute(target, "setdefault")):
                pass
            case _:
                return
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Attribute):
            self.changed_attributes.add(target.attr)
        elif isinstance(target, ast.Name):
            self.changed_variables.add(target.id)


_usages: dict[tuple[CodeType, int], Usage] = {}


def usage_of(function: FunctionType) -> Usage:
    """Closures of one definition share theirs."""
    code, scope = function.__code__, function.__globals__
    if (code, id(scope)) not in _usages:
        _usages[code, id(scope)] = Usage(code, source_file(code.co_filename), scope)
    return _usages[code, id(scope)]


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_of(constant)
