"""Finds definitions in source files. Each file is parsed once, where `inspect` parses it for each class."""

import ast
import inspect
import linecache
import re
import sys
import textwrap
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_MARKING = re.compile(r"(\w+\.)?(group_)?reward\b")  # weights and ranges are counted apart


class SourceFile:
    """A parsed file, without its docstrings and annotations."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.class_lines: dict[str, int] = {}
        self._functions: dict[tuple[str, int], list[Function]] = defaultdict(list)
        try:
            self.tree = ast.parse("".join(lines))
        except (SyntaxError, ValueError):
            self.tree = ast.parse("")
        self._index()
        _strip(self.tree)

    def definitions(self, code: CodeType) -> list[Function]:
        """Find a function's definition. There are several if nothing tells the lambdas of a line apart."""
        found = self._functions.get((code.co_name, code.co_firstlineno), [])
        if len(found) < 2:
            return found
        spans = [
            ((line, column), (end_line, end_column))
            for line, end_line, column, end_column in code.co_positions()
            if end_column
        ]
        if spans:
            fitting = [node for node in found if _body_holds(node, spans)]
        else:  # Python 3.12 gives none for a lambda that is only a constant
            text = repr(code.co_consts[-1]) if code.co_consts else ""
            fitting = [node for node in found if ast.unparse(node).partition(": ")[2] == text]
        return fitting[-1:] or found  # of nested lambdas, the last is the innermost

    def _index(self) -> None:
        pending: list[tuple[ast.AST, str]] = [(self.tree, "")]
        while pending:
            node, prefix = pending.pop()
            if isinstance(node, ast.Lambda):
                self._functions["<lambda>", node.lineno].append(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                self._functions[node.name, _first_line(node)].append(node)
                prefix += f"{node.name}.<locals>."
            elif isinstance(node, ast.ClassDef):
                self.class_lines.setdefault(prefix + node.name, _first_line(node))
                prefix += f"{node.name}."
            pending += [(child, prefix) for child in reversed([*ast.iter_child_nodes(node)])]


_files: dict[str, SourceFile] = {}


def source_file(path: str) -> SourceFile:
    linecache.checkcache(path)
    lines = linecache.getlines(path)
    if path not in _files or (lines is not _files[path].lines and lines != _files[path].lines):
        _files[path] = SourceFile(lines)
    return _files[path]


def line_of(cls: type) -> int:
    """Find the line of a class as `inspect` does, with the same errors."""
    if sys.version_info >= (3, 13):  # a class knows its line
        return inspect.findsource(cls)[1] + 1
    if line := source_file(inspect.getfile(cls)).class_lines.get(cls.__qualname__):
        return line
    raise OSError(f"could not find the definition of {cls.__qualname__}")


def syntax_of(code: Any) -> ast.AST | None:
    """Parse the source of a function or a class, if there is any."""
    try:
        source = _class_source(code) if inspect.isclass(code) else inspect.getsource(code)
        # Dedenting a method would also change the strings of several lines in it.
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else textwrap.dedent(source))
    except (OSError, SyntaxError, TypeError):
        return None
    _strip(tree)
    return tree


def shape_of(node: Any) -> Any:
    """Spell a syntax tree as JSON that is the same under every Python, which `ast.dump` is not."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions add empty pieces
        return ["f", *(shape for shape in shape_of(node.values) if shape != "''")]
    if isinstance(node, ast.AST):
        fields = {name: shape_of(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return list(map(shape_of, node)) if isinstance(node, list) else node


def is_authors(value: Any) -> bool:
    """Whether the author of the eval wrote this, and it is no part of Python, pytest-vf or a library."""
    module = inspect.getmodule(value)
    return is_authors_file(getattr(module, "__name__", ""), getattr(module, "__file__", None) or "")


@cache
def is_authors_file(module: str, path: str) -> bool:
    top = module.partition(".")[0]
    if top == "pytest_vf" or top in sys.stdlib_module_names:
        return False
    if top == "pytest_vf_benchmarks":  # so that a baseline is the same from a wheel as from a checkout
        return True
    return not {"site-packages", "dist-packages"} & set(Path(path).parts)


def _body_holds(function: Function, spans: list[Any]) -> bool:
    """Whether it is a lambda whose body holds all of these spans of source."""
    body = function.body
    if not isinstance(body, ast.expr):
        return False
    start = (body.lineno, body.col_offset)
    end = (body.end_lineno, body.end_col_offset)
    return all(start <= first and last <= end for first, last in spans)


def _class_source(cls: type) -> str:
    start = line_of(cls) - 1
    return "".join(inspect.getblock(source_file(inspect.getfile(cls)).lines[start:]))


def _first_line(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> int:
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


def _strip(tree: ast.AST) -> None:
    """Remove what cannot change a score: docstrings and annotations. Parsing drops comments and layout."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.Pass()]
            if not isinstance(node, ast.ClassDef):
                node.returns = None
                node.decorator_list = [d for d in node.decorator_list if not _MARKING.match(ast.unparse(d))]
        elif isinstance(node, ast.arg):
            node.annotation = None
