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
from pytest_vf.dialects.dialect import Request
from pytest_vf.errors import ConfigError, Fault, suggest
from pytest_vf.interception.capture.capture import Capture
from pytest_vf.records.messages import Message
from pytest_vf.threads import in_thread, once

_PARAMETERS = (
    "prompt",
    "messages",
    "state",
    "task",
    "client",
    "base_url",
    "api_key",
    "model",
    "system_prompt",
    "mcp_url",
    "runtime",
)
_RESPONSE_TYPES = (
    "agents.result.RunResultBase",
    "anthropic.AsyncStream",
    "anthropic.Stream",
    "anthropic.types",
    "autogen_agentchat.base._task.TaskResult",
    "crewai.crews.crew_output.CrewOutput",
    "dspy.primitives.prediction.Prediction",
    "google.genai.types",
    "groq.types.chat",
    "langchain_core.messages",
    "litellm.types",
    "llama_index.core.agent.workflow.workflow_events.AgentOutput",
    "llama_index.core.base.llms.types",
    "llama_index.core.base.response.schema",
    "mistralai.client.models",
    "mistralai.models",
    "ollama._types",
    "openai.AsyncStream",
    "openai.Stream",
    "openai.types",
    "pydantic_ai.agent.AgentRunResult",
    "pydantic_ai.run.AgentRunResult",
)
"""The classes in which SDKs wrap the model's reply, or the modules that define them.

They are known by name, so that no SDK has to be imported.
"""


class _Function(Harness):
    """The base of the harness class that `harness_of` makes for each function."""

    function: ClassVar[Callable[..., Any]]
    parameters: ClassVar[list[str]]
    needs_a_call = False
    may_embed = True

    async def run_turn(self, session: Session, messages: list[Message]) -> None:
        function = type(self).function
        pipeline = session._pipeline
        is_async = any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function))))
        endpoint = None if self.captures else await session.endpoint(on_host=True)
        values = await self._values(session, messages, endpoint)
        if "system_prompt" not in self.parameters:
            session.impose_system_prompt()
        async with AsyncExitStack() as stack:
            if "client" in self.parameters:
                values["client"] = await _client(values["base_url"], values["api_key"], is_async, stack)
            arguments = {name: values[name] for name in self.parameters}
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
        _record_result(session, value)
        session.history.append(Message(role="assistant", content=pipeline.trace.last_reply))

    async def _values(
        self, session: Session, messages: list[Message], endpoint: tuple[str, str] | None
    ) -> dict[str, Any]:
        """Return the value of each parameter that a function may ask for, apart from `client`."""
        session.history += messages
        if session.state is None:
            session.state = {}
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


def harness_of(function: Callable[..., Any], spec: str) -> type[Harness]:
    """Make a harness class that calls this function. `spec` names the function in errors."""
    asked = _parameters_of(function, spec)
    supports = {"images", "history", "turns"}
    if "mcp_url" in asked:
        supports.add("tools")
    captures = "client" not in asked and "base_url" not in asked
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
        "supports": frozenset(supports),
    }
    return type("Function", (_Function,), attributes)


def _parameters_of(function: Callable[..., Any], spec: str) -> list[str]:
    """Return the parameters that we pass to the function, and refuse one that we cannot fill."""
    asked = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        has_default = parameter.default is not parameter.empty
        # Apps often have parameters of their own by these names, and either reading could change a score.
        if name in ("messages", "state") and has_default:
            raise ConfigError(
                f"{spec} gives `{name}` a default. Remove the default to get the conversation's {name},"
                " or rename the parameter if it is your own."
            )
        if name in _PARAMETERS:
            asked.append(name)
        elif not has_default:
            raise ConfigError(
                f"{spec} asks for {name!r}, which a harness cannot have. {suggest(name, _PARAMETERS)}"
            )
    return asked


def _record_result(session: Session, value: object) -> None:
    """Keep what the function returned, and make it the reply to score unless it only wraps the model's."""
    trace = session._pipeline.trace
    wraps_the_reply = bool(trace.calls) and is_an_sdk_response(value)
    trace.output_wraps_reply = wraps_the_reply
    try:
        trace.output = value if isinstance(value, str) else to_jsonable_python(value, inf_nan_mode="null")
    except ValueError:
        if not wraps_the_reply:
            problem = f"The agent returned a {type(value).__name__}, which JSON cannot hold."
            raise Fault("harness", f"{problem} Return the part that is to be scored.") from None
    if isinstance(value, str | int | float):
        session.conclude(str(value))
    elif value is not None and not wraps_the_reply:
        session.conclude(json.dumps(trace.output, ensure_ascii=False))


def is_an_sdk_response(value: object) -> bool:
    prefixes = tuple(f"{name}." for name in _RESPONSE_TYPES)
    return any(f"{kind.__module__}.{kind.__qualname__}.".startswith(prefixes) for kind in type(value).__mro__)


async def _client(url: str, key: str, is_async: bool, stack: AsyncExitStack) -> Any:
    """Open an OpenAI client for our own server. `stack` closes it."""
    openai = await once(import_module, "openai")
    plain = {"verify": False, "trust_env": False}  # it is HTTP on loopback, and loading certificates is slow
    options = {"base_url": url, "api_key": key, "max_retries": 0, "timeout": None}  # these are the pipeline's
    if is_async:
        client = openai.AsyncOpenAI(**options, http_client=openai.DefaultAsyncHttpxClient(**plain))
        return await stack.enter_async_context(client)
    return stack.enter_context(openai.OpenAI(**options, http_client=openai.DefaultHttpxClient(**plain)))


def _as_written(messages: list[Message]) -> Any:
    """Return a single message of plain text as that text, and anything else as OpenAI-style messages."""
    if len(messages) == 1 and isinstance(messages[0].content, str):
        return messages[0].content
    return _in_openai_style(messages)


def _in_openai_style(messages: list[Message]) -> Any:
    return DIALECTS["chat"].write_request(Request(messages))["messages"]
