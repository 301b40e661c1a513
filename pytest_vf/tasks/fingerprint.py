"""Fingerprints of rewards, so that scores from different graders are never compared.

Everything that a reward's code reaches counts, unless its task's hash covers it already. Take this task:

    GRADER = Grader(limit=3)

    class Problem(vf.Task):
        answer: str
        tolerance: float = 0.01

        @vf.reward
        def correct(self, trace):
            return GRADER.near(trace.last_reply, self.answer, self.tolerance)

The source of `correct` reads `GRADER`, `near`, `answer` and `tolerance`. Walking those values meets the
function `Grader.near`, whose source reads `limit`. So the walk starts again with both functions, and goes on
until it meets no new one. The fingerprint then has a digest for each of `Problem.correct()`,
`Problem.tolerance`, `GRADER`, `GRADER > near` and `GRADER > limit`. The task's hash covers `answer`.
"""

import inspect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from types import FunctionType
from typing import Self

from pytest_vf.records.stored import CODE
from pytest_vf.records.summary import OTHER_TASKS, RewardInputs
from pytest_vf.tasks.foreign import ForeignTask
from pytest_vf.tasks.hooks import Hook, Hooks
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.marks import version_of
from pytest_vf.tasks.task import Task, has_own_cluster
from pytest_vf.tasks.usage import Names, Usage, usage_of
from pytest_vf.tasks.walker import (
    PLAIN,
    Place,
    Slot,
    Walker,
    attributes_of,
    dumped_fields,
    members_of,
    merged,
)

EPISODE_PARAMETERS = {"trace", "episode", "runtime", "agent"}
"""What a hook reads from these is a result of the episode, and no input."""
# Runs that differ in these are what a baseline is there to compare.
_NOT_INPUTS = {"id", "system_prompt", "sandbox", "skills", "_hash", "_refusal"}


class Reader:
    """Digests the inputs of one hook, given the functions that it is known to reach so far."""

    def __init__(
        self,
        hooks: Hooks,
        hook: Hook,
        ignored: Collection[str] = (),
        usages: frozenset[Usage] = frozenset(),
    ) -> None:
        self._hooks = hooks
        self._hook = hook
        self._ignored = ignored
        self._usages = usages
        self._wider: dict[frozenset[Usage], Self] = {}
        self._version = version_of(hook.function)
        # A reward from config may be a partial or an object.
        unwrapped: object = inspect.unwrap(hook.function)
        self._function = unwrapped if isinstance(unwrapped, FunctionType) else None
        self.of_task, of_others = self._attributes_read()
        self._walker = self._new_walker(of_others)
        if self._function and not self._version:  # its source is read even if it is not the author's
            self._walker.reached.add(usage_of(self._function))
        self._shared = self._shared_inputs()
        self._reached = frozenset(self._walker.reached)

    def read(self, task: Task) -> dict[str, str]:
        """Return the digests by name. The name of a task's attribute starts with a dot."""
        if not self._reached <= self._usages:
            return self._with(self._reached).read(task)
        self._walker.reached = set()
        own = self._own_inputs(task)
        if not self._walker.reached <= self._usages:  # the task's own values hold more code
            return self._with(self._walker.reached).read(task)
        return self._shared | own

    def complete(self) -> Self:
        """Return the reader that knows every function which the hook reaches without a task's own values."""
        return self if self._reached <= self._usages else self._with(self._reached).complete()

    def _with(self, more: Iterable[Usage]) -> Self:
        usages = self._usages.union(more)
        if usages not in self._wider:
            self._wider[usages] = type(self)(self._hooks, self._hook, self._ignored, usages)
        return self._wider[usages]

    def _new_walker(self, of_others: Names) -> Walker:
        return Walker(self._hooks.owner, of_others, self._ignored)

    def _shared_inputs(self) -> dict[str, str]:
        """Digest what all tasks of the class share: the hook, globals, and the members of the class."""
        walker = self._walker
        # Two modules may use one name.
        values = {(slot.name, id(slot.value)): slot for slot in self._globals()}
        tables = sorted(
            (walker.inputs(slot) for slot in values.values()), key=lambda one: sorted(one.items())
        )
        bases = tuple(base for base in self._hooks.owner.__mro__ if _is_users(base))
        members = {name: found for name, found in members_of(bases).items() if self._reads_member(name)}
        for name, found in members.items():
            tables += [_of_task(walker.inputs(Slot(name, member))) for member in found]
        name = f"{self._hook.name}()"
        if self._version:
            source = [self._version.name]
        else:
            tables.append(_of_task(walker.inputs(Slot(name, self._hook.function))))
            source = list(walker.definition(self._function, Place())) if self._function else []
        # The members' names are in here because an input that only one side has is not compared.
        tables.append(_of_task({name: digest([source, list(members)]) + CODE}))
        return merged(tables)

    def _own_inputs(self, task: Task) -> dict[str, str]:
        found: dict[str, str] = {}
        for slot in self._attributes(task):
            found |= _of_task(self._walker.inputs(slot))
        return found

    def _globals(self) -> Iterator[Slot]:
        for usage in self._usages:
            for name in usage.globals & usage.scope.keys():
                yield Slot(name, usage.scope[name])

    def _attributes(self, task: Task) -> Iterator[Slot]:
        """Yield the attributes that the code reads of a task, unless its hash covers them entirely."""
        hashed = dumped_fields(task)
        held = attributes_of(task)
        for name in self.of_task.among(held) - _NOT_INPUTS:
            value = held[name]
            is_hashed = name in hashed and name != "tags"
            if name == "cluster" and not has_own_cluster(type(task)):
                is_hashed = False
            if not is_hashed or type(value) not in PLAIN:
                yield Slot(name, value, is_hashed)

    def _reads_member(self, name: str) -> bool:
        """Whether the code reads this member of the task's class. A computed name never means a hook."""
        is_hook = any(hook.name == name for hook in self._hooks.all)
        return name in self.of_task if is_hook else self.of_task.covers(name)

    def _episode_variables(self, usage: Usage) -> set[str]:
        is_hook = self._function is not None and usage.code is self._function.__code__
        return EPISODE_PARAMETERS if is_hook else set()

    def _attributes_read(self) -> tuple[Names, Names]:
        """Name the attributes that the code reads of the task, and those that it reads of other objects."""
        cls = self._hooks.owner
        of_task = Names()
        of_others = Names()
        of_unknown = set()  # read from a variable that may hold either
        is_task_passed = False
        declared = self._version.reads if self._version else ()
        for path in declared:
            name, *inner = path.split(".")
            of_task.add(name)
            of_others.update(inner)
        for usage in self._usages:
            selves = {"self", "cls"}
            if usage.first_parameter and usage.code in _methods_of(cls):
                selves.add(usage.first_parameter)
            tasks = {"task"}
            if _is_method_of_another_class(usage, cls):
                of_others.add(usage.code.co_name)
            else:
                tasks |= selves
            if tasks & usage.passed:
                is_task_passed = True
            for variable, names in usage.attributes.items():
                if variable in tasks:
                    of_task |= names
                if variable in selves - tasks or variable in usage.globals:
                    of_others |= names
                elif variable not in tasks | self._episode_variables(usage):
                    of_unknown |= names
        of_others |= of_unknown
        if is_task_passed:
            of_task |= of_unknown
        if issubclass(cls, ForeignTask):
            of_task.discard("source")
            of_task.add("graders")
        return of_task, of_others


def reward_inputs(
    tasks: Iterable[tuple[Task, Hooks]], ignored: Collection[str] = (), reader: type[Reader] = Reader
) -> RewardInputs:
    """Digest the inputs of each reward. A task's digests do not depend on which other tasks are selected."""
    by_id = {task.id: (task, hooks) for task, hooks in tasks}
    readers: dict[Hooks, list[Reader]] = {}
    found: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    classes: dict[tuple[str, str], set[type]] = defaultdict(set)
    for task, hooks in by_id.values():
        if hooks not in readers:
            readers[hooks] = [reader(hooks, hook, ignored).complete() for hook in hooks.all_rewards]
        for hook, one in zip(hooks.all_rewards, readers[hooks], strict=True):
            for name, value in one.read(task).items():
                found[hook.name, name][task.id] = value
                classes[hook.name, name].add(hooks.owner)
    ids = sorted(by_id)
    inputs: RewardInputs = {}
    for reward, name in sorted(found):
        label = _label(name, classes[reward, name])
        inputs.setdefault(reward, {})[label] = _folded(found[reward, name], ids)
    return inputs


def terms_of(kinds: Iterable[Hooks]) -> set[tuple[str, float, tuple[float, float]]]:
    """Collect the name, the weight and the range of each reward."""
    return {(hook.name, hook.weight, hook.range) for hooks in kinds for hook in hooks.all_rewards}


@cache
def attributes_read(hooks: Hooks, hook: Hook) -> Names:
    """Name the attributes of its task that a hook's code reads."""
    return Reader(hooks, hook).complete().of_task


def _of_task(inputs: Mapping[str, str]) -> dict[str, str]:
    return {f".{name}": value for name, value in inputs.items()}


def _label(name: str, classes: set[type]) -> str:
    """Put the name of the class before a task's attribute, as in `Problem.tolerance`."""
    if not name.startswith("."):
        return name
    names = {cls.__name__ for cls in classes}
    return (names.pop() if len(names) == 1 else "task") + name


def _folded(by_task: dict[str, str], ids: list[str]) -> dict[str, str]:
    """List the commonest digest once, and only the tasks that have another."""
    digests = {task: by_task.get(task, "") for task in ids}
    [(usual, _)] = Counter(digests.values()).most_common(1)
    return {OTHER_TASKS: usual} | {task: value for task, value in digests.items() if value != usual}


def _is_users(base: type) -> bool:
    return base not in Task.__mro__ and base.__module__.partition(".")[0] != "pytest_vf"


def _is_method_of_another_class(usage: Usage, cls: type) -> bool:
    owner = usage.code.co_qualname.rpartition(".")[0]
    is_method = bool(owner) and not owner.endswith("<locals>")
    return is_method and all(base.__qualname__ != owner for base in cls.__mro__)


@cache
def _methods_of(cls: type) -> set[object]:
    """Collect the code objects of a class's methods and properties."""
    members = (member for base in cls.__mro__ for member in vars(base).values())
    functions = (member.fget if type(member) is property else member for member in members)
    return {getattr(inspect.unwrap(f), "__code__", None) for f in functions if type(f) is FunctionType}
