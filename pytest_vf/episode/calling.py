"""Calls a task's hooks, and checks what they give."""

import asyncio
import inspect
import math
import reprlib
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

from pytest_vf.agents.agent import Agent
from pytest_vf.errors import Fault, Stopped, describe
from pytest_vf.grading.judges import Grade
from pytest_vf.interception.meter import Abandoned
from pytest_vf.records.episode import Score
from pytest_vf.records.tolerance import reaches
from pytest_vf.tasks.hooks import Hook
from pytest_vf.tasks.task import Task
from pytest_vf.threads import in_thread


class Caller:
    def __init__(
        self,
        task: Task,
        offered: Mapping[str, Any],
        agent_for: Callable[[str, Hook], Agent],
        let_through: tuple[type[BaseException], ...],
    ) -> None:
        self.offered = dict(offered)
        self._task, self._agent_for = task, agent_for
        self._let_through: tuple[type[BaseException], ...] = (Fault, Stopped, Abandoned, *let_through)

    async def call(self, hook: Hook, **more: Any) -> Any:
        known = self.offered | more | {role: self._agent_for(role, hook) for role in hook.roles}
        known |= {} if hook.is_method else {"task": self._task}
        function = partial(hook.function, self._task) if hook.is_method else hook.function
        try:
            return await invoke(function, hook.is_async, {name: known[name] for name in hook.parameters})
        except self._let_through:
            raise
        except BaseException as error:  # even sys.exit(), which would end every episode in flight
            current = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and current and current.cancelling():
                raise
            raise Fault("task", f"{hook} raised {describe(error)}") from None


async def invoke(function: Callable[..., Any], is_async: bool, arguments: Mapping[str, Any]) -> Any:
    if not is_async:
        return await in_thread(partial(function, **arguments))
    value = function(**arguments)
    return await value if inspect.isawaitable(value) else value


def as_score(hook: Hook, value: Any) -> Score:
    number, (low, high) = _as_number(value), hook.range
    if number is None or not (reaches(number, low) and reaches(high, number)):
        shown = (
            "a coroutine. Is an `await` missing? It is"
            if inspect.iscoroutine(value)
            else f"{reprlib.repr(value)},"
        )
        raise Fault("task", f"{hook} gave {shown} not a bool or a number from {low:g} to {high:g}.")
    reason = value.reason if isinstance(value, Grade) else None
    return Score(score=min(max(number, low), high), weight=hook.weight, reason=reason)


def as_metrics(hook: Hook, value: Any) -> dict[str, float | None]:
    if isinstance(value, Mapping):
        return {f"{hook.name}.{key}": _as_metric(hook, inner) for key, inner in value.items()}
    return {hook.name: _as_metric(hook, value)}


def _as_metric(hook: Hook, value: Any) -> float | None:
    number = _as_number(value)
    if number is None and value is not None:
        raise Fault("task", f"{hook} gave {reprlib.repr(value)}, not a number or None.")
    return number if number is not None and math.isfinite(number) else None


def _as_number(value: Any) -> float | None:
    if getattr(value, "shape", None) == ():  # numpy's bool is no Real
        value = value.item()
    try:
        return float(value) if isinstance(value, Real | Decimal) else None
    except OverflowError:
        return None
