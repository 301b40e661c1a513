"""Digests of what rewards read and neither the fingerprint of their code nor a task's hash covers."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from types import FunctionType

from pytest_vf.records.summary import OTHER_TASKS, RewardInputs
from pytest_vf.tasks.foreign import ForeignTask
from pytest_vf.tasks.hooks import Hook, Hooks
from pytest_vf.tasks.portable import Portable
from pytest_vf.tasks.source import source_file
from pytest_vf.tasks.task import Task, folder_of, has_own_cluster
from pytest_vf.tasks.usage import Usage, usage_of
from pytest_vf.tasks.values import Digester, Names, attributes_of, dumped_fields

_OF_THE_EPISODE = {"trace", "episode", "runtime", "agent"}
# Runs that differ in these are what a baseline is there to compare.
_NOT_INPUTS = {"id", "system_prompt", "sandbox", "skills", "_hash", "_refusal"}


def reward_inputs(tasks: Iterable[tuple[Task, Hooks]]) -> RewardInputs:
    """Each task is read by itself, so that its digests do not depend on which others are selected."""
    readers: dict[Hooks, list[_Reader]] = {}
    found: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    owners: dict[tuple[str, str], set[str]] = defaultdict(set)
    by_id = {task.id: (task, hooks) for task, hooks in tasks}
    for task, hooks in by_id.values():
        if hooks not in readers:
            readers[hooks] = [_Reader(hooks, hook, frozenset(), {}) for hook in hooks.all_rewards]
        for hook, reader in zip(hooks.all_rewards, readers[hooks], strict=True):
            for name, value in reader.read(task).items():
                found[hook.name][name][task.id] = value
                owners[hook.name, name].add(hooks.owner.__name__)
    return {
        reward: {_label(name, owners[reward, name]): _folded(names[name], by_id) for name in sorted(names)}
        for reward, names in sorted(found.items())
    }


def _label(name: str, owners: set[str]) -> str:
    return (min(owners) if len(owners) == 1 else "task") + name if name.startswith(".") else name


def _folded(by_task: dict[str, str], ids: Iterable[str]) -> dict[str, str]:
    digests = {task: by_task.get(task, "") for task in sorted(ids)}
    [(usual, _)] = Counter(digests.values()).most_common(1)
    return {OTHER_TASKS: usual} | {task: value for task, value in digests.items() if value != usual}


class _Reader:
    """Reads what some functions name. Where that holds more functions, a reader of them all takes over."""

    def __init__(
        self, hooks: Hooks, hook: Hook, usages: frozenset[Usage], others: dict[frozenset[Usage], "_Reader"]
    ) -> None:
        self._hooks = hooks
        self._hook = hook
        self._usages = usages
        self._others = others
        cls = hooks.owner
        self._of_task, of_others = _attributes_read(usages, cls)
        if issubclass(cls, ForeignTask):
            self._of_task = Names(self._of_task - {"source"} | {"graders"})
        self._state = {name for usage in usages for name in usage.changed_attributes}
        self._state |= {
            name
            for usage in usages
            for name in usage.changed_variables & {*usage.globals, *usage.code.co_freevars}
        }
        files = [*(usage.file for usage in usages), *map(source_file, _files_of(cls))]
        self._digester = Digester(cls, of_others, self._state, Portable(folder_of(cls), files))
        self._shared = self._read_shared()
        self._met = frozenset(self._digester.met)

    def read(self, task: Task) -> dict[str, str]:
        """By name; that of a task's attribute starts with a dot."""
        found, met = {}, self._met
        if met <= self._usages:
            self._digester.met = set()
            found = self._read_own(task)
            met |= self._digester.met
        if met <= self._usages:
            return self._shared | found
        if (usages := self._usages | met) not in self._others:
            self._others[usages] = _Reader(self._hooks, self._hook, usages, self._others)
        return self._others[usages].read(task)

    def _read_shared(self) -> dict[str, str]:
        hook, digester = self._hook, self._digester
        if isinstance(function := inspect.unwrap(hook.function), FunctionType):
            digester.met.add(usage_of(function))  # even if it is not the author's
        by_name = defaultdict(set)  # two modules may use one name
        for usage in self._usages:
            for name in (usage.globals & usage.scope.keys()) - self._state:
                by_name[name].add(digester.named(name, usage.scope[name]))
        found = {name: "".join(sorted(digests)) for name, digests in by_name.items()}
        hooks = {other.name for other in self._hooks.all}
        members = digester.members(
            self._hooks.owner,
            lambda name: name in self._of_task if name in hooks else self._of_task.covers(name),
        )
        return (
            found
            | {f".{name}": value for name, value in members}
            | {f".{hook.name}()": digester.of(hook.function)}
        )

    def _read_own(self, task: Task) -> dict[str, str]:
        unhashed = {"tags"} if has_own_cluster(type(task)) else {"tags", "cluster"}
        dumped = set(dumped_fields(task)) - unhashed
        fields = type(task).model_fields
        found = {
            f".{name}": self._digester.named(name, value, hashed=name in dumped, data=True)
            for name, value in attributes_of(task).items()
            if self._of_task.covers(name) and name not in _NOT_INPUTS
            if name in fields or name not in self._state  # each episode starts from the fields as they are
        }
        return {name: value for name, value in found.items() if value}


def _attributes_read(usages: Iterable[Usage], cls: type) -> tuple[Names, Names]:
    """Those of the task, and those of any other object."""
    of_task = Names()
    of_graders = set()
    of_unknown = set()
    is_passed = False
    for usage in usages:
        owner = usage.code.co_qualname.rpartition(".")[0]
        is_method = bool(owner) and not owner.endswith("<locals>")
        is_graders = is_method and all(base.__qualname__ != owner for base in cls.__mro__)
        selves = {"self", "cls"} | ({usage.first} - {""} if usage.code in _methods_of(cls) else set())
        tasks = {"task"} | (set() if is_graders else selves)
        is_passed |= bool(tasks & usage.passed)
        of_graders |= {usage.code.co_name} if is_graders else set()
        for variable, names in usage.attributes.items():
            if variable in tasks:
                of_task |= names
            if variable in selves - tasks or variable in usage.globals:
                of_graders |= names
            elif variable not in tasks | _OF_THE_EPISODE:
                of_unknown |= names
    return Names(of_task | of_unknown) if is_passed else of_task, Names(of_graders | of_unknown)


@cache
def _methods_of(cls: type) -> set[object]:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    functions = (member.fget if type(member) is property else member for member in members)
    return {getattr(inspect.unwrap(f), "__code__", None) for f in functions if type(f) is FunctionType}


@cache
def _files_of(cls: type) -> list[str]:
    modules = (inspect.getmodule(base) for base in cls.__mro__ if base not in Task.__mro__)
    return [file for module in modules if (file := getattr(module, "__file__", None))]
