"""A task's stops and intercepts, as the pipeline calls them."""

from typing import TypeVar

from pytest_vf.dialects.base import Request, Response
from pytest_vf.episode.calling import Caller
from pytest_vf.errors import Fault
from pytest_vf.interception.pipeline import Watcher
from pytest_vf.records.trace import Trace
from pytest_vf.tasks.hooks import Hook, Hooks

T = TypeVar("T", Request, Response)


class TaskWatcher(Watcher):
    def __init__(self, hooks: Hooks, caller: Caller) -> None:
        self.rewrites = bool(hooks.intercepts)
        self._hooks, self._caller = hooks, caller

    async def stop_condition(self, trace: Trace) -> str | None:
        for hook in self._hooks.stops:
            if await self._caller.call(hook, trace=trace):
                return hook.name
        return None

    async def request(self, trace: Trace, request: Request) -> Request:
        for hook in self._hooks.intercepts:
            if "response" not in hook.parameters:
                request = _or_else(hook, await self._caller.call(hook, trace=trace, request=request), request)
        return request

    async def response(self, trace: Trace, request: Request, response: Response) -> Response:
        for hook in self._hooks.intercepts:
            if "response" in hook.parameters:
                given = await self._caller.call(hook, trace=trace, request=request, response=response)
                response = _or_else(hook, given, response)
        return response


def _or_else(hook: Hook, given: object, passed: T) -> T:
    if given is None:
        return passed
    if isinstance(given, type(passed)):
        return given
    raise Fault(
        "task", f"{hook} must give a vf.{type(passed).__name__}, or change it in place and give None."
    )
