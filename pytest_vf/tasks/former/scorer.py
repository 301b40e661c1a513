"""A cell's `scorer`: one digest of the source of its rewards and of the constants that they name."""

import ast
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

from pytest_vf.tasks.fingerprint import terms_of
from pytest_vf.tasks.hooks import Hooks
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.marks import version_of
from pytest_vf.tasks.source import is_authors, shape_of, syntax_of


class FormatReward(NamedTuple):
    """What format 1 found in the source of a format's reward, which now declares a version."""

    fingerprint: str
    attributes: tuple[str, ...] = ()
    """Those that it read of other objects than its task."""


FORMAT_REWARDS = {
    "harbor 1": FormatReward("f8668bfeb276e3b9", ("reward_key", "join")),
    "inspect epochs 1": FormatReward("b5a034844fc4d725", ("value", "epochs_reducer", "get")),
    "lm_eval 1": FormatReward("d6e57bea67b91425", ("join",)),
    "nemo_gym 1": FormatReward("f1c1bf660f6dd38e"),
    "openenv 1": FormatReward("517bc520c3579cef", ("rewards",)),
    "reasoning_gym 1": FormatReward("e62926028207dc39", ("score_answer",)),
    "scored while played 1": FormatReward("674bde39740fec58"),
    "skills 1": FormatReward("c4c15422599c1ef8", ("rubric",)),
    "textarena 1": FormatReward("9e372015ca4ff0fc", ("get",)),
    "weighted sum 1": FormatReward("6eced938da14d43f"),
}


def reward_code(kinds: Iterable[Hooks]) -> dict[str, str]:
    """Digest the code of each reward, by its name."""
    found = defaultdict(set)
    for hooks in kinds:
        for hook in hooks.all_rewards:
            found[hook.name].add(_fingerprint(hooks.owner, hook.function))
    return {name: digest(prints) for name, prints in sorted(found.items())}


def scorer_of(kinds: Iterable[Hooks], code: Mapping[str, str], roles: Mapping[str, str]) -> str:
    """Join the rewards' code with `roles`, which has a digest of each role that is not under test."""
    return digest([terms_of(kinds), code, roles])


def _fingerprint(cls: type, function: Callable[..., Any]) -> str:
    if version := version_of(function):
        return FORMAT_REWARDS.get(version.name, FormatReward(version.name)).fingerprint
    if not hasattr(inspect.unwrap(function), "__qualname__"):  # a partial or an object
        return ""
    return _digest_of_source(cls, function)


@cache
def _digest_of_source(cls: type, function: Callable[..., Any]) -> str:
    """Digest the function, and the author's own methods, functions and constants that it names."""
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
    if tree is None:
        return
    scope = dict(getattr(code, "__globals__", None) or vars(sys.modules[code.__module__]))
    if inspect.isfunction(code):
        scope |= inspect.getclosurevars(code).nonlocals
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in scope and not node.id.startswith("__"):
            yield node.id, scope[node.id]
        elif isinstance(node, ast.Attribute):
            owner = node.value.id if isinstance(node.value, ast.Name) else ast.unparse(node.value)
            module = scope.get(owner)
            if owner in ("self", "task", "super()"):
                for base in cls.__mro__:
                    if node.attr in vars(base):
                        yield node.attr, vars(base)[node.attr]
            elif isinstance(module, ModuleType) and is_authors(module):
                yield node.attr, getattr(module, node.attr, None)


def _is_constant(value: Any, within: tuple[int, ...] = ()) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        path = (*within, id(value))
        return id(value) not in within and all(_is_constant(item, path) for item in items)
    return value is None or isinstance(value, str | bytes | int | float | re.Pattern)


def _plain(value: Any) -> Any:
    return [value.pattern, value.flags] if isinstance(value, re.Pattern) else value
