"""The tools of an outside MCP server, made local so that every harness gets them the same way."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

import anyio
import mcp
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from pydantic import BaseModel, TypeAdapter

from pytest_vf.errors import Fault
from pytest_vf.interception.toolbox import LocalTool, ToolError
from pytest_vf.records.messages import Content, Json, Tool, image_part, simplest, text_part
from pytest_vf.sandbox.lines import JsonLines

_SDK: Any = mcp
_IS_VERSION_1 = not hasattr(mcp, "Client")
_MESSAGE = TypeAdapter[Any](types.JSONRPCMessage)
_START_SECONDS = 60
_DAY = 86400
_MODELS_MISTAKES = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


@asynccontextmanager
async def over_http(url: str, headers: dict[str, str], sse: bool) -> AsyncIterator[Any]:
    """Open the two streams of an MCP server at a URL."""
    if sse:
        async with sse_client(url, headers=headers, sse_read_timeout=_DAY) as legacy:
            yield legacy
        return
    library = import_module("httpx" if _IS_VERSION_1 else "httpx2")
    async with (
        library.AsyncClient(headers=headers, timeout=library.Timeout(None, connect=10)) as http,
        streamable_http_client(url, http_client=http) as streams,
    ):
        yield streams


@asynccontextmanager
async def over_stdio(lines: JsonLines) -> AsyncIterator[Any]:
    """Open the two streams of an MCP server that runs as a process."""
    to_client, from_server = anyio.create_memory_object_stream[SessionMessage]()
    to_server, from_client = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with to_client, suppress(anyio.BrokenResourceError):
            while (message := await lines.receive()) is not None:
                with suppress(ValueError):
                    await to_client.send(SessionMessage(_MESSAGE.validate_python(message)))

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
    """Connect to a server, and return its tools. They work until `stack` unwinds.

    The client lives in a task of its own, since a broken connection cancels the task that opened it.
    """
    ready: asyncio.Future[list[LocalTool]] = asyncio.get_running_loop().create_future()

    async def hold() -> None:
        async with _client_on(transport) as client:
            ready.set_result([_local(client, tool, name) async for tool in _listed(client)])
            await asyncio.Event().wait()

    holder: asyncio.Task[Any] = asyncio.create_task(hold())
    stack.push_async_callback(_end, holder)
    await asyncio.wait([ready, holder], timeout=_START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    if not ready.done():
        cause = _innermost(holder.exception()) if holder.done() else f"no answer in {_START_SECONDS} s"
        raise Fault("task", f"The MCP server {name} did not start: {cause}")
    return ready.result()


@asynccontextmanager
async def _client_on(transport: Any) -> AsyncIterator[Any]:
    if _IS_VERSION_1:
        async with transport as streams, mcp.ClientSession(*streams[:2]) as session:
            await session.initialize()
            yield session
    else:
        async with mcp.Client(transport) as client:
            yield client


async def _end(holder: asyncio.Task[Any]) -> None:
    holder.cancel()
    await asyncio.gather(holder, return_exceptions=True)


async def _listed(client: Any) -> AsyncIterator[Json]:
    cursor = None
    while True:
        page = _as_json(await client.list_tools(cursor=cursor))
        for tool in page["tools"]:
            yield tool
        cursor = page.get("nextCursor")
        if not cursor:
            return


def _local(client: Any, tool: Json, server: str) -> LocalTool:
    return LocalTool(Tool.model_validate(tool), partial(_call, client, tool["name"], server))


async def _call(client: Any, tool: str, server: str, arguments: Json) -> Content:
    try:
        result = _as_json(await client.call_tool(tool, arguments))
    except Exception as error:
        protocol_error = _SDK.McpError if _IS_VERSION_1 else _SDK.MCPError
        if isinstance(error, protocol_error) and error.error.code in _MODELS_MISTAKES:
            raise ToolError(error.error.message) from None
        raise Fault("task", f"The MCP server {server} broke: {_innermost(error)}") from None
    parts = list(map(_part, result["content"]))
    structured = result.get("structuredContent")
    if result.get("isError"):
        raise ToolError("\n".join(part.get("text", "") for part in parts))
    return simplest(parts) or ("" if structured is None else json.dumps(structured))


def _as_json(result: BaseModel) -> Json:
    """Return a result as JSON, since the two versions of the SDK name their attributes differently."""
    return result.model_dump(mode="json", by_alias=True, exclude_none=True)


def _part(block: Json) -> Json:
    if block["type"] == "image":
        return image_part(f"data:{block['mimeType']};base64,{block['data']}")
    return text_part(block["text"] if block["type"] == "text" else json.dumps(block, ensure_ascii=False))


def _innermost(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}"
