"""Calls a task's hooks, and checks what they give."""

import asyncio
import inspect
import math
import reprlib
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

from pytest_vf.episode.job import reaches
from pytest_vf.errors import Fault, Stopped, describe
from pytest_vf.interception.meter import Abandoned
from pytest_vf.tasks.hooks import Hook
from pytest_vf.tasks.task import Task
from pytest_vf.threads import in_thread


class Caller:
    def __init__(
        self, task: Task, offered: Mapping[str, Any], let_through: tuple[type[BaseException], ...]
    ) -> None:
        self.offered = dict(offered)
        self._task = task
        self._let_through: tuple[type[BaseException], ...] = (Fault, Stopped, Abandoned, *let_through)

    async def call(self, hook: Hook, **more: Any) -> Any:
        arguments = {name: more[name] if name in more else self.offered[name] for name in hook.parameters}
        try:
            if hook.is_async:
                value = hook.function(self._task, **arguments)
            else:
                value = await in_thread(hook.function, self._task, **arguments)
            return await value if hook.is_async and inspect.isawaitable(value) else value
        except self._let_through:
            raise
        except BaseException as error:  # even sys.exit(), which would end every episode in flight
            current = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and current and current.cancelling():
                raise
            raise Fault("task", f"{hook} raised {describe(error)}") from None

    async def reward(self, hook: Hook) -> float:
        value = await self.call(hook)
        number, (low, high) = _as_number(value), hook.range
        if number is None or not (reaches(number, low) and reaches(high, number)):
            raise Fault(
                "task", f"{hook} gave {reprlib.repr(value)}, not a bool or a number from {low:g} to {high:g}."
            )
        return min(max(number, low), high)

    async def metric(self, hook: Hook) -> float | None:
        value = await self.call(hook)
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
