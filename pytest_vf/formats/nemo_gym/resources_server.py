"""One episode's connection to a resources server."""

import json
from contextlib import AsyncExitStack
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import quote

from pydantic import Field, PrivateAttr

from pytest_vf.config.secrets import public_url
from pytest_vf.errors import Fault
from pytest_vf.interception.toolbox import LocalTool
from pytest_vf.models.certificates import certificates_for
from pytest_vf.records.messages import Json, Tool
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks.tools import RemoteToolset
from pytest_vf.threads import once

_OTHER_PROTOCOLS = {
    "tools": "makes its tools for each session",
    "obs": "makes the prompt for each session",
    "env_id": "expects Aviary's agent",
}
"""The keys of `seed_session` that are refused, since a model that is not given them would score 0."""
_SECONDS = 1800  # a verifier may wait for a judge


class Session(RemoteToolset):
    """One episode's state on the server, which knows it by a cookie."""

    url: str = Field(default="", exclude=True)
    row: Json = Field(default={}, exclude=True)
    tools: list[Tool] = Field(default=[], exclude=True)
    _http: Any = PrivateAttr(None)
    _reset: Json | None = PrivateAttr(None)

    @property
    def has_tools(self) -> bool:
        return bool(self.tools)

    @property
    def reset(self) -> Json | None:
        """What the server began with, if it is a game with `reset` and `step`."""
        return self._reset

    async def connect(self, runtime: Runtime | None, stack: AsyncExitStack) -> list[LocalTool]:
        import aiohttp

        jar = aiohttp.CookieJar(unsafe=True)  # or it would drop cookies from an IP address
        connector = aiohttp.TCPConnector(ssl=certificates_for(self.url))
        timeout = aiohttp.ClientTimeout(_SECONDS, sock_connect=10)
        http = aiohttp.ClientSession(connector=connector, cookie_jar=jar, timeout=timeout)
        self._http = await stack.enter_async_context(http)
        status, text = await self._post("seed_session", self.row)
        if status == 404:
            await self._start_game()
            return []
        seeded = self._read("seed_session", status, text)
        if not isinstance(seeded, dict):
            seeded = {}
        for key, what in _OTHER_PROTOCOLS.items():
            if seeded.get(key):
                problem = f"The resources server {what} (its seed_session gave `{key}`)"
                raise Fault("task", f"{problem}, which is not supported.", fatal=True)
        served = await self._over_mcp(seeded["mcp"], stack) if seeded.get("mcp") else []
        declared = (tool for tool in self.tools if all(tool.name != one.spec.name for one in served))
        return served + [LocalTool(tool, partial(self._use, tool.name)) for tool in declared]

    async def ask(self, route: str, body: Json) -> Any:
        return self._read(route, *await self._post(route, body))

    async def _start_game(self) -> None:
        status, text = await self._post("reset", self.row)
        if status == 404:
            problem = f"{public_url(self.url)} has neither /seed_session nor /reset."
            advice = "Check taskset.server. For OpenEnv's own server, use --vf-format=openenv."
            raise Fault("task", f"{problem} {advice}", fatal=True)
        self._reset = self._read("reset", status, text)

    async def _over_mcp(self, server: Json, stack: AsyncExitStack) -> list[LocalTool]:
        await once(import_module, "pytest_vf.agents.mcp_client")
        from pytest_vf.agents.mcp_client import connect, over_http

        url = f"{self.url}/{server.get('url_path', 'mcp').lstrip('/')}"
        return await connect(over_http(url, server.get("headers", {}), sse=False), public_url(url), stack)

    def _read(self, route: str, status: int, text: str) -> Any:
        try:
            if status == 200:
                return json.loads(text)
        except ValueError:
            pass
        raise Fault("task", f"{public_url(self.url)}/{route} gave HTTP {status}: {text[:500]}")

    async def _use(self, name: str, arguments: Json) -> str:
        """Call a tool. As in NeMo Gym, the model sees a reply of any status, unless a gateway failed."""
        status, text = await self._post(quote(name, safe=""), arguments)
        if status in (502, 503, 504):
            raise Fault("task", f"{public_url(self.url)}/{name} gave HTTP {status}.")
        return text

    async def _post(self, route: str, body: Json) -> tuple[int, str]:
        import aiohttp

        try:
            async with self._http.post(f"{self.url}/{route}", json=body, allow_redirects=False) as reply:
                return reply.status, await reply.text(errors="replace")
        except (aiohttp.ClientError, TimeoutError) as error:
            is_dead = isinstance(error, aiohttp.ClientConnectorError)
            problem = f"The resources server at {public_url(self.url)} failed ({type(error).__name__})."
            raise Fault("task", f"{problem} Check taskset.server.", fatal=is_dead) from None
