"""One conversation with a program that speaks the Agent Client Protocol."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import acp
from acp import schema

import pytest_vf as vf
from pytest_vf.extend import JsonLines
from pytest_vf_harnesses.prompt_files import inline_image

_TOOL_SECONDS = 10


class _Permissive:
    """Our side of the protocol. It allows all that the agent asks, since the sandbox is the guard.

    It offers no files and no terminal, so the agent uses its own.
    """

    async def request_permission(self, options: list[schema.PermissionOption], **_: Any) -> Any:
        allowing = [option for option in options if option.kind.startswith("allow")]
        allowing.sort(key=lambda option: option.kind != "allow_once")
        if not allowing:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        chosen = schema.AllowedOutcome(outcome="selected", option_id=allowing[0].option_id)
        return schema.RequestPermissionResponse(outcome=chosen)

    async def session_update(self, **_: Any) -> None:
        """Ignore the agent's reports, since its model calls are recorded on their way."""


async def take_turn(
    session: vf.Session,
    message: vf.Message,
    argv: Sequence[str],
    env: Mapping[str, str],
    meta: Mapping[str, Any],
    offers_tools: bool,
    blames_the_model: Collection[str],
) -> None:
    """Play one turn. The program is started for the first, and lives as long as the conversation."""
    if session.state is None:
        process = await session.spawn(argv, env)
        session.cleanup.push_async_callback(process.kill)
        session.state = _Conversation(JsonLines(process), meta, offers_tools)
        session.cleanup.push_async_callback(session.state.connection.close)
    try:
        await session.state.say(session, message)
    except (acp.RequestError, ConnectionError) as error:
        problem = f"{error} {getattr(error, 'data', None) or ''}"
        if not any(words in problem for words in blames_the_model):
            details = f"{problem}\n{session.state.lines.stderr}"
            raise vf.Fault("harness", f"The agent's program failed: {details}".strip()) from None
    if session.lacks_tools:
        raise vf.Fault("harness", "The agent's program never fetched the task's tools.")


async def _wait_for_tools(session: vf.Session) -> None:
    """Wait for the agent to fetch the task's tools. Some would make their first request without them."""
    for _ in range(_TOOL_SECONDS * 2):
        if not session.lacks_tools:
            break
        await asyncio.sleep(0.5)
    if session.tools:
        await asyncio.sleep(1)  # for it to take them in, even if it fetched them before the session opened


class _Conversation:
    def __init__(self, lines: JsonLines, meta: Mapping[str, Any], offers_tools: bool) -> None:
        client: Any = _Permissive()
        self.lines = lines
        self.connection = acp.connect_to_agent(client, lines)
        self._id: str | None = None
        self._meta = meta
        self._offers_tools = offers_tools
        self._takes_images = False

    @property
    def is_open(self) -> bool:
        """Whether the agent has given us a session."""
        return self._id is not None

    async def say(self, session: vf.Session, message: vf.Message) -> None:
        if self._id is None:
            self._id = await self._open(session)
            await _wait_for_tools(session)
        if message.images and not self._takes_images:
            raise vf.Fault("harness", "This agent takes no images.")
        await self.connection.prompt(session_id=self._id, prompt=[_block(part) for part in message.parts])

    async def _open(self, session: vf.Session) -> str:
        """Open an ACP session, and return its id."""
        greeting = await self.connection.initialize(protocol_version=acp.PROTOCOL_VERSION)
        can = greeting.agent_capabilities
        self._takes_images = bool(can and can.prompt_capabilities and can.prompt_capabilities.image)
        servers: list[Any] = []
        if self._offers_tools and (url := await session.mcp_url()):
            if not (can and can.mcp_capabilities and can.mcp_capabilities.http):
                raise vf.Fault("harness", "This agent takes no MCP server over HTTP, and so no tools.")
            servers.append(schema.HttpMcpServer(type="http", name=session.mcp_name, url=url, headers=[]))
        opened = await self.connection.new_session(
            cwd=session.runtime.workdir, mcp_servers=servers, **self._meta
        )
        return opened.session_id


def _block(part: Mapping[str, Any]) -> Any:
    if part["type"] == "text":
        text = part["text"]
        if text.lstrip().startswith("/"):  # an invisible character keeps it from being run as a command
            text = f"\u2060{text}"
        return schema.TextContentBlock(type="text", text=text)
    media_type, data = inline_image(part["image_url"]["url"])
    return schema.ImageContentBlock(type="image", data=data, mime_type=media_type)
