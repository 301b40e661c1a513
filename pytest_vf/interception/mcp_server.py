"""Answers one MCP request with one episode's tools. No state is kept between requests."""

import asyncio
import json
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from aiohttp import web
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from pytest_vf.interception.toolbox import Toolbox
from pytest_vf.records.messages import MCP_NAME, Json, Message, ToolCall, split_data_url

_Event = MutableMapping[str, Any]


async def respond(
    http: web.Request, toolbox: Toolbox, use: Callable[[ToolCall], Awaitable[Message]]
) -> web.Response:
    """Answer an MCP request by listing the tools of `toolbox`, or by passing a call to `use`."""

    async def list_tools(*_: Any) -> types.ListToolsResult:
        toolbox.was_listed = True
        tools = [
            {"name": t.name, "description": t.description, "inputSchema": t.parameters} for t in toolbox.specs
        ]
        return types.ListToolsResult.model_validate({"tools": tools})

    async def call_tool(name: str, arguments: Json | None) -> types.CallToolResult:
        result = await use(ToolCall(id="", name=name, arguments=json.dumps(arguments or {})))
        content = list(map(_block, result.parts))
        answer: Json = {"content": content, "isError": result.is_error}
        # Without this field, Gemini CLI fails on a text that is JSON but no object, such as a number.
        # Other programs would show it in place of the text.
        if "structured" in http.query:
            answer["structuredContent"] = {}
        return types.CallToolResult.model_validate(answer)

    server: Any
    if hasattr(Server, "call_tool"):  # mcp 1.x
        server = Server(MCP_NAME)
        server.request_handlers |= {
            types.ListToolsRequest: list_tools,
            types.CallToolRequest: lambda request: call_tool(request.params.name, request.params.arguments),
        }
    else:
        server = Server(
            MCP_NAME,
            on_list_tools=list_tools,
            on_call_tool=lambda _, params: call_tool(params.name, params.arguments),
        )
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        return await _through_asgi(http, manager.handle_request)


def _block(part: Json) -> Json:
    """Turn one part of a tool's result into MCP's content block."""
    if part["type"] == "image_url":
        text = part["image_url"]["url"]
        if inline := split_data_url(text):
            media_type, data = inline
            return {"type": "image", "mimeType": media_type, "data": data}
    else:
        text = part["text"]
    return {"type": "text", "text": text.encode(errors="replace").decode()}


async def _through_asgi(http: web.Request, app: Callable[..., Awaitable[None]]) -> web.Response:
    """Pass a request to the SDK's ASGI app. A server of its own would need a second way into each sandbox."""
    headers = [(name.lower(), value) for name, value in http.raw_headers]
    scope = {
        "type": "http",
        "method": http.method,
        "path": http.path,
        "query_string": b"",
        "headers": headers,
    }
    incoming: asyncio.Queue[_Event] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": await http.read()})
    sent: list[_Event] = []

    async def send(event: _Event) -> None:
        sent.append(event)

    await app(scope, incoming.get, send)
    start, *pieces = sent
    kind = dict(start["headers"]).get(b"content-type", b"application/json").decode()
    body = b"".join(piece.get("body", b"") for piece in pieces)
    return web.Response(status=start["status"], body=body, headers={"Content-Type": kind})
