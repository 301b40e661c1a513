"""Digests of live objects, as far as some code reads them. Properties and factories are never called."""

import hashlib
import inspect
import re
import sys
from collections import UserDict, UserList, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Context, Decimal
from enum import Enum
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import cache, cached_property, partial, partialmethod
from itertools import islice
from operator import attrgetter, itemgetter, methodcaller
from pathlib import PurePath
from string import Template
from types import (
    BuiltinMethodType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.portable import Portable
from pytest_vf.tasks.source import is_authors, is_authors_file, shape_of, syntax_of
from pytest_vf.tasks.usage import CONSTRUCTORS, Usage, usage_of

_MAX_DEPTH = 16  # which also ends cycles, at the same place from wherever they are entered
_MAX_ITEMS = 10_000
_MANY = 100
_SCALARS = {type(None), bool, int, float, complex, str, bytes}
_PRINTABLE = (int, float, str, bytes, bytearray, Decimal, Fraction, date, time, timedelta, UUID, range, slice)
_CONTAINERS = (dict, MappingProxyType, UserDict, list, tuple, set, frozenset, deque, UserList)
_NOT_GRADING = {"__repr__", "__del__", "__init_subclass__", "__annotate__", "__annotate_func__"}
_BOOKKEEPING = re.compile(r"_abc_impl|model_config|_is_protocol|_[a-z]\w*_")  # the last as `Enum` has it
_PARTS: dict[type, tuple[str, ...]] = {
    property: ("fget",),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__name__", "__self__"),
    MethodWrapperType: ("__name__", "__self__"),
    partial: ("func", "args", "keywords"),
    partialmethod: ("func", "args", "keywords"),
    Template: ("template",),
    Context: ("prec", "rounding"),
}


class Names(set[str]):
    """Names of attributes, in which `*` stands for any text."""

    def covers(self, name: str) -> bool:
        return name in self or (not name.startswith("__") and any(fnmatchcase(name, p) for p in self._wild))

    @cached_property
    def _wild(self) -> list[str]:
        return [name for name in self if "*" in name]


class Digester:
    """`read` and `state` name the attributes that the code reads, and those that it changes as it runs."""

    def __init__(self, task: type, read: Names, state: set[str], portable: Portable) -> None:
        self._task = task
        self._read = read
        self._state = state
        self._portable = portable
        self._known: dict[tuple[int, int, bool], tuple[Any, str, set[Usage]]] = {}
        self.met: set[Usage] = set()
        """The author's functions that the values hold."""

    def named(
        self, name: str, value: Any, depth: int = 0, *, hashed: bool = False, data: bool = False
    ) -> str:
        hidden = self._portable.hides(name, value, is_data=data)
        return self.of(None if hidden else value, depth, hashed=hashed)

    def of(self, value: Any, depth: int = 0, *, hashed: bool = False) -> str:
        """If the value is `hashed` with its task, this is of what that hash misses, and may be empty."""
        if type(value) in _SCALARS:
            return "" if hashed else _hash(self._portable.text(value) if type(value) is str else value)
        if depth > _MAX_DEPTH:
            return ""
        if (key := (id(value), depth, hashed)) not in self._known:
            outer, self.met = self.met, set()
            try:
                parts = [part for part in self._parts(value, depth + 1, hashed) if part]
            except Exception:  # an object that will not be looked into must not stop a run
                parts = []
            found = _hash(parts) if parts else self.of(None, hashed=hashed)
            self._known[key], self.met = (value, found, self.met), outer  # the value keeps its id taken
        _, found, met = self._known[key]
        self.met |= met
        return found

    def members(self, cls: type, wanted: Callable[[str], bool], depth: int = 0) -> Iterator[tuple[str, str]]:
        """What the author's classes define. An overridden method counts, since `super()` may call it."""
        for name, found in _members_of(cls, self._package).items():
            if wanted(name) and name not in self._state:
                yield name, _hash([self.named(name, member, depth) for member in found])

    @cached_property
    def _package(self) -> str:
        """A taskset that was installed is the author's too."""
        top = self._task.__module__.partition(".")[0]
        return "" if top == "pytest_vf" else top

    def _parts(self, value: Any, depth: int, hashed: bool) -> Iterator[Any]:
        kind: type = type(value)  # `isinstance` would wake a lazy proxy
        own = _is_own(kind, self._package)
        if kind is FunctionType:
            yield from self._function(value, depth)
        elif issubclass(kind, type):
            yield from self._class(value, depth)
        elif issubclass(kind, ModuleType):
            mine = vars(value) if _is_own(value, self._package) else {}
            yield self._table(
                {n: v for n, v in mine.items() if self._read.covers(n) and n[:2] != "__"}, depth
            )
        elif kind is re.Pattern:
            yield [value.flags, None if hashed else value.pattern]
        elif issubclass(kind, _CONTAINERS):
            yield self._items(value, depth, hashed)
        elif base := next((base for base in kind.__mro__ if base in _PARTS), None):
            yield [self.of(getattr(value, name), depth) for name in _PARTS[base]]
        elif not hashed:
            yield self._content(value, depth)
        if not issubclass(kind, type) and (
            own or kind is SimpleNamespace or (_is_record(kind) and not hashed)
        ):
            yield from self._object(value, own, depth, hashed)

    def _content(self, value: Any, depth: int) -> Any:
        """Nothing for an unknown object of a library, which may be a client, a lock or a logger."""
        kind, numpy = type(value), sys.modules.get("numpy")
        if issubclass(kind, Enum):
            return [value.name, self.of(value.value, depth)]
        if issubclass(kind, PurePath):
            return [self._portable.path(value)]
        if numpy and issubclass(kind, numpy.ndarray | numpy.generic):
            if value.size > _MANY and not value.dtype.hasobject:
                return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
            return self.of(value.tolist(), depth)
        if base := next((base for base in _PRINTABLE if issubclass(kind, base)), None):
            return [str(value) if base in (date, time) else base.__repr__(value)]
        if kind in (attrgetter, itemgetter, methodcaller):
            return [kind.__name__, self.of(value.__reduce__(), depth)]
        if "__wrapped__" in (held := attributes_of(value)):
            return self.of(held["__wrapped__"], depth)
        is_routine = kind.__name__ in ("ufunc", "method_descriptor", "wrapper_descriptor")
        return value.__name__ if is_routine else None

    def _function(self, function: FunctionType, depth: int) -> Iterator[Any]:
        code = function.__code__
        module = function.__globals__.get("__name__", "")
        held = vars(function)
        if module.partition(".")[0] != self._package and not is_authors_file(module, code.co_filename):
            yield [self.of(held[name], depth) for name in ("__wrapped__", "registry") if name in held]
            yield function.__name__
            return
        self.met.add(usage := usage_of(function))
        parameters = reversed(code.co_varnames[: code.co_argcount])
        given = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
        given |= function.__kwdefaults__ or {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                given |= {} if name == "__class__" else {name: cell.cell_contents}
        given |= {name: value for name, value in held.items() if name in self._read and name[:2] != "__"}
        yield [usage.syntax or function.__name__, code.co_varnames[: code.co_argcount]]
        yield self._table({n: v for n, v in given.items() if n not in usage.changed_variables}, depth)

    def _class(self, cls: type, depth: int) -> Iterator[Any]:
        is_task = cls in self._task.__mro__
        yield None if is_task else cls.__name__
        if not _is_own(cls, self._package):
            return
        building = set() if is_task else CONSTRUCTORS | _validators_of(cls)
        yield [*self.members(cls, lambda name: name in building or self._is_used(name), depth)]
        if not is_task:  # the code may build one, or check a reply against it
            yield [_syntax_digest(base) for base in cls.__mro__ if _is_own(base, self._package)]
            yield self._table(_declared_by(cls), depth)

    def _object(self, value: Any, own: bool, depth: int, hashed: bool) -> Iterator[Any]:
        kind = type(value)
        held = {} if issubclass(kind, Enum) else attributes_of(value)
        members = dict(self.members(kind, lambda name: name not in held and self._is_used(name), depth))
        read = {name for name in held if self._read.covers(name)}
        if not read and not members and (own or kind is SimpleNamespace):  # so it is used whole
            read = {name for name in held if not name.startswith("__")}
        dumped = dumped_fields(value) if hashed else ()
        yield members
        for name in sorted(read - self._state):
            if found := self.named(name, held[name], depth, hashed=name in dumped):
                yield [name, found]

    def _items(self, items: Any, depth: int, hashed: bool) -> Any:
        is_table = isinstance(items, Mapping)
        is_set = isinstance(items, set | frozenset)
        values = items.values() if is_table else items
        if hashed:
            return sorted({self.of(item, depth, hashed=True) for item in values} - {""})
        if len(items) > _MANY and _are_scalars(values) and _are_scalars(items):
            texts = map(ascii, items.items() if is_table else items)
            return _hash(sorted(texts) if is_table or is_set else [*texts])
        some: Iterable[Any] = islice(items, _MAX_ITEMS)
        if len(items) > _MAX_ITEMS and (is_table or is_set):  # their order may change with the hash seed
            some = sorted(items, key=ascii)[:_MAX_ITEMS] if _are_scalars(items) else ()
        if is_table:
            label = {key: key if type(key) is str else "" for key in some}
            found = [self.of(k, depth) + self.named(n, items[k], depth, data=True) for k, n in label.items()]
        else:
            found = [self.of(item, depth) for item in some]
        return [len(items), sorted(found) if is_table or is_set else found]

    def _table(self, values: Mapping[str, Any], depth: int) -> list[tuple[str, str]]:
        return [(name, self.named(name, values[name], depth)) for name in sorted(values.keys() - self._state)]

    def _is_used(self, name: str) -> bool:
        """Python calls a special method without the code naming it."""
        return name not in CONSTRUCTORS if name.startswith("__") else self._read.covers(name)


def dumped_fields(value: Any) -> Collection[str]:
    """The attributes that go into a task's hash, if the object does."""
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {name for name in value.model_fields_set if name not in fields or not fields[name].exclude}
    return getattr(type(value), "__dataclass_fields__", ())


def attributes_of(value: Any) -> dict[str, Any]:
    """What an object holds itself, less what its cached properties have worked out so far."""
    held: dict[str, Any] = {}
    with suppress(AttributeError):
        held |= object.__getattribute__(value, "__dict__")
    kind: type = type(value)
    slots, cached = _descriptors_of(kind)
    for name, slot in slots.items():
        with suppress(AttributeError):
            held[name] = slot.__get__(value)
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        held |= held.pop(name, None) or {}
    return {name: item for name, item in held.items() if name not in cached}


@cache
def _descriptors_of(cls: type) -> tuple[dict[str, Any], set[str]]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    slots = {name: member for name, member in members.items() if type(member) is MemberDescriptorType}
    return slots, {name for name, member in members.items() if type(member) is cached_property}


@cache
def _members_of(cls: type, package: str) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for base in (base for base in cls.__mro__ if _is_own(base, package)):
        for name, member in vars(base).items():
            if name in _NOT_GRADING or type(member) is MemberDescriptorType or _BOOKKEEPING.fullmatch(name):
                continue
            if name.startswith("__") and not _is_written_method(member):
                continue
            if name not in found or type(member) in (FunctionType, *_PARTS):
                found.setdefault(name, []).append(member)
    return dict(sorted(found.items()))


def _is_written_method(member: Any) -> bool:
    """Not one that `dataclass` or the like made, which differ between versions."""
    if type(member) is not FunctionType or type(function := inspect.unwrap(member)) is not FunctionType:
        return False
    file = function.__code__.co_filename
    return not file.startswith("<") and function.__globals__.get("__name__") not in sys.stdlib_module_names


def _declared_by(cls: type) -> dict[str, Any]:
    if issubclass(cls, Enum):
        return {name: member.value for name, member in cls.__members__.items()}
    if issubclass(cls, BaseModel):
        return {name: [f.default, f.default_factory, f.annotation] for name, f in cls.model_fields.items()}
    fields = getattr(cls, "__dataclass_fields__", {})
    return {name: [field.default, field.default_factory] for name, field in fields.items()}


def _validators_of(cls: type) -> set[str]:
    found = getattr(cls, "__pydantic_decorators__", None)
    return {*found.field_validators, *found.model_validators} if found else set()


@cache
def _syntax_digest(cls: type) -> str:
    return digest(shape_of(syntax_of(cls)))


@cache
def _is_own(owner: type | ModuleType, package: str) -> bool:
    module = owner.__name__ if isinstance(owner, ModuleType) else owner.__module__
    return module.partition(".")[0] == package or is_authors(owner)


def _is_record(cls: type) -> bool:
    return BaseModel in cls.__mro__ or hasattr(cls, "__dataclass_fields__")


def _are_scalars(values: Iterable[Any]) -> bool:
    return _SCALARS.issuperset(map(type, values))


def _hash(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
