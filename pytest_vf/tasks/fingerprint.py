"""A fingerprint of the reward code, so that scores from different graders are never compared.

Baselines hold these values, so they must never change. `inputs` covers what they miss.
"""

import ast
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import ModuleType
from typing import Any

from pytest_vf.tasks.hooks import Hooks
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.source import is_authors, shape_of, syntax_of


def reward_code(kinds: Iterable[Hooks]) -> dict[str, str]:
    """By name, a fingerprint of each reward's code."""
    found = defaultdict(set)
    for hooks in kinds:
        for hook in hooks.all_rewards:
            # A partial or an object has none.
            has_code = hasattr(inspect.unwrap(hook.function), "__qualname__")
            found[hook.name].add(_fingerprint(hooks.owner, hook.function) if has_code else "")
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
        tree = syntax_of(code)
        pieces.add(digest(shape_of(tree)) if tree else code.__qualname__)
        for name, value in _references(code, tree, cls):
            value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
            value = inspect.unwrap(value) if callable(value) else value
            if (inspect.isfunction(value) or inspect.isclass(value)) and is_authors(value):
                if value not in seen and value not in cls.__mro__:
                    seen.add(value)
                    pending.append(value)
            elif _is_constant(value):
                pieces.add(f"{name}={digest(_plain(value))}")
    return digest(sorted(pieces))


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
            elif isinstance(module := scope.get(owner), ModuleType) and is_authors(module):
                yield node.attr, getattr(module, node.attr, None)


def _is_constant(value: Any, within: tuple[int, ...] = ()) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        path = (*within, id(value))
        return id(value) not in within and all(_is_constant(item, path) for item in items)
    return value is None or isinstance(value, str | bytes | int | float | re.Pattern)


def _plain(value: Any) -> Any:
    return [value.pattern, value.flags] if isinstance(value, re.Pattern) else value
