"""Today's walk of a reward's inputs, less what format 1 left out of it.

Format 1 took some values for keys, addresses, clocks or caches, by their names and by how they were assigned.
"""

import ast
import inspect
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from pathlib import PurePath
from types import FunctionType
from typing import Any, NamedTuple

from pytest_vf.tasks.fingerprint import EPISODE_PARAMETERS, Reader
from pytest_vf.tasks.former.scorer import FORMAT_REWARDS
from pytest_vf.tasks.source import SourceFile, source_file
from pytest_vf.tasks.task import Task, folder_of
from pytest_vf.tasks.usage import Names, Usage, usage_of
from pytest_vf.tasks.walker import CONSTRUCTORS, Place, Slot, Walker, are_plain

_MAX_ITEMS = 10_000
_ACCESS = r"api_?key|api_base|(access|auth|api|hf)_token|authorization|credentials?|(base|api)_url|endpoint"
_ACCESS_NAME = re.compile(rf"(.*_)?({_ACCESS})", re.IGNORECASE)
_SERVICE_NAME = re.compile(
    r"(?!.*(expected|gold|target))(.*_)?(url|uri|host|port|proxy|password)", re.IGNORECASE
)
_ACCESS_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|URL|ENDPOINT)$")
_ACCESS_TEXT = re.compile(r"sk-\S+|Bearer \S+|\w+://(localhost|127\.0\.0\.1|\[::1\])\S*")
_ABSOLUTE = re.compile(r"/[\w.][^\n]*")
_ENVIRONMENT = {"environ", "getenv"}
_VOLATILE = re.compile(
    r"time\.(time|monotonic|perf_counter)(_ns)?|random\.[a-z]+|secrets\.\w+|platform\.\w+|sys\.(executable|platform)"
    r"|.*\.(now|utcnow|today)|monotonic|perf_counter"
    r"|(.*\.)?(uuid[147]|getpid|gethostname|getuser|cpu_count|urandom|token_hex|mkdtemp)"
)
_MUTATING = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end"),
    *("pop", "popitem", "popleft", "remove", "setdefault", "update"),
}


class FormerReader(Reader):
    """Gives each global and each attribute of the task one digest, under its bare name."""

    _walker: "_FormerWalker"

    @cached_property
    def _mutated(self) -> set[str]:
        names = set()
        for usage in self._usages:
            attributes, variables = _mutated_by(usage)
            names |= attributes | (variables & {*usage.globals, *usage.code.co_freevars})
        return names

    def _new_walker(self, of_others: Names) -> Walker:
        cls = self._hooks.owner
        if self._version and self._version.name in FORMAT_REWARDS:
            of_others.update(FORMAT_REWARDS[self._version.name].attributes)
        files = {usage.file for usage in self._usages} | set(map(source_file, _files_of(cls)))
        return _FormerWalker(cls, of_others, self._mutated, files)

    def _episode_variables(self, usage: Usage) -> set[str]:
        return EPISODE_PARAMETERS

    def _shared_inputs(self) -> dict[str, str]:
        walker = self._walker
        by_name = defaultdict(set)
        for slot in self._globals():
            if slot.name not in self._mutated:
                by_name[slot.name].add(walker.named(slot))
        found = {name: "".join(sorted(digests)) for name, digests in by_name.items()}
        for name, value in walker._members(self._hooks.owner, self._reads_member, Place()):
            found[f".{name}"] = value
        found = {name: value for name, value in found.items() if name.lstrip(".") not in self._ignored}
        if not self._version:
            found[f".{self._hook.name}()"] = walker.digest(self._hook.function)
        return found

    def _own_inputs(self, task: Task) -> dict[str, str]:
        found = {}
        for slot in self._attributes(task):
            if slot.name not in self._mutated or slot.name in type(task).model_fields:
                value = self._walker.named(slot, is_data=True)
                if value and slot.name not in self._ignored:
                    found[f".{slot.name}"] = value
        return found


class _FormerWalker(Walker):
    def __init__(self, task_class: type, read: Names, mutated: set[str], files: set[SourceFile]) -> None:
        super().__init__(task_class, read, ignored=())
        self._mutated = mutated
        self._folder = folder_of(task_class)
        self._origins = list(map(_origins_in, files))
        self._keys = {text for name, text in os.environ.items() if text[7:] and _ACCESS_VARIABLE.search(name)}

    def named(self, slot: Slot, depth: int = 0, is_data: bool = False) -> str:
        value = None if self._hides(slot, is_data) else slot.value
        return self.digest(value, depth, slot.hashed)

    def definition(self, value: FunctionType | type, place: Place) -> Iterator[Any]:
        return iter(())

    def _too_deep(self, value: Any) -> str:
        return ""

    def _hides(self, slot: Slot, is_data: bool) -> bool:
        name = slot.name
        if not name:
            return False
        if _ACCESS_NAME.fullmatch(name) or (not is_data and _SERVICE_NAME.fullmatch(name)):
            return True
        is_text = slot.value is None or type(slot.value) is str
        return any(name in of.volatile or (is_text and name in of.environment) for of in self._origins)

    def _slot(self, slot: Slot, place: Place) -> str:
        return self.named(slot, place.depth)

    def _entry(self, key: Any, value: Any, place: Place) -> str:
        name = key if type(key) is str else ""
        return self.named(Slot(name, value), place.depth, is_data=True)

    def _text(self, text: str) -> str | None:
        if text in self._keys or _ACCESS_TEXT.fullmatch(text):
            return None
        return self._path(PurePath(text)) if _ABSOLUTE.fullmatch(text) else text

    def _path(self, path: PurePath) -> str | None:
        text = path.as_posix()
        if not path.is_absolute() or self._is_literal(text) or self._is_literal(f"{text}/"):
            return text
        if path.is_relative_to(self._folder):
            return path.relative_to(self._folder).as_posix()
        if self._is_literal(path.name) and not self._folder.is_relative_to(path):
            return path.name
        return None

    def _is_literal(self, text: str) -> bool:
        return any(text in of.literals for of in self._origins)

    def _given_to(self, function: FunctionType) -> dict[str, Any]:
        _, mutated = _mutated_by(usage_of(function))
        return {name: value for name, value in super()._given_to(function).items() if name not in mutated}

    def _counts(self, name: str) -> bool:
        return name not in self._mutated

    def _counted_items(self, items: Collection[Any], is_ordered: bool) -> Iterable[Any]:
        if is_ordered or len(items) <= _MAX_ITEMS:
            return islice(items, _MAX_ITEMS)
        return sorted(items, key=ascii)[:_MAX_ITEMS] if are_plain(items) else ()


@cache
def _files_of(cls: type) -> list[str]:
    modules = (inspect.getmodule(base) for base in cls.__mro__ if base not in Task.__mro__)
    files = (getattr(module, "__file__", None) for module in modules)
    return list(filter(None, files))


@cache
def _mutated_by(usage: Usage) -> tuple[set[str], set[str]]:
    """Name the attributes and the variables that a function changes."""
    attributes: set[str] = set()
    variables: set[str] = set()
    if usage.code.co_name in CONSTRUCTORS:
        return attributes, variables
    for node in usage.nodes:
        match node:
            case ast.Global(names) | ast.Nonlocal(names):
                variables.update(names)
                continue
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                target: ast.expr = node
            case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in _MUTATING:
                pass
            case ast.Call(ast.Attribute(target, "setdefault")):
                pass
            case _:
                continue
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Attribute):
            attributes.add(target.attr)
        elif isinstance(target, ast.Name):
            variables.add(target.id)
    return attributes, variables


class _Origins(NamedTuple):
    literals: set[str]
    volatile: set[str]
    """Names that are given a time, a random value or a fact about the machine."""
    environment: set[str]


@cache
def _origins_in(file: SourceFile) -> _Origins:
    origins = _Origins(set(), set(), set())
    given: list[tuple[str, ast.AST]] = []
    for node in ast.walk(file.tree):
        match node:
            case ast.Constant(str(text)):
                origins.literals.update((text, text.rpartition("/")[2]))
            case ast.Module(body) | ast.ClassDef(body=body):
                given += [pair for statement in body for pair in _assigned(statement, ast.Name)]
            case ast.keyword(str(name), value) if name not in ("default", "default_factory"):
                given.append((name, value))
            case ast.FunctionDef(name, body=[*_, ast.Return(ast.expr() as value)]):
                given.append((name, value))
            case ast.arguments(args=parameters, defaults=defaults):
                given += zip((p.arg for p in reversed(parameters)), reversed(defaults), strict=False)
            case _:
                given += _assigned(node, ast.Attribute)
    sources = [(name, _sources_of(value)) for name, value in given]
    for _ in range(2):  # the second time, for those that come from the names of the first
        for name, used in sources:
            if used & origins.volatile or any(map(_VOLATILE.fullmatch, used)):
                origins.volatile.add(name)
            if used & (_ENVIRONMENT | origins.environment):
                origins.environment.add(name)
    return origins


def _assigned(node: ast.AST, kind: type[ast.Name | ast.Attribute]) -> list[tuple[str, ast.AST]]:
    if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return [(ast.unparse(t).rpartition(".")[2], node.value) for t in targets if isinstance(t, kind)]


def _sources_of(node: ast.AST) -> set[str]:
    """Find the names that a value comes from. What goes into an object or a container does not count."""
    match node:
        case ast.Name(name):
            return {name}
        case ast.Attribute(owner, name):
            return {ast.unparse(node), *({name} & _ENVIRONMENT), *_sources_of(owner)}
        case ast.Call(ast.Name("Field" | "PrivateAttr" | "field" | "str" | "int" | "float" | "Path")):
            pass
        case ast.Call(ast.Attribute(_, "Field" | "PrivateAttr" | "field")):
            pass
        case ast.Call(function):
            return _sources_of(function)
        case ast.Dict() | ast.List() | ast.Tuple():
            return set()
    return {name for child in ast.iter_child_nodes(node) for name in _sources_of(child)}
