"""An outside MCP server as a toolset."""

import os
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Self
from urllib.parse import urlsplit

from pydantic import field_serializer, model_validator

from pytest_vf.config.secrets import public_url, remember
from pytest_vf.errors import Fault
from pytest_vf.interception.toolbox import LocalTool
from pytest_vf.sandbox.lines import JsonLines
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks.tools import RemoteToolset
from pytest_vf.threads import once


class McpServer(RemoteToolset):
    """The tools of an outside MCP server.

    Each episode has a connection of its own.

        class Lookup(vf.Task):
            wiki: vf.McpServer = vf.McpServer(url="http://localhost:8000/mcp")
    """

    url: str | None = None
    """A streamable HTTP endpoint, which is reached from the host."""
    in_runtime: bool = False
    """Whether `url` is instead that of a server inside the runtime."""
    sse: bool = False
    """Whether it speaks the older HTTP and SSE transport."""
    api_key_env: str | None = None
    """The variable that holds its bearer token."""
    command: str | list[str] | None = None
    """A stdio server, which is started in the task's runtime after `setup`."""

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give a url or a command")
        return self

    @field_serializer("url")
    def _without_secrets(self, url: str | None) -> str | None:
        return url and public_url(url)

    @property
    def needs_runtime(self) -> bool:
        """Whether the server runs inside the task's runtime."""
        return self.in_runtime or self.command is not None

    async def connect(self, runtime: Runtime | None, stack: AsyncExitStack) -> list[LocalTool]:
        """Connect to the server and return its tools. The connection ends when `stack` closes."""
        await once(import_module, "pytest_vf.agents.mcp_client")
        from pytest_vf.agents.mcp_client import connect, over_http, over_stdio

        if self.needs_runtime and runtime is None:
            raise Fault("task", "An MCP server in the runtime must be a field of the task before `setup`.")
        if self.url:
            url = urlsplit(self.url)
            if runtime and self.in_runtime:
                port = await runtime.expose(url.port or 80)
                url = url._replace(netloc=f"127.0.0.1:{port}")
            transport = over_http(url.geturl(), self._headers(), self.sse)
            return await connect(transport, public_url(self.url), stack)
        assert runtime
        assert self.command is not None
        argv = ["sh", "-c", self.command] if isinstance(self.command, str) else self.command
        lines = JsonLines(await runtime.spawn(argv))
        try:
            return await connect(over_stdio(lines), repr(self.command), stack)
        except Fault as fault:
            raise Fault(fault.kind, f"{fault}\n{lines.stderr}".strip()) from None

    def _headers(self) -> dict[str, str]:
        key = os.environ.get(self.api_key_env or "", "").strip()
        if self.api_key_env and not key:
            raise Fault("task", f"The MCP server needs a key: set {self.api_key_env}.", fatal=True)
        remember(key)
        return {"Authorization": f"Bearer {key}"} if key else {}
