"""One episode's tools, bound to its own copy of the task."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from pydantic import BaseModel

from pytest_vf.config import secrets
from pytest_vf.errors import Fault, describe
from pytest_vf.interception.toolbox import LocalTool, ToolError
from pytest_vf.records.messages import Content, Json
from pytest_vf.records.trace import Trace
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks.marks import is_async
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.tools import (
    RemoteToolset,
    ToolMethod,
    as_content,
    as_the_model_sees,
    declared_tools,
    owners_of,
    tools_of,
)
from pytest_vf.threads import in_thread

ANSWERS_TOOLS = "use_tool"
"""The method of a task that answers the calls of its `vf.Tool`s. Without it, such a call ends the run."""
_log = logging.getLogger(__name__)


async def invoke(function: Callable[..., Any], is_async: bool, arguments: Mapping[str, Any]) -> Any:
    """Call a user's function: a sync one on a thread, so that it cannot block the event loop."""
    if not is_async:
        return await in_thread(partial(function, **arguments))
    value = function(**arguments)
    return await value if inspect.isawaitable(value) else value


class EpisodeTools:
    def __init__(self) -> None:
        self._outside: list[LocalTool] = []
        self._one_at_a_time = asyncio.Lock()  # agents call tools in parallel, and the tools share state

    async def connect(self, task: Task, runtime: Runtime | None, stack: AsyncExitStack) -> None:
        for server in owners_of(task):
            if isinstance(server, RemoteToolset):
                self._outside += await server.connect(runtime, stack)

    def of(self, task: Task, trace: Trace, runtime: Runtime | None) -> list[LocalTool]:
        own = [
            LocalTool.typed(m.name, m.description, m.parameters, partial(self._use, owner, m, trace, runtime))
            for owner in owners_of(task)
            for m in tools_of(type(owner))
        ]
        declared = [
            LocalTool(as_the_model_sees(tool), partial(self._use_declared, task, tool.name, trace))
            for tool in declared_tools(task)
        ]
        return own + declared + self._outside

    async def _use_declared(self, task: Task, name: str, trace: Trace, arguments: Json) -> Content:
        answer = getattr(task, ANSWERS_TOOLS, None)
        if answer is None:
            return as_content(None)
        return await self._call(partial(answer, name, arguments), is_async(answer), {}, name, trace)

    async def _use(
        self, owner: BaseModel, method: ToolMethod, trace: Trace, runtime: Runtime | None, values: Any
    ) -> Content:
        given = {name: trace if kind is Trace else runtime for name, kind in method.given.items()}
        arguments = method.arguments(values) | given
        return await self._call(
            partial(method.function, owner), method.is_async, arguments, method.name, trace
        )

    async def _call(
        self, function: Callable[..., Any], awaits: bool, arguments: Json, name: str, trace: Trace
    ) -> Content:
        try:
            async with self._one_at_a_time:
                return as_content(await invoke(function, awaits, arguments))
        except (Fault, ToolError):
            raise
        except Exception as error:
            trace.tool_errors += 1
            _log.warning("The tool %s raised %s", name, describe(error))
            raise ToolError(secrets.redact_sent(f"{type(error).__name__}: {error}")) from None
