"""Walks the values and the code that a reward reaches, and digests them.

Only the attributes that the code reads are followed. Properties and factories are never called, and an object
of a library is not looked into unless it is plain data. The digests here are also those of `former/`, so
the way in which a value is spelt must not change.
"""

import hashlib
import inspect
import json
import os
import re
import sys
from collections import UserDict, UserList, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Context, Decimal
from enum import Enum
from fractions import Fraction
from functools import cache, cached_property, partial, partialmethod
from operator import attrgetter, itemgetter, methodcaller
from pathlib import Path, PurePath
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
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from pytest_vf.records.stored import CODE, INSIDE
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.source import is_authors, is_authors_file, shape_of, syntax_of
from pytest_vf.tasks.task import folder_of
from pytest_vf.tasks.usage import Names, Usage, names_at_definition, usage_of

CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "__attrs_post_init__", "model_post_init"}
_MAX_DEPTH = 16  # which also ends cycles, at the same place from wherever they are entered
_MAX_NAMED_DEPTH = 4  # a deeper value counts as a part of the one that holds it
_MANY = 100
_SECRETS = (SecretStr, SecretBytes, Secret)
_CODE = (FunctionType, type, property, cached_property, staticmethod, classmethod)
PLAIN = {type(None), bool, int, float, complex, str, bytes}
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


class Slot(NamedTuple):
    """A value under the name by which code reads it. An item of a list has the name ""."""

    name: str
    value: Any
    hashed: bool = False
    """Whether the value is in its task's hash. Only what that hash misses is then digested."""


class Place(NamedTuple):
    """Where the walk is."""

    depth: int = 0
    hashed: bool = False
    slots: list[Slot] | None = None
    """If this is a list, the slots of the value go there, and its own digest leaves their values out."""


class Walker:
    """Digests values for one reward. `read` has the attributes that its code reads of any object."""

    def __init__(self, task_class: type, read: Names, ignored: Collection[str]) -> None:
        self.reached: set[Usage] = set()
        """The author's functions that the walk has met."""
        self._task_class = task_class
        self._read = read
        self._ignored = ignored
        self._known: dict[tuple[int, int, bool, bool], tuple[Any, dict[str, str], set[Usage]]] = {}
        # A taskset that was installed is the author's too.
        top = task_class.__module__.partition(".")[0]
        self._package = top
        self._folder = folder_of(task_class)
        self._project = _project_of(self._folder)
        if top == "pytest_vf":  # a format's task, whose graders are in the project that is being run
            self._package = ""
            self._folder = self._project = _project_of(Path.cwd())

    def inputs(self, slot: Slot, depth: int = 0) -> dict[str, str]:
        """Digest a value and each named value inside it, as in `{"GRADER": ..., "GRADER > limit": ...}`."""
        found = self._walk(slot.value, depth, slot.hashed, split=depth < _MAX_NAMED_DEPTH)
        if slot.name in self._ignored:  # it was walked even so, or ignoring it would change other digests
            return {}
        name = slot.name
        if _is_code(slot.value):
            name = name or "function"
            found = found | {"": found[""].removesuffix(CODE) + CODE}
        return {_joined(name, inner): value for inner, value in found.items() if value}

    def digest(self, value: Any, depth: int = 0, hashed: bool = False) -> str:
        """Digest a value with all that it holds. The digest of a `hashed` value may be empty."""
        return self._walk(value, depth, hashed, split=False)[""]

    def definition(self, value: FunctionType | type, place: Place) -> Iterator[Any]:
        """Yield what the definition of a function or a class holds besides what a reward calls."""
        if isinstance(value, type):
            scope = attributes_of(sys.modules.get(value.__module__))
            names = _names_in_class(value)
            yield self._members(value, lambda name: True, place)  # a library may call any of them
        else:
            usage = usage_of(value)
            scope = usage.scope
            names = usage.names_at_definition
            yield [usage.definition_digest, sorted(usage.globals & scope.keys())]
        yield self._table({name: scope[name] for name in names & scope.keys()}, place)

    def _walk(self, value: Any, depth: int, hashed: bool, split: bool) -> dict[str, str]:
        """Return the value's own digest under "", and if it is to be `split`, those of its slots."""
        if type(value) in PLAIN:
            if hashed:
                return {"": ""}
            return {"": short_hash(self._text(value) if type(value) is str else value)}
        if depth > _MAX_DEPTH:
            return {"": "" if hashed else self._too_deep(value)}
        key = (id(value), depth, hashed, split)
        if key not in self._known:
            outer = self.reached
            self.reached = set()
            found = self._walk_object(value, Place(depth + 1, hashed, [] if split else None))
            self._known[key] = (value, found, self.reached)  # holding the value keeps its id taken
            self.reached = outer
        _, found, reached = self._known[key]
        self.reached |= reached
        return found

    def _walk_object(self, value: Any, place: Place) -> dict[str, str]:
        try:
            parts = [part for part in self._parts(value, place) if part]
        except Exception:  # an object that will not be looked into must not stop a run
            parts = []
        own = short_hash(parts) if parts else self.digest(None, hashed=place.hashed)
        return merged([{"": own}, *(self.inputs(slot, place.depth) for slot in place.slots or ())])

    def _slot(self, slot: Slot, place: Place) -> str:
        """Return what stands for a slot in the digest of the value that holds it."""
        if place.slots is not None and (slot.name or type(slot.value) not in PLAIN):
            place.slots.append(slot)
            return "" if slot.hashed else "slot"
        found = self.digest(slot.value, place.depth, slot.hashed)
        return self.digest(None, hashed=slot.hashed) if slot.name in self._ignored else found

    def _parts(self, value: Any, place: Place) -> Iterator[Any]:
        kind: type = type(value)  # `isinstance` would wake a lazy proxy
        is_open = _is_own(kind, self._package) or kind is SimpleNamespace
        if issubclass(kind, _SECRETS):
            return
        if issubclass(kind, type):
            yield from self._class(value, place)
            return
        if kind is FunctionType:
            yield from self._function(value, place)
        elif issubclass(kind, ModuleType):
            yield self._module(value, place)
        elif kind is re.Pattern:
            yield [value.flags, None if place.hashed else value.pattern]
        elif issubclass(kind, _CONTAINERS):
            yield self._container(value, place)
        elif base := _first_base(kind, _PARTS):
            yield [self._slot(Slot("", getattr(value, name)), place) for name in _PARTS[base]]
        elif not place.hashed:
            yield self._content(value, place.depth)
        if is_open or (_is_record(kind) and not place.hashed):
            yield from self._object(value, is_open, place)

    def _content(self, value: Any, depth: int) -> Any:
        """Spell a value of a known kind. Any other may be a client, a lock or a logger."""
        kind = type(value)
        numpy = sys.modules.get("numpy")
        if issubclass(kind, Enum):
            return [value.name, self.digest(value.value, depth)]
        if issubclass(kind, PurePath):
            return [self._path(value)]
        if numpy and issubclass(kind, numpy.ndarray | numpy.generic):
            if value.size > _MANY and not value.dtype.hasobject:
                return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
            return self.digest(value.tolist(), depth)
        for base in _PRINTABLE:
            if issubclass(kind, base):
                return [str(value) if base in (date, time) else base.__repr__(value)]
        if kind in (attrgetter, itemgetter, methodcaller):
            return [kind.__name__, self.digest(value.__reduce__(), depth)]
        held = attributes_of(value)
        if "__wrapped__" in held:
            return self.digest(held["__wrapped__"], depth)
        is_routine = kind.__name__ in ("ufunc", "method_descriptor", "wrapper_descriptor")
        return value.__name__ if is_routine else None

    def _text(self, text: str) -> Any:
        if text.startswith("/") and PurePath(text).is_relative_to(self._project):
            return self._path(PurePath(text))
        return text

    def _path(self, path: PurePath) -> Any:
        """Spell a path in the project from the task's folder, so that a checkout may be anywhere."""
        if path.is_relative_to(self._project):
            return ["project", os.path.relpath(path, self._folder)]
        return path.as_posix()

    def _module(self, module: ModuleType, place: Place) -> Any:
        held = vars(module) if _is_own(module, self._package) else {}
        read = [name for name in held if self._read.covers(name) and not name.startswith("__")]
        return self._table({name: held[name] for name in read}, place)

    def _function(self, function: FunctionType, place: Place) -> Iterator[Any]:
        code = function.__code__
        module = function.__globals__.get("__name__", "")
        if module.partition(".")[0] != self._package and not is_authors_file(module, code.co_filename):
            held = vars(function)
            yield [
                self._slot(Slot("", held[name]), place)
                for name in ("__wrapped__", "registry")
                if name in held
            ]
            yield function.__name__
            return
        usage = usage_of(function)
        self.reached.add(usage)
        yield [usage.body_digest or function.__name__, code.co_varnames[: code.co_argcount]]
        yield self._table(self._given_to(function), place)
        yield from self.definition(function, place)

    def _given_to(self, function: FunctionType) -> dict[str, Any]:
        """Collect a function's default arguments, its closure, and the attributes that were set on it."""
        code = function.__code__
        parameters = reversed(code.co_varnames[: code.co_argcount])
        given = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
        given |= function.__kwdefaults__ or {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                given[name] = cell.cell_contents
        given.pop("__class__", None)
        for name, value in vars(function).items():
            if name in self._read and not name.startswith("__"):
                given[name] = value
        return given

    def _class(self, cls: type, place: Place) -> Iterator[Any]:
        is_own = _is_own(cls, self._package)
        if cls in self._task_class.__mro__:  # its name is left out, since a task's class may be renamed
            if is_own:
                yield self._members(cls, self._is_used, place)
            return
        yield cls.__name__
        if is_own:  # the code may build one, or check a reply against it
            building = CONSTRUCTORS | _validators_of(cls)
            yield self._members(cls, lambda name: name in building or self._is_used(name), place)
            yield [_syntax_digest(base) for base in self._own_bases(cls)]
            yield self._table(_declared_by(cls), place)
            for base in self._own_bases(cls):
                yield from self.definition(base, place)

    def _members(self, cls: type, wanted: Callable[[str], bool], place: Place) -> list[tuple[str, str]]:
        found = []
        for name, members in members_of(self._own_bases(cls)).items():
            if wanted(name) and self._counts(name):
                found.append((name, short_hash([self._slot(Slot(name, one), place) for one in members])))
        return found

    def _object(self, value: Any, is_open: bool, place: Place) -> Iterator[Any]:
        kind = type(value)
        held = {} if issubclass(kind, Enum) else attributes_of(value)
        members = dict(self._members(kind, lambda name: name not in held and self._is_used(name), place))
        read = {name for name in held if self._read.covers(name)}
        if is_open and not read and not members:  # so it is used whole
            read = {name for name in held if not name.startswith("__")}
        hashed = dumped_fields(value) if place.hashed else ()
        yield members
        for name in filter(self._counts, sorted(read)):
            if found := self._slot(Slot(name, held[name], name in hashed), place):
                yield [name, found]

    def _container(self, items: Any, place: Place) -> Any:
        is_table = isinstance(items, Mapping)
        is_ordered = not is_table and not isinstance(items, set | frozenset)
        values = items.values() if is_table else items
        if place.hashed:
            inner = (item for item in values if type(item) not in PLAIN)
            return sorted({self.digest(item, place.depth, hashed=True) for item in inner} - {""})
        if len(items) > _MANY and are_plain(values) and are_plain(items):
            texts = map(ascii, items.items() if is_table else items)
            return short_hash(list(texts) if is_ordered else sorted(texts))
        counted = self._counted_items(items, is_ordered)
        if is_ordered:
            found = [self._slot(Slot("", item), place) for item in counted]
        elif is_table:
            found = sorted(
                self.digest(key, place.depth) + self._entry(key, items[key], place) for key in counted
            )
        else:
            found = sorted(self.digest(item, place.depth) for item in counted)
        return [len(items), found]

    def _entry(self, key: Any, value: Any, place: Place) -> str:
        """Digest a dict's value. Its key can be ignored, but is data, and so never goes into a record."""
        name = key if type(key) is str else ""
        return self._slot(Slot(name, value), Place(place.depth))

    def _table(self, values: Mapping[str, Any], place: Place) -> list[tuple[str, str]]:
        names = filter(self._counts, sorted(values))
        return [(name, self._slot(Slot(name, values[name]), place)) for name in names]

    def _own_bases(self, cls: type) -> tuple[type, ...]:
        return _own_bases(cls, self._package)

    def _is_used(self, name: str) -> bool:
        if name.startswith("__"):  # Python calls a special method without the code naming it
            return name not in CONSTRUCTORS
        return self._read.covers(name)

    # Everything counts. Format 1 left some names, items and depths out, so `former/` overrides these three.

    def _too_deep(self, value: Any) -> str:
        """Digest the plain data in a value that is no longer walked, such as the rest of a JSON schema."""
        if type(value) not in (dict, list, tuple):
            return ""
        try:
            return short_hash(json.dumps(value, skipkeys=True, default=lambda _: None))
        except (ValueError, RecursionError):  # it holds itself
            return ""

    def _counts(self, name: str) -> bool:
        return True

    def _counted_items(self, items: Collection[Any], is_ordered: bool) -> Iterable[Any]:
        return items


def merged(tables: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Join tables of digests. Where several have one name, their digests count in order."""
    found: dict[str, str] = {}
    for table in tables:
        for name, value in table.items():
            if name not in found:
                found[name] = value
            elif value.endswith(CODE) or found[name].endswith(CODE):
                found[name] = short_hash([found[name], value]) + CODE
            else:
                found[name] = short_hash([found[name], value])
    return found


def dumped_fields(value: Any) -> Collection[str]:
    """Name the attributes that go into a task's hash, if the object does."""
    if isinstance(value, BaseModel):
        return value.model_fields_set - _excluded_fields(type(value))
    return getattr(type(value), "__dataclass_fields__", ())


def attributes_of(value: Any) -> dict[str, Any]:
    """Collect what an object holds itself, less what its cached properties have worked out so far."""
    try:
        held = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        held = {}
    kind: type = type(value)
    slots, cached = _descriptors_of(kind)
    for name, slot in slots.items():
        try:
            held[name] = slot.__get__(value)
        except AttributeError:  # the slot is empty
            continue
    for name in ("__pydantic_extra__", "__pydantic_private__"):
        held |= held.pop(name, None) or {}
    for name in cached:
        held.pop(name, None)
    return held


@cache
def members_of(bases: tuple[type, ...]) -> dict[str, list[Any]]:
    """Collect what these classes define. An overridden method counts, since `super()` may call it."""
    found: dict[str, list[Any]] = {}
    for base in bases:
        for name, member in vars(base).items():
            if name in _NOT_GRADING or type(member) is MemberDescriptorType or _BOOKKEEPING.fullmatch(name):
                continue
            if name.startswith("__") and not _is_written_method(member):
                continue
            if name not in found or type(member) in (FunctionType, *_PARTS):
                found.setdefault(name, []).append(member)
    return dict(sorted(found.items()))


def are_plain(values: Iterable[Any]) -> bool:
    return PLAIN.issuperset(map(type, values))


def short_hash(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _joined(outer: str, inner: str) -> str:
    return f"{outer}{INSIDE}{inner}" if outer and inner else outer or inner


def _is_code(value: Any) -> bool:
    if type(value) in PLAIN:
        return False
    try:
        return issubclass(type(value), _CODE) or "__wrapped__" in attributes_of(value)
    except Exception:  # a proxy may refuse even this
        return False


def _first_base(cls: type, among: Collection[type]) -> type | None:
    return next((base for base in cls.__mro__ if base in among), None)


def _project_of(start: Path) -> Path:
    """Find the nearest folder with a `.git`, or else with a `pyproject.toml`."""
    for mark in (".git", "pyproject.toml"):
        for folder in (start, *start.parents):
            if (folder / mark).exists():
                return folder
    return start


@cache
def _excluded_fields(cls: type[BaseModel]) -> set[str]:
    return {name for name, field in cls.model_fields.items() if field.exclude}


@cache
def _own_bases(cls: type, package: str) -> tuple[type, ...]:
    return tuple(base for base in cls.__mro__ if _is_own(base, package))


@cache
def _names_in_class(cls: type) -> set[str]:
    tree = syntax_of(cls)
    return names_at_definition([tree] if tree else [])


@cache
def _descriptors_of(cls: type) -> tuple[dict[str, Any], set[str]]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    slots = {name: member for name, member in members.items() if type(member) is MemberDescriptorType}
    return slots, {name for name, member in members.items() if type(member) is cached_property}


def _is_written_method(member: Any) -> bool:
    """Whether the author wrote it. Those that `dataclass` or the like makes differ between versions."""
    if type(member) is not FunctionType:
        return False
    function = inspect.unwrap(member)
    if type(function) is not FunctionType:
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
