"""Tools that run in this process, whoever calls them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from pytest_vf.config.tables import explain
from pytest_vf.errors import Fault
from pytest_vf.records.jsonl import parse_shallow
from pytest_vf.records.messages import Content, Json, Message, Tool, ToolCall

MAX_RESULT_CHARACTERS = 1 << 20


class ToolError(Exception):
    """The call did not work. The model is told why, and the episode goes on."""


@dataclass(frozen=True)
class LocalTool:
    """A tool that runs in pytest's process: its description, and an async function of its arguments."""

    spec: Tool
    function: Callable[[Json], Awaitable[Content]]

    @classmethod
    def typed(
        cls,
        name: str,
        description: str,
        parameters: type[BaseModel],
        function: Callable[[Any], Awaitable[Content]],
    ) -> Self:
        """Return a tool whose `function` gets its arguments as a checked instance of `parameters`."""

        async def checked(arguments: Json) -> Content:
            try:
                values = parameters.model_validate(arguments)
            except ValidationError as error:
                raise ToolError(f"wrong arguments: {'; '.join(explain(error, parameters))}") from None
            return await function(values)

        return cls(Tool(name=name, description=description, parameters=schema_of(parameters)), checked)


class Toolbox:
    """The tools that one conversation may call."""

    def __init__(self, tools: Sequence[LocalTool]) -> None:
        self.tools = list(tools)
        self.was_listed = False
        """Whether a program has asked for the tools over MCP."""
        self._by_name = {tool.spec.name: tool for tool in tools}
        for tool in tools:
            if self._by_name[tool.spec.name] is not tool:
                raise Fault("task", f"Two tools are named {tool.spec.name!r}. Rename one.")

    @property
    def specs(self) -> list[Tool]:
        return [tool.spec for tool in self.tools]

    async def answer(self, call: ToolCall) -> Message:
        """Run a tool, and give its result. A `ToolError` becomes a result that tells the model why."""
        try:
            if call.name not in self._by_name:
                known = ", ".join(self._by_name) or "none"
                raise ToolError(f"there is no tool named {call.name!r}. The tools are: {known}")
            content = await self._by_name[call.name].function(_parsed(call.arguments))
            result = Message(role="tool", tool_call_id=call.id, content=content)
            if len(result.text) > MAX_RESULT_CHARACTERS:
                raise ToolError(f"the result is over the limit of {MAX_RESULT_CHARACTERS:,} characters")
        except ToolError as error:
            return Message(role="tool", tool_call_id=call.id, content=str(error), is_error=True)
        return result


@cache
def schema_of(parameters: type[BaseModel]) -> Json:
    schema = parameters.model_json_schema()
    for part in (schema, *schema["properties"].values()):
        part.pop("title", None)
    return schema


def _parsed(arguments: str) -> Json:
    try:
        values = parse_shallow(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise ToolError("the arguments must be a JSON object")
    return values
