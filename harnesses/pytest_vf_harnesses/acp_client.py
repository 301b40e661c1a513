"""One conversation with a program that speaks the Agent Client Protocol."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

import acp
from acp import schema

import pytest_vf as vf
from pytest_vf.extend import JsonLines, split_data_url

_TOOL_SECONDS = 10


class _Permissive:
    """The sandbox is the guard. No file or terminal is offered, so the agent uses its own."""

    async def request_permission(self, options: list[schema.PermissionOption], **_: Any) -> Any:
        allowing = sorted(
            (o for o in options if o.kind.startswith("allow")), key=lambda o: o.kind != "allow_once"
        )
        if not allowing:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        chosen = schema.AllowedOutcome(outcome="selected", option_id=allowing[0].option_id)
        return schema.RequestPermissionResponse(outcome=chosen)

    async def session_update(self, **_: Any) -> None:
        """Interception already has all that matters."""


async def take_turn(
    session: vf.Session,
    message: vf.Message,
    argv: Sequence[str],
    env: Mapping[str, str],
    meta: Mapping[str, Any],
) -> None:
    """The program is started for the first turn, and lives as long as the conversation."""
    if session.state is None:
        process = await session.runtime.spawn(argv, env=env)
        session.cleanup.push_async_callback(process.kill)
        session.state = _Conversation(JsonLines(process), meta)
        session.cleanup.push_async_callback(session.state.connection.close)
    try:
        await session.state.say(session, message)
    except (acp.RequestError, ConnectionError) as error:
        said = f"{error} {getattr(error, 'data', None) or ''}\n{session.state.lines.stderr}"
        raise vf.Fault("harness", f"The agent's program failed: {said}".strip()) from None
    if session.lacks_tools:
        raise vf.Fault("harness", "The agent's program never fetched the task's tools.")


async def _wait_for_tools(session: vf.Session) -> None:
    """Some agents fetch them in the background, and would make their first request without them."""
    for _ in range(_TOOL_SECONDS * 2):
        if not session.lacks_tools:
            break
        await asyncio.sleep(0.5)
    if session.tools:
        await asyncio.sleep(1)  # for it to take them in, even if it fetched them before the session opened


class _Conversation:
    def __init__(self, lines: JsonLines, meta: Mapping[str, Any]) -> None:
        client: Any = _Permissive()
        self.lines = lines
        self.connection = acp.connect_to_agent(client, lines)
        self._id: str | None = None
        self._meta, self._takes_images = meta, False

    async def say(self, session: vf.Session, message: vf.Message) -> None:
        if self._id is None:
            self._id = await self._open(session)
            await _wait_for_tools(session)
        if message.images and not self._takes_images:
            raise vf.Fault("harness", "This agent takes no images.")
        await self.connection.prompt(session_id=self._id, prompt=[_block(part) for part in message.parts])

    async def _open(self, session: vf.Session) -> str:
        able = (await self.connection.initialize(protocol_version=acp.PROTOCOL_VERSION)).agent_capabilities
        self._takes_images = bool(able and able.prompt_capabilities and able.prompt_capabilities.image)
        servers: list[Any] = []
        if url := await session.mcp_url():
            if not (able and able.mcp_capabilities and able.mcp_capabilities.http):
                raise vf.Fault("harness", "This agent takes no MCP server over HTTP, and so no tools.")
            servers.append(schema.HttpMcpServer(type="http", name=session.mcp_name, url=url, headers=[]))
        return (
            await self.connection.new_session(cwd=session.runtime.workdir, mcp_servers=servers, **self._meta)
        ).session_id


def _block(part: Mapping[str, Any]) -> Any:
    if part["type"] == "text":
        is_command = part["text"].lstrip().startswith("/")  # which an invisible character prevents
        return schema.TextContentBlock(type="text", text="\u2060" * is_command + part["text"])
    if (inline := split_data_url(part["image_url"]["url"])) is None:
        raise vf.Fault("harness", "This agent takes an image only as a data: URL.")
    return schema.ImageContentBlock(type="image", data=inline[1], mime_type=inline[0])
