"""Tells the values that an author chose from those that belong to one machine or one process."""

import ast
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from pytest_vf.tasks.source import SourceFile

_ACCESS = r"api_?key|api_base|(access|auth|api|hf)_token|authorization|credentials?|(base|api)_url|endpoint"
_ACCESS_NAME = re.compile(rf"(.*_)?({_ACCESS})", re.IGNORECASE)
# In a task's data these may be the answer, but a grader holds them to reach a service.
_SERVICE_NAME = re.compile(
    r"(?!.*(expected|gold|target))(.*_)?(url|uri|host|port|proxy|password)", re.IGNORECASE
)
_ACCESS_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|URL|ENDPOINT)$")
_ACCESS_TEXT = re.compile(r"sk-\S+|Bearer \S+|\w+://(localhost|127\.0\.0\.1|\[::1\])\S*")
_ABSOLUTE = re.compile(r"/[\w.][^\n]*")
_ENVIRONMENT = {"environ", "getenv"}
_FLEETING = re.compile(
    r"time\.(time|monotonic|perf_counter)(_ns)?|random\.[a-z]+|secrets\.\w+|platform\.\w+|sys\.(executable|platform)"
    r"|.*\.(now|utcnow|today)|monotonic|perf_counter"
    r"|(.*\.)?(uuid[147]|getpid|gethostname|getuser|cpu_count|urandom|token_hex|mkdtemp)"
)


class _Origins(NamedTuple):
    literals: set[str]
    fleeting: set[str]
    """Names that are given a time, a random value or a fact about the machine."""
    environment: set[str]


class Portable:
    def __init__(self, folder: Path, files: Iterable[SourceFile]) -> None:
        self._folder = folder
        self._origins = [_origins_in(file) for file in set(files)]
        self._keys = {text for name, text in os.environ.items() if text[7:] and _ACCESS_VARIABLE.search(name)}

    def hides(self, name: str, value: Any, *, is_data: bool) -> bool:
        if _ACCESS_NAME.fullmatch(name) or (not is_data and _SERVICE_NAME.fullmatch(name)):
            return True
        is_text = value is None or type(value) is str  # a number from the environment is a setting
        return any(name in of.fleeting or (is_text and name in of.environment) for of in self._origins)

    def text(self, text: str) -> str | None:
        if text in self._keys or _ACCESS_TEXT.fullmatch(text):
            return None
        return self.path(PurePath(text)) if _ABSOLUTE.fullmatch(text) else text

    def path(self, path: PurePath) -> str | None:
        """As much of it as is the same in a checkout elsewhere."""
        text = path.as_posix()
        if not path.is_absolute() or self._is_written(text) or self._is_written(f"{text}/"):
            return text
        if path.is_relative_to(self._folder):
            return path.relative_to(self._folder).as_posix()
        return path.name if self._is_written(path.name) and not self._folder.is_relative_to(path) else None

    def _is_written(self, text: str) -> bool:
        return any(text in of.literals for of in self._origins)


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
            if used & origins.fleeting or any(map(_FLEETING.fullmatch, used)):
                origins.fleeting.add(name)
            if used & (_ENVIRONMENT | origins.environment):
                origins.environment.add(name)
    return origins


def _assigned(node: ast.AST, kind: type[ast.Name | ast.Attribute]) -> list[tuple[str, ast.AST]]:
    if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    return [(ast.unparse(t).rpartition(".")[2], node.value) for t in targets if isinstance(t, kind)]


def _sources_of(node: ast.AST) -> set[str]:
    """The names that a value comes from. Those that only go into an object or a container leave it whole."""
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
