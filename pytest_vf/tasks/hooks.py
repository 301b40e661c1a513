"""The methods of a task that an episode calls, and what each may ask for."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, overload

from pytest_vf.errors import DataError

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__vf_hook__"
_OFFERED = {
    "setup": ("episode", "runtime"),
    "run": ("episode", "runtime", "agent"),
    "reward": ("episode", "runtime", "trace"),
    "metric": ("episode", "runtime", "trace"),
    "stop": ("episode", "runtime", "trace"),
}
_RESERVED = ("episode", "runtime", "agent", "trace", "request", "response")


@dataclass(frozen=True)
class _Mark:
    kind: str
    weight: float = 1.0
    range: tuple[float, float] = (0.0, 1.0)


@overload
def reward(function: F, /) -> F: ...
@overload
def reward(*, weight: float = 1.0, range: tuple[float, float] = (0, 1)) -> Callable[[F], F]: ...
def reward(function: Any = None, /, *, weight: float = 1.0, range: tuple[float, float] = (0, 1)) -> Any:
    """Gives a bool or a number in `range`. An episode's reward is the weighted sum."""
    low, high = range
    if not all(map(math.isfinite, (weight, low, high))) or low >= high:
        raise DataError("@vf.reward needs a finite weight, and a finite range from low to high.")
    return _marking(function, _Mark("reward", float(weight), (float(low), float(high))))


@overload
def metric(function: F, /) -> F: ...
@overload
def metric() -> Callable[[F], F]: ...
def metric(function: Any = None, /) -> Any:
    """Gives a number, or None where it does not apply. Recorded, not summed."""
    return _marking(function, _Mark("metric"))


@overload
def stop(function: F, /) -> F: ...
@overload
def stop() -> Callable[[F], F]: ...
def stop(function: Any = None, /) -> Any:
    """Checked before each model call. Ends the agent's run when true."""
    return _marking(function, _Mark("stop"))


def _marking(function: Any, mark: _Mark) -> Any:
    def decorate(method: Any) -> Any:
        if not inspect.isfunction(method):
            raise DataError(f"@vf.{mark.kind} goes on a plain method, and takes its options by keyword.")
        if hasattr(method, _MARK):
            raise DataError(f"{method.__qualname__} cannot be two hooks at once.")
        setattr(method, _MARK, mark)
        return method

    return decorate if function is None else decorate(function)


@dataclass(frozen=True)
class Hook:
    name: str
    kind: str
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    is_async: bool
    weight: float
    range: tuple[float, float]

    @property
    def needs_runtime(self) -> bool:
        return "runtime" in self.parameters

    def __str__(self) -> str:
        return self.name if self.kind == self.name else f"The {self.kind} {self.name!r}"


@dataclass(frozen=True)
class Hooks:
    setup: Hook | None
    run: Hook
    rewards: list[Hook]
    metrics: list[Hook]
    stops: list[Hook]
    fixtures: frozenset[str]
    use_runtime: bool
    reward_range: tuple[float, float]


@cache
def hooks_of(cls: type) -> Hooks:
    marks = {name: _Mark(name) for name in ("setup", "run") if hasattr(cls, name)}
    for base in reversed(cls.__mro__):  # an override stays the hook that it overrides
        for name, member in vars(base).items():
            method = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if isinstance(mark := getattr(method, _MARK, None), _Mark):
                marks[name] = mark
    hooks = [_hook(cls, name, mark) for name, mark in marks.items()]
    of = {kind: [hook for hook in hooks if hook.kind == kind] for kind in _OFFERED}
    ends = [sorted(hook.weight * end for end in hook.range) for hook in of["reward"]]
    low, high = math.fsum(end[0] for end in ends), math.fsum(end[1] for end in ends)
    if low == high:
        raise DataError(
            f"{cls.__name__} has no reward. Mark a method with @vf.reward, of a weight other than 0."
        )
    if not of["run"]:
        raise DataError(f"{cls.__name__}.run plays the episode, so it cannot be another hook. Rename it.")
    asked = {name for hook in hooks for name in hook.parameters}
    return Hooks(
        setup=next(iter(of["setup"]), None),
        run=of["run"][0],
        rewards=of["reward"],
        metrics=of["metric"],
        stops=of["stop"],
        fixtures=frozenset(asked.difference(_RESERVED)),
        use_runtime="runtime" in asked,
        reward_range=(low, high),
    )


def _hook(cls: type, name: str, mark: _Mark) -> Hook:
    where = f"{cls.__name__}.{name}"
    function = inspect.getattr_static(cls, name)
    if not inspect.isfunction(function):
        raise DataError(f"{where} must be a plain method.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise DataError(f"{where} must return, not yield.")
    declared = list(inspect.signature(function).parameters.values())
    if not declared or declared[0].name in _RESERVED:
        raise DataError(f"{where} lacks `self` as its first parameter.")
    offered = _OFFERED[mark.kind]
    is_async = inspect.iscoroutinefunction(inspect.unwrap(function)) or inspect.iscoroutinefunction(function)
    parameters = []
    for parameter in declared[1:]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DataError(f"{where} must ask for what it needs by name, not by {parameter}.")
        if parameter.name in _RESERVED and parameter.name not in offered:
            raise DataError(f"{where} cannot take {parameter.name!r}. It may take {', '.join(offered)}.")
        if parameter.name in ("runtime", "agent") and not is_async:
            raise DataError(f"{where} takes {parameter.name!r}, so it must be `async def`.")
        if parameter.default is parameter.empty or parameter.name in offered:
            parameters.append(parameter.name)
    return Hook(name, mark.kind, function, tuple(parameters), is_async, mark.weight, mark.range)
