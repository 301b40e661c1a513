"""A user's own agent as a harness: a function that asks by name for what it needs."""

import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Any, ClassVar

from pytest_vf.agents.harness import Harness
from pytest_vf.agents.session import Session
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Request
from pytest_vf.errors import ConfigError, suggest
from pytest_vf.records.messages import Message
from pytest_vf.threads import in_thread, once

_OFFERED = ("prompt", "task", "client", "base_url", "api_key", "model", "system_prompt", "mcp_url", "runtime")


class _Function(Harness):
    function: ClassVar[Callable[..., Any]]
    parameters: ClassVar[list[str]]

    async def run_turn(self, session: Session, messages: list[Message]) -> None:
        function = type(self).function
        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
            inspect.unwrap(function)
        )
        origin, key = await session.endpoint(on_host=True)
        offered = {
            "prompt": _as_written(messages),
            "task": session.task,
            "base_url": f"{origin}/v1",
            "api_key": key,
            "model": session.model,
            "system_prompt": session.system_prompt,
            "mcp_url": await session.mcp_url(on_host=True),
            "runtime": session.runtime if self.runs_commands else None,
        }
        if "system_prompt" not in self.parameters:
            session.impose_system_prompt()
        async with AsyncExitStack() as stack:
            if "client" in self.parameters:
                offered["client"] = await _client(f"{origin}/v1", key, is_async, stack)
            arguments = {name: offered[name] for name in self.parameters}
            answer = await (function(**arguments) if is_async else in_thread(function, **arguments))
        if isinstance(answer, str | int | float):
            session.conclude(str(answer))


def harness_of(function: Callable[..., Any], spec: str) -> type[Harness]:
    declared = inspect.signature(function).parameters
    for name, parameter in declared.items():
        if name not in _OFFERED and parameter.default is parameter.empty and "*" not in str(parameter)[:2]:
            raise ConfigError(
                f"{spec} asks for {name!r}, which a harness cannot have. {suggest(name, _OFFERED)}"
            )
    asked = [name for name in declared if name in _OFFERED]
    if not {"client", "base_url"} & set(asked):
        raise ConfigError(
            f"{spec} must ask for `client`, or for `base_url` and `api_key`, to reach the model."
        )
    attributes = {
        "__module__": __name__,
        "function": function,
        "parameters": asked,
        "runs_commands": "runtime" in asked,
        "supports": frozenset({"images", "history", *(["tools"] if "mcp_url" in asked else [])}),
    }
    return type("Function", (_Function,), attributes)


async def _client(url: str, key: str, is_async: bool, stack: AsyncExitStack) -> Any:
    openai = await once(import_module, "openai")
    plain = {"verify": False, "trust_env": False}  # it is HTTP on loopback, and loading certificates is slow
    options = {"base_url": url, "api_key": key, "max_retries": 0, "timeout": None}  # these are the pipeline's
    if is_async:
        client = openai.AsyncOpenAI(**options, http_client=openai.DefaultAsyncHttpxClient(**plain))
        return await stack.enter_async_context(client)
    return stack.enter_context(openai.OpenAI(**options, http_client=openai.DefaultHttpxClient(**plain)))


def _as_written(messages: list[Message]) -> Any:
    if len(messages) == 1 and isinstance(messages[0].content, str):
        return messages[0].content
    return DIALECTS["chat"].write_request(Request(messages))["messages"]
