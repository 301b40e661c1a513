from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

import pytest_vf as vf


@pytest.mark.parametrize("sse", [False, True])
async def test_a_server_gets_its_headers(sse):
    seen = []

    async def refuse(request):
        seen.append(request.headers.get("X-Team"))
        return web.Response(status=401)

    app = web.Application()
    app.router.add_route("*", "/mcp", refuse)
    async with TestServer(app) as server:
        toolset = vf.McpServer(url=str(server.make_url("/mcp")), sse=sse, headers={"X-Team": "red"})
        with pytest.raises(vf.Fault):
            async with AsyncExitStack() as stack:
                await toolset.connect(None, stack)
    assert set(seen) == {"red"}
