"""An outside MCP server as a toolset."""

import os
import re
from contextlib import AsyncExitStack
from importlib import import_module
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, field_serializer, field_validator, model_validator

from pytest_vf.config.secrets import public_url, remember, remember_credentials
from pytest_vf.errors import Fault
from pytest_vf.interception.toolbox import LocalTool
from pytest_vf.sandbox.lines import JsonLines
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks.tools import RemoteToolset
from pytest_vf.threads import once

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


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
    headers: dict[str, str] = Field(default={}, exclude=True, repr=False)
    """Further HTTP headers. They may hold keys, so they are not recorded."""
    command: str | list[str] | None = None
    """A stdio server, which is started in the task's runtime after `setup`."""

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give a url or a command")
        if self.headers and self.command:
            raise ValueError("only a server with a url takes headers")
        return self

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        remember_credentials("", headers, {})
        for name, value in headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise ValueError(
                    f"{name!r} must be an HTTP header's name, with one line of ASCII as its value"
                )
        return headers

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
        headers = {name.lower(): value for name, value in self.headers.items()}
        if key:
            headers["authorization"] = f"Bearer {key}"
        return headers
