"""The tools of an outside MCP server, made local so that every harness gets them the same way."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from pytest_vf.errors import Fault
from pytest_vf.interception.toolbox import LocalTool, ToolError
from pytest_vf.records.messages import Content, Json, Tool, image_part, simplest, text_part
from pytest_vf.sandbox.lines import JsonLines

_START_SECONDS, _DAY = 60, 86400
_MODELS_MISTAKES = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


@asynccontextmanager
async def over_http(url: str, key: str | None, sse: bool) -> AsyncIterator[Any]:
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    if sse:
        async with sse_client(url, headers=headers, sse_read_timeout=_DAY) as legacy:
            yield legacy
        return
    async with (
        httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(None, connect=10)) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams


@asynccontextmanager
async def over_stdio(lines: JsonLines) -> AsyncIterator[Any]:
    to_client, from_server = anyio.create_memory_object_stream[SessionMessage]()
    to_server, from_client = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with to_client, suppress(anyio.BrokenResourceError):
            while (message := await lines.receive()) is not None:
                with suppress(ValueError):
                    await to_client.send(
                        SessionMessage(types.jsonrpc_message_adapter.validate_python(message))
                    )

    async def write() -> None:
        with from_client:
            async for sent in from_client:
                await lines.send(sent.message.model_dump(mode="json", by_alias=True, exclude_unset=True))

    pumps = [asyncio.create_task(read()), asyncio.create_task(write())]
    try:
        yield from_server, to_server
    finally:  # the process ends with its runtime
        for pump in pumps:
            pump.cancel()


async def connect(transport: Any, name: str, stack: AsyncExitStack) -> list[LocalTool]:
    """The client lives in a task of its own, since a broken connection cancels the task that opened it."""
    ready: asyncio.Future[list[LocalTool]] = asyncio.get_running_loop().create_future()

    async def hold() -> None:
        async with Client(transport) as client:
            ready.set_result([_local(client, tool, name) async for tool in _listed(client)])
            await asyncio.Event().wait()

    holder: asyncio.Task[Any] = asyncio.create_task(hold())
    stack.push_async_callback(_end, holder)
    await asyncio.wait([ready, holder], timeout=_START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    if not ready.done():
        cause = _innermost(holder.exception()) if holder.done() else f"no answer in {_START_SECONDS} s"
        raise Fault("task", f"The MCP server {name} did not start: {cause}")
    return ready.result()


async def _end(holder: asyncio.Task[Any]) -> None:
    holder.cancel()
    await asyncio.gather(holder, return_exceptions=True)


async def _listed(client: Client) -> AsyncIterator[types.Tool]:
    cursor = None
    while True:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            yield tool
        if not (cursor := page.next_cursor):
            return


def _local(client: Client, tool: types.Tool, server: str) -> LocalTool:
    spec = Tool(name=tool.name, description=tool.description or "", parameters=tool.input_schema)
    return LocalTool(spec, partial(_call, client, tool.name, server))


async def _call(client: Client, tool: str, server: str, arguments: Json) -> Content:
    try:
        result = await client.call_tool(tool, arguments)
    except Exception as error:
        if isinstance(error, MCPError) and error.code in _MODELS_MISTAKES:
            raise ToolError(error.message) from None
        raise Fault("task", f"The MCP server {server} broke: {_innermost(error)}") from None
    parts = list(map(_part, result.content))
    if result.is_error:
        raise ToolError("\n".join(part.get("text", "") for part in parts))
    return simplest(parts) or (
        "" if result.structured_content is None else json.dumps(result.structured_content)
    )


def _part(block: types.ContentBlock) -> Json:
    if isinstance(block, types.ImageContent):
        return image_part(f"data:{block.mime_type};base64,{block.data}")
    return text_part(
        block.text if isinstance(block, types.TextContent) else block.model_dump_json(exclude_none=True)
    )


def _innermost(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"
