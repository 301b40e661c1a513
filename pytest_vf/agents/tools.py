"""Tools that run in this process, and the loop that offers them to a model."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ValidationError

from pytest_vf.agents.harness import Session
from pytest_vf.config.base import explain
from pytest_vf.records.messages import Content, Message, Tool, ToolCall


class ToolError(Exception):
    """The call did not work. The model is told why, and the episode goes on."""


@dataclass(frozen=True)
class LocalTool:
    name: str
    description: str
    parameters: type[BaseModel]
    function: Callable[[Any], Awaitable[Content]]
    """Takes an instance of `parameters`."""

    @property
    def spec(self) -> Tool:
        schema = self.parameters.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        return Tool(name=self.name, description=self.description, parameters=schema)

    async def call(self, arguments: str) -> Content:
        try:
            values = self.parameters.model_validate(json.loads(arguments.strip() or "{}"))
        except ValidationError as error:
            raise ToolError(f"wrong arguments: {'; '.join(explain(error, self.parameters))}") from None
        except (ValueError, RecursionError) as error:
            raise ToolError(f"the arguments are not valid JSON: {error}") from None
        return await self.function(values)


async def converse(session: Session, messages: list[Message], tools: Sequence[LocalTool]) -> None:
    """Call the model, and the tools that it calls, until it answers without one."""
    by_name, specs = {tool.name: tool for tool in tools}, [tool.spec for tool in tools]
    session.history += messages
    while True:
        reply = await session.complete(session.history, specs)
        session.history.append(reply)
        if not reply.tool_calls:
            return
        for call in reply.tool_calls:  # in order, since they may share state
            session.history.append(await _answer(call, by_name))


async def _answer(call: ToolCall, tools: dict[str, LocalTool]) -> Message:
    try:
        if call.name not in tools:
            raise ToolError(
                f"there is no tool named {call.name!r}. The tools are: {', '.join(tools) or 'none'}"
            )
        return Message(role="tool", tool_call_id=call.id, content=await tools[call.name].call(call.arguments))
    except ToolError as error:
        return Message(role="tool", tool_call_id=call.id, content=str(error), is_error=True)
