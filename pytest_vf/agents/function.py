"""A user's own agent as a harness: a function that asks by name for what it needs."""

import asyncio
import inspect
import json
from collections.abc import Callable
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Any, ClassVar

from pydantic_core import to_jsonable_python

from pytest_vf.agents.harness import Harness
from pytest_vf.agents.session import Session
from pytest_vf.dialects import DIALECTS
from pytest_vf.dialects.base import Request
from pytest_vf.errors import ConfigError, Fault, suggest
from pytest_vf.interception.capture.capture import Capture
from pytest_vf.records.messages import Message
from pytest_vf.threads import in_thread, once

_OF_OUR_SERVER = ("client", "base_url", "api_key")
_OFFERED = (
    "prompt",
    "messages",
    "state",
    "task",
    *_OF_OUR_SERVER,
    "model",
    "system_prompt",
    "mcp_url",
    "runtime",
)


class _Function(Harness):
    function: ClassVar[Callable[..., Any]]
    parameters: ClassVar[list[str]]
    needs_a_call = False

    async def run_turn(self, session: Session, messages: list[Message]) -> None:
        function, pipeline = type(self).function, session._pipeline
        is_async = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))
        endpoint = None if self.captures else await session.endpoint(on_host=True)
        pipeline.serves_embeddings = True
        offered = await self._offered(session, messages, endpoint)
        if "system_prompt" not in self.parameters:
            session.impose_system_prompt()
        async with AsyncExitStack() as stack:
            if "client" in self.parameters:
                offered["client"] = await _client(offered["base_url"], offered["api_key"], is_async, stack)
            arguments = {name: offered[name] for name in self.parameters}
            calls_before = pipeline.recorder.calls_seen
            capture = Capture(pipeline, is_alone=pipeline.routes.is_alone, endpoint=endpoint)
            stack.callback(capture.close)
            with capture.applied():
                value = await (function(**arguments) if is_async else in_thread(function, **arguments))
            if capture.running_caller(but=asyncio.current_task()):
                await in_thread(capture.check_callers)
        if value is None and pipeline.recorder.calls_seen == calls_before:
            raise Fault(
                "harness",
                "The agent ended without a model call, and returned nothing."
                " Return its answer from the function.",
            )
        self._conclude(session, value)
        session.history.append(Message(role="assistant", content=pipeline.trace.last_reply))

    async def _offered(
        self, session: Session, messages: list[Message], endpoint: tuple[str, str] | None
    ) -> dict[str, Any]:
        session.history += messages
        session.state = {} if session.state is None else session.state
        remembers = bool({"messages", "state"} & set(self.parameters))
        return {
            "prompt": _as_written(messages if remembers else session.history),
            "messages": _in_openai_style(session.history) if remembers else None,
            "state": session.state,
            "task": session.task,
            "base_url": endpoint and f"{endpoint[0]}/v1",
            "api_key": endpoint and endpoint[1],
            "model": session.model,
            "system_prompt": session.system_prompt,
            "mcp_url": await session.mcp_url(on_host=True),
            "runtime": session.runtime if self.runs_commands else None,
        }

    def _conclude(self, session: Session, value: object) -> None:
        trace = session._pipeline.trace
        try:
            trace.output = value if isinstance(value, str) else to_jsonable_python(value, inf_nan_mode="null")
        except ValueError:
            if self.captures:
                problem = f"The agent returned a {type(value).__name__}, which JSON cannot hold."
                raise Fault("harness", f"{problem} Return the part that is to be scored.") from None
            return
        if isinstance(value, str | int | float):
            session.conclude(str(value))
        elif value is not None and not (trace.calls and _is_of_a_library(value)):
            session.conclude(json.dumps(trace.output, ensure_ascii=False))


def harness_of(function: Callable[..., Any], spec: str) -> type[Harness]:
    declared = inspect.signature(function).parameters
    for name, parameter in declared.items():
        if name not in _OFFERED and parameter.default is parameter.empty and "*" not in str(parameter)[:2]:
            raise ConfigError(
                f"{spec} asks for {name!r}, which a harness cannot have. {suggest(name, _OFFERED)}"
            )
    # With a default, these two may be the function's own, from before they were offered.
    own = {
        name
        for name in ("messages", "state")
        if name in declared and declared[name].default is not inspect.Parameter.empty
    }
    asked = [name for name in declared if name in _OFFERED and name not in own]
    captures = not {"client", "base_url"} & set(asked)
    if captures and "api_key" in asked:
        raise ConfigError(
            f"{spec} asks for `api_key`, which works only with `base_url`. Ask for both, or neither."
        )
    attributes = {
        "__module__": __name__,
        "function": function,
        "parameters": asked,
        "captures": captures,
        "runs_commands": "runtime" in asked,
        "supports": frozenset({"images", "history", "turns", *(["tools"] if "mcp_url" in asked else [])}),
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


def _is_of_a_library(value: object) -> bool:
    """Such as an SDK's response, which wraps the model's last message and is no answer of its own."""
    return "-packages" in (getattr(inspect.getmodule(type(value)), "__file__", None) or "")


def _as_written(messages: list[Message]) -> Any:
    if len(messages) == 1 and isinstance(messages[0].content, str):
        return messages[0].content
    return _in_openai_style(messages)


def _in_openai_style(messages: list[Message]) -> Any:
    return DIALECTS["chat"].write_request(Request(messages))["messages"]
