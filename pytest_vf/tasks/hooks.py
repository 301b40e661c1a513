"""The methods of a task that an episode calls, and what each may ask for."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pytest_vf.agents.agent import Agent
from pytest_vf.config.imports import load_object
from pytest_vf.config.settings import RewardSettings
from pytest_vf.errors import DataError
from pytest_vf.tasks.marks import Mark, is_async, marks_of, method_of, weighted

MAIN_ROLE = "agent"
JUDGE_ROLE = "judge"
USER_ROLE = "user"
_PARAMETERS = {
    "setup": ("episode", "runtime"),
    "run": ("episode", "runtime", "agent"),
    "solve": ("episode", "runtime"),
    "reward": ("episode", "runtime", "trace"),
    "group_reward": ("episodes", "traces"),
    "metric": ("episode", "runtime", "trace"),
    "stop": ("episode", "runtime", "trace"),
    "intercept": ("episode", "runtime", "trace", "request", "response"),
}
_RESERVED = {name for names in _PARAMETERS.values() for name in names}
_GRADING = ("reward", "group_reward", "metric")
_AGENT_AS_TEXT = re.compile(r"""['"]?(\w+\.)*Agent['"]?""")


@dataclass(frozen=True)
class Hook:
    """A method of a task, or a reward from config, with the parameters that it asks for."""

    name: str
    kind: str
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    roles: tuple[str, ...]
    """The parameters that are agents."""
    is_async: bool
    weight: float
    range: tuple[float, float]
    is_method: bool = True

    @property
    def grades(self) -> bool:
        return self.kind in _GRADING

    @property
    def fixtures(self) -> set[str]:
        """The parameters that are pytest's fixtures."""
        names = set(self.parameters) - _RESERVED - set(self.roles)
        return names if self.is_method else names - {"task"}

    def __str__(self) -> str:
        return self.name if self.kind == self.name else f"The {self.kind} {self.name!r}"


class Hooks:
    """The hooks of one class of task, by kind."""

    def __init__(self, owner: type, hooks: Iterable[Hook]) -> None:
        self.owner = owner
        self.all = list(hooks)
        of = {kind: [hook for hook in self.all if hook.kind == kind] for kind in _PARAMETERS}
        if not of["run"]:
            raise DataError(
                f"{owner.__name__}.run plays the episode, so it cannot be another hook. Rename it."
            )
        self.run = of["run"][0]
        self.setup = next(iter(of["setup"]), None)
        self.solve = next(iter(of["solve"]), None)
        self.rewards = of["reward"]
        self.group_rewards = of["group_reward"]
        self.metrics = of["metric"]
        self.stops = of["stop"]
        self.intercepts = of["intercept"]
        self.all_rewards = self.rewards + self.group_rewards
        ends = [sorted(hook.weight * end for end in hook.range) for hook in self.all_rewards]
        self.reward_range = (math.fsum(low for low, _ in ends), math.fsum(high for _, high in ends))
        self.roles = sorted({role for hook in self.all for role in hook.roles} - {MAIN_ROLE})
        self.fixtures = {name for hook in self.all for name in hook.fixtures}

    def configured(self, rewards: Mapping[str, RewardSettings], folder: Path) -> "Hooks":
        """Return these hooks with the rewards that config adds or reweights."""
        by_name = {hook.name: hook for hook in self.all}
        for name, settings in rewards.items():
            hook = by_name.get(name)
            if settings.function:
                if hook and hook.kind != "reward":
                    raise DataError(f"rewards.{name}: {self.owner.__name__} has a {hook.kind} of that name.")
                function = load_object(settings.function, folder)
                hook = _hook(settings.function, name, function, Mark("reward"), is_method=False)
            if hook and hook.kind in ("reward", "group_reward"):
                weight = hook.weight if settings.weight is None else settings.weight
                mark = weighted(hook.kind, weight, settings.range or hook.range)
                by_name[name] = replace(hook, weight=mark.weight, range=mark.range)
        hooks = Hooks(self.owner, by_name.values())
        if hooks.reward_range[0] == hooks.reward_range[1]:
            raise DataError(
                f"{self.owner.__name__} has no reward. Give it a @vf.reward whose weight is not 0."
            )
        return hooks


@cache
def hooks_of(cls: type) -> Hooks:
    marks = {name: Mark(name) for name in ("setup", "run", "solve") if hasattr(cls, name)} | marks_of(cls)
    for name, mark in marks.items():
        if mark.kind == "aggregate":
            raise DataError(f"{cls.__name__}.{name} is a figure over all tasks, so move it to the taskset.")
    hooks = (
        _hook(f"{cls.__name__}.{name}", name, method_of(cls, name), mark)
        for name, mark in marks.items()
        if mark.kind != "tool"
    )
    return Hooks(cls, hooks)


def _hook(where: str, name: str, function: Callable[..., Any], mark: Mark, is_method: bool = True) -> Hook:
    """Make a hook of a function, if it asks only for what a hook of its kind can be given."""
    declared = list(inspect.signature(function).parameters.values())
    if is_method and declared.pop(0).name in _RESERVED:
        raise DataError(f"{where} lacks `self` as its first parameter.")
    allowed = _PARAMETERS[mark.kind]
    roles = tuple(parameter.name for parameter in declared if _is_role(parameter))
    for parameter in declared:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise DataError(f"{where} must ask for what it needs by name, not by {parameter}.")
        misplaced_role = parameter.name in roles and mark.kind not in ("setup", "run", *_GRADING)
        if misplaced_role or (parameter.name in _RESERVED and parameter.name not in allowed):
            raise DataError(f"{where} cannot take {parameter.name!r}. It may take {', '.join(allowed)}.")
        if parameter.name in ("runtime", *roles) and not is_async(function):
            raise DataError(f"{where} takes {parameter.name!r}, so it must be `async def`.")
    names = tuple(p.name for p in declared if p.default is p.empty or p.name in (*allowed, *roles))
    if mark.kind == "intercept" and not {"request", "response"} & set(names):
        raise DataError(f"{where} must take `request` or `response`.")
    return Hook(
        name, mark.kind, function, names, roles, is_async(function), mark.weight, mark.range, is_method
    )


def _is_role(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    as_text = isinstance(annotation, str) and _AGENT_AS_TEXT.fullmatch(annotation)
    return parameter.name == MAIN_ROLE or annotation is Agent or bool(as_text)
