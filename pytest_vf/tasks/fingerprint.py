"""A fingerprint of the reward code, so that scores from different graders are never compared."""

import ast
import inspect
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_vf.tasks.hooks import Hooks
from pytest_vf.tasks.identity import digest

_MARKING = re.compile(r"(\w+\.)?(group_)?reward\b")  # weights and ranges are counted apart


def reward_code(kinds: Iterable[Hooks]) -> dict[str, str]:
    """By name, a fingerprint of each reward's code."""
    found = defaultdict(set)
    for hooks in kinds:
        for hook in hooks.all_rewards:
            found[hook.name].add(_fingerprint(hooks.owner, hook.function))
    return {name: digest(prints) for name, prints in sorted(found.items())}


def scorer_of(kinds: Iterable[Hooks], code: Mapping[str, str], roles: Mapping[str, str]) -> str:
    """`roles` has a fingerprint of each role that is not under test."""
    terms = {(hook.name, hook.weight, hook.range) for hooks in kinds for hook in hooks.all_rewards}
    return digest([terms, code, roles])


@cache
def _fingerprint(cls: type, function: Callable[..., Any]) -> str:
    """Covers the function, and the author's own methods, functions and constants that it names."""
    pieces = set()
    pending: list[Any] = [function]
    seen = set(pending)
    while pending:
        code = inspect.unwrap(pending.pop())
        tree = _syntax_of(code)
        pieces.add(digest(_shape(tree)) if tree else code.__qualname__)
        for name, value in _references(code, tree, cls):
            value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
            value = inspect.unwrap(value) if callable(value) else value
            if (inspect.isfunction(value) or inspect.isclass(value)) and _is_authors(value):
                if value not in seen and value not in cls.__mro__:
                    seen.add(value)
                    pending.append(value)
            elif _is_constant(value):
                pieces.add(f"{name}={digest(_plain(value))}")
    return digest(sorted(pieces))


def _syntax_of(code: Any) -> ast.AST | None:
    """Without what cannot change a score: comments, layout, docstrings and annotations."""
    try:
        source = inspect.getsource(code)
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else textwrap.dedent(source))
    except (OSError, SyntaxError, TypeError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.Pass()]
            if not isinstance(node, ast.ClassDef):
                node.returns = None
                node.decorator_list = [d for d in node.decorator_list if not _MARKING.match(ast.unparse(d))]
        elif isinstance(node, ast.arg):
            node.annotation = None
    return tree


def _shape(node: Any) -> Any:
    """The same under every Python. `ast.dump` and `ast.unparse` are not, and a baseline travels."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions add empty pieces
        return ["f", *(shape for shape in _shape(node.values) if shape != "''")]
    if isinstance(node, ast.AST):
        fields = {name: _shape(value) for name, value in ast.iter_fields(node) if value not in (None, [])}
        return [type(node).__name__, fields]
    return list(map(_shape, node)) if isinstance(node, list) else node


def _references(code: Any, tree: ast.AST | None, cls: type) -> Iterator[tuple[str, Any]]:
    scope = dict(getattr(code, "__globals__", None) or vars(sys.modules[code.__module__]))
    if inspect.isfunction(code):
        scope |= inspect.getclosurevars(code).nonlocals
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Name) and node.id in scope and not node.id.startswith("__"):
            yield node.id, scope[node.id]
        elif isinstance(node, ast.Attribute):
            owner = node.value.id if isinstance(node.value, ast.Name) else ast.unparse(node.value)
            if owner in ("self", "task", "super()"):
                yield from (
                    (node.attr, vars(base)[node.attr]) for base in cls.__mro__ if node.attr in vars(base)
                )
            elif isinstance(module := scope.get(owner), ModuleType) and _is_authors(module):
                yield node.attr, getattr(module, node.attr, None)


def _is_authors(value: Any) -> bool:
    module = inspect.getmodule(value)
    top = getattr(module, "__name__", "").partition(".")[0]
    if top == "pytest_vf" or top in sys.stdlib_module_names:
        return False
    return not {"site-packages", "dist-packages"} & set(Path(getattr(module, "__file__", None) or "").parts)


def _is_constant(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_constant, value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, str | bytes | int | float | re.Pattern)


def _plain(value: Any) -> Any:
    return [value.pattern, value.flags] if isinstance(value, re.Pattern) else value
