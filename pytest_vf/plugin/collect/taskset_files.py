"""Says what a Python file can define, without importing it.

Another project's `taskset.py` must not be imported just because we are installed, and a file that was
skipped or left out of the run cannot be.
"""

import ast
import sys
from pathlib import Path

_OUR_NAMES = (b"pytest_vf", b"vf_eval")
_PACKAGES_WITHOUT_TASKSETS = {*sys.stdlib_module_names, "pytest", "pydantic"}


def may_hold_evals(file: Path) -> bool:
    """Whether the file names us, or has a class whose base it imports from a package that might."""
    source = _source_of(file)
    if any(name in source for name in _OUR_NAMES):
        return True
    nodes = _nodes_in(source)
    imported = _names_from_other_packages(nodes)
    bases = [base for node in nodes if isinstance(node, ast.ClassDef) for base in node.bases]
    used = {node.id for base in bases for node in ast.walk(base) if isinstance(node, ast.Name)}
    return bool(used & imported) or bool(used and "*" in imported)


def taskset_names(file: Path) -> set[str]:
    """Give the names that the file's classes and its `vf_eval` markers would give to tasksets."""
    names = set()
    for node in _nodes_in(_source_of(file)):
        if isinstance(node, ast.ClassDef) and node.bases:
            names.add(_own_name(node) or node.name)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("vf_eval"):
            names.update(_text_of(keyword.value) for keyword in node.keywords if keyword.arg == "name")
    return names - {""}


def _own_name(cls: ast.ClassDef) -> str:
    """Give the text that a class assigns to `name`, if it does."""
    for statement in cls.body:
        match statement:
            case ast.AnnAssign(target=ast.Name("name"), value=value):
                return _text_of(value)
            case ast.Assign(targets=[ast.Name("name")], value=value):
                return _text_of(value)
    return ""


def _text_of(node: ast.expr | None) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ""


def _names_from_other_packages(nodes: list[ast.AST]) -> set[str]:
    """Give the names that imports bind, apart from those of packages which cannot have a taskset."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if _top(alias.name) not in _PACKAGES_WITHOUT_TASKSETS:
                    names.add(alias.asname or _top(alias.name))
        elif isinstance(node, ast.ImportFrom):
            package = "" if node.level else _top(node.module or "")
            if package not in _PACKAGES_WITHOUT_TASKSETS:
                names.update(alias.asname or alias.name for alias in node.names)
    return names


def _top(module: str) -> str:
    return module.partition(".")[0]


def _nodes_in(source: bytes) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []


def _source_of(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""
