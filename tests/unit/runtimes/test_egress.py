import asyncio
from contextlib import asynccontextmanager

import pytest

import pytest_vf as vf
from pytest_vf.sandbox.egress import Egress, is_listed
from support import sandboxes
from support.episodes import Echo, play


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        ("a.test", 443, True),
        ("a.test", 22, False),
        ("xa.test", 443, False),
        ("a.test.evil.test", 443, False),
        ("x.y.b.test", 80, True),
        ("b.test", 80, False),
        ("c.test", 8080, True),
        ("c.test", 80, False),
    ],
)
def test_the_list(host, port, allowed):
    assert is_listed(host, port, ["a.test", "*.b.test", "c.test:8080"]) == allowed


@asynccontextmanager
async def echoing():
    async def echo(reader, writer):
        while data := await reader.read(100):
            writer.write(data)
        writer.close()

    async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def tunnel(egress, target):
    reader, writer = await asyncio.open_connection("127.0.0.1", await egress.listen())
    writer.write(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    return (await reader.readuntil(b"\r\n\r\n")).split()[1], reader, writer


async def test_a_tunnel_is_cut_when_set_up_ends():
    async with echoing() as target:
        status, reader, writer = await tunnel(egress := Egress([target], lambda *_: None), target)
        writer.write(b"ping")
        assert (status, await reader.readexactly(4)) == (b"200", b"ping")
        egress.switch("none")
        assert await reader.read() == b""
        egress.close()


async def test_open_does_not_mean_this_machine():
    async with echoing() as target:
        egress = Egress("open", lambda *_: None)
        assert (await tunnel(egress, target))[0] == b"403"
        egress.close()


async def test_attempts_are_recorded(model):
    class Curious(Echo):
        async def setup(self, runtime):
            await runtime.run(fetch)

        async def correct(self, runtime):
            return "403" in (await runtime.run(fetch)).stderr

    sandboxes.bubblewrap()
    model.plays("x")
    host = model.url.split("/")[2]
    fetch = ["env", "no_proxy=", "python3", "-c", f"import urllib.request as u; u.urlopen('http://{host}/')"]
    task = Curious(prompt="x", sandbox=vf.Sandbox(setup_network=[host]))
    episode = await play(task, model, runtime="bubblewrap")
    assert episode.reward == 1
    assert [(c.host, c.phase, c.allowed) for c in episode.network] == [
        (host, "setup", True),
        (host, "run", False),
    ]
