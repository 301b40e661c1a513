"""The decorators that make a method a hook."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, overload

from pytest_vf.errors import DataError

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__vf_hook__"


@dataclass(frozen=True)
class Mark:
    """What a decorator says of a method: its kind of hook, and for a reward its weight and range."""

    kind: str
    weight: float = 1.0
    range: tuple[float, float] = (0.0, 1.0)


@overload
def reward(function: F, /) -> F: ...
@overload
def reward(*, weight: float = 1.0, range: tuple[float, float] = (0, 1)) -> Callable[[F], F]: ...
def reward(function: Any = None, /, *, weight: float = 1.0, range: tuple[float, float] = (0, 1)) -> Any:
    """Mark a task's method as a reward. It returns a bool, a number in `range` or a `vf.Score`.

    An episode's reward is the weighted sum of its task's rewards. If one raises, the episode is an error.

        @vf.reward(weight=0.2)
        def short(self, trace: vf.Trace) -> bool:
            return len(trace.last_reply) < 200
    """
    return _marking(function, weighted("reward", weight, range))


@overload
def group_reward(function: F, /) -> F: ...
@overload
def group_reward(*, weight: float = 1.0, range: tuple[float, float] = (0, 1)) -> Callable[[F], F]: ...
def group_reward(function: Any = None, /, *, weight: float = 1.0, range: tuple[float, float] = (0, 1)) -> Any:
    """Mark a task's method as a reward that compares the task's rollouts with each other.

    It asks for `episodes` or `traces`, and returns a value for each.

        @vf.group_reward
        def shortest(self, traces: list[vf.Trace]) -> list[bool]:
            least = min(len(trace.last_reply) for trace in traces)
            return [len(trace.last_reply) == least for trace in traces]
    """
    return _marking(function, weighted("group_reward", weight, range))


@overload
def metric(function: F, /) -> F: ...
@overload
def metric() -> Callable[[F], F]: ...
def metric(function: Any = None, /) -> Any:
    """Mark a task's method as a metric, which is recorded and is no part of the reward.

    It returns a number, a label, a dict of those, or None where it does not apply.

        @vf.metric
        def words(self, trace: vf.Trace) -> int:
            return len(trace.last_reply.split())
    """
    return _marking(function, Mark("metric"))


@overload
def aggregate(function: F, /) -> F: ...
@overload
def aggregate() -> Callable[[F], F]: ...
def aggregate(function: Any = None, /) -> Any:
    """Mark a taskset's method as a figure over all scored episodes of one row of the table.

    It returns a number or a dict of numbers.

        @vf.aggregate
        def worst(self, episodes: list[vf.Episode]) -> float:
            return min(episode.reward for episode in episodes)
    """
    return _marking(function, Mark("aggregate"))


@overload
def stop(function: F, /) -> F: ...
@overload
def stop() -> Callable[[F], F]: ...
def stop(function: Any = None, /) -> Any:
    """Mark a task's method as a check before each model call. If it returns true, the agent's run ends.

    The work so far is then scored.

        @vf.stop
        def gave_up(self, trace: vf.Trace) -> bool:
            return "I give up" in trace.last_reply
    """
    return _marking(function, Mark("stop"))


@overload
def tool(function: F, /) -> F: ...
@overload
def tool() -> Callable[[F], F]: ...
def tool(function: Any = None, /) -> Any:
    """Mark a method as a tool for the agent.

    Its annotations and docstring describe it to the model.

        @vf.tool
        def add(self, n: int) -> int:
            "Add n to the counter, and return the total."
            self.total += n
            return self.total
    """
    return _marking(function, Mark("tool"))


@overload
def intercept(function: F, /) -> F: ...
@overload
def intercept() -> Callable[[F], F]: ...
def intercept(function: Any = None, /) -> Any:
    """Mark a task's method as a hook on each model call.

    It asks for the `request` or the `response`, and changes it in place or returns another.

        @vf.intercept
        def plain(self, response: vf.Response) -> None:
            response.message.content = response.message.text.replace("**", "")
    """
    return _marking(function, Mark("intercept"))


class Version(NamedTuple):
    """What one of our own rewards declares in place of its source, which can then be edited freely."""

    name: str
    """Give it the next number when the reward would score some episode otherwise."""
    reads: tuple[str, ...]
    """The attributes of the task that decide its score, such as `script.reward_key`."""


_versions: dict[Callable[..., Any], Version] = {}


def versioned(name: str, *, reads: tuple[str, ...]) -> Callable[[F], F]:
    """Declare the version of one of our own rewards."""

    def decorate(function: F) -> F:
        _versions[function] = Version(name, reads)
        return function

    return decorate


def version_of(function: Callable[..., Any]) -> Version | None:
    return _versions.get(function) if inspect.isfunction(function) else None


def weighted(kind: str, weight: float, range: tuple[float, float]) -> Mark:
    low, high = range
    if not all(map(math.isfinite, (weight, low, high))) or low >= high:
        raise DataError(f"A {kind} needs a finite weight, and a finite range from low to high.")
    return Mark(kind, float(weight), (float(low), float(high)))


def marks_of(cls: type) -> dict[str, Mark]:
    marks = {}
    for base in reversed(cls.__mro__):  # an override stays the hook that it overrides
        for name, member in dict(vars(base)).items():  # a look may build a model that has `defer_build`
            method = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            mark = getattr(method, _MARK, None)
            if isinstance(mark, Mark):
                marks[name] = mark
    return marks


def method_of(cls: type, name: str) -> Callable[..., Any]:
    function = inspect.getattr_static(cls, name)
    if not inspect.isfunction(function):
        raise DataError(f"{cls.__name__}.{name} must be a plain method.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DataError(f"{cls.__name__}.{name} must return, not yield.")
    if not inspect.signature(function).parameters:
        raise DataError(f"{cls.__name__}.{name} lacks `self` as its first parameter.")
    return function


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(inspect.unwrap(function)) or inspect.iscoroutinefunction(function)


def _marking(function: Any, mark: Mark) -> Any:
    def decorate(method: Any) -> Any:
        if not inspect.isfunction(method):
            raise DataError(f"@vf.{mark.kind} goes on a plain method, and takes its options by keyword.")
        if hasattr(method, _MARK):
            raise DataError(f"{method.__qualname__} cannot be two hooks at once. Write a method for each.")
        setattr(method, _MARK, mark)
        return method

    return decorate if function is None else decorate(function)
