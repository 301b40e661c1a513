"""What every runtime promises. To add one, add its name and settings to SETTINGS."""

import asyncio
import os
import secrets
import tracemalloc
from contextlib import asynccontextmanager, suppress

import aiohttp
import psutil
import pytest

from pytest_vf.agents.registry import installed, runtime_class
from pytest_vf.sandbox import process
from support import sandboxes

SETTINGS = {
    "subprocess": dict,
    "bubblewrap": sandboxes.bubblewrap,
    "docker": sandboxes.in_docker,
    "docker-busybox-nonroot": lambda: sandboxes.in_docker(
        image=sandboxes.BUSYBOX, relay_image=sandboxes.PYTHON, user="1234:1234"
    ),
    "podman": sandboxes.podman,
    "podman-nonroot": lambda: sandboxes.podman() | {"user": "1234:1234"},
    "apptainer": sandboxes.apptainer,
}


@asynccontextmanager
async def started(kind, *programs, **more):
    async def install(platform):
        return programs

    cls = runtime_class(kind.partition("-")[0])
    async with cls(cls.Settings(**SETTINGS[kind]() | more)).running(install) as runtime:
        yield runtime


@pytest.fixture(
    params=[pytest.param(k, marks=[pytest.mark.slow] * k.startswith(("podman", "app"))) for k in SETTINGS]
)
def kind(request):
    return request.param


@pytest.fixture
async def runtime(kind):
    async with started(kind, env={"OWN": "1"}) as runtime:
        yield runtime


def sleepers(mark):
    """Seen from the host, which on a local engine also sees into containers."""
    found = psutil.process_iter(["cmdline", "status"])
    return [p for p in found if p.info["cmdline"] == ["sleep", mark] and p.info["status"] != "zombie"]


def unique_seconds():
    return str(10**6 + secrets.randbelow(10**6))


def test_every_installed_runtime_is_under_contract():
    assert set(installed("runtime")) <= set(SETTINGS)


async def test_commands(runtime):
    result = await runtime.run("echo out; echo err >&2; exit 3")
    assert (result.exit_code, result.stdout, result.stderr, result.timed_out) == (3, "out\n", "err\n", False)
    assert (await runtime.run(["printf", "%s|", "a b", "$HOME", "'\xe9"])).stdout == "a b|$HOME|'\xe9|"
    assert (
        await runtime.run("echo $OWN$MORE; pwd; cat", env={"MORE": "2"})
    ).stdout == f"12\n{runtime.workdir}\n"
    assert (await runtime.run(["no-such-program"])).exit_code == 127
    assert (await runtime.run("kill -9 $$")).exit_code == 137
    assert (await runtime.run(r"printf 'a\377b'")).stdout == "a\ufffdb"
    assert (await runtime.run(f"x={'y' * 300_000}; echo ${{#x}}")).stdout == "300000\n"
    results = await asyncio.gather(*(runtime.run(f"echo {n}") for n in range(12)))
    assert [result.stdout for result in results] == [f"{n}\n" for n in range(12)]


async def test_streams(runtime):
    cat = await runtime.spawn(["cat"])
    await cat.write(b"ping")
    assert await cat.read() == ("stdout", b"ping")
    data, echoed = os.urandom(3 << 20), b""

    async def send():
        await cat.write(data)
        await cat.close_stdin()

    sending = asyncio.create_task(send())
    while piece := await cat.read():
        echoed += piece[1]
    await sending
    assert (echoed == data, await cat.wait()) == (True, 0)


async def test_files(runtime):
    data = os.urandom(1 << 20)
    await runtime.write("deep/er/a b.bin", data)
    assert await runtime.read("deep/er/a b.bin") == data
    made = await runtime.run(
        "echo hi > deep/er/new && : > 'deep/er/a b.bin' && ln -s deep/er/new link && mkfifo pipe"
    )
    assert (made.stderr, await runtime.read("link"), await runtime.read("deep/er/a b.bin")) == (
        "",
        b"hi\n",
        b"",
    )
    await runtime.write("link", "replaced")
    assert await runtime.read("deep/er/new") == b"hi\n"
    for path in ("absent", "pipe"):
        with pytest.raises(FileNotFoundError):
            await runtime.read(path)
    with pytest.raises(IsADirectoryError):
        await runtime.read("deep")
    await runtime.run("dd if=/dev/null of=huge bs=1048576 seek=300")
    with pytest.raises(OSError, match="Over the limit"):
        await runtime.read("huge")


async def test_folders(runtime, tmp_path):
    (tmp_path / "in/empty").mkdir(parents=True)
    (tmp_path / "in/tool").write_text("#!/bin/sh\necho ran")
    (tmp_path / "in/tool").chmod(0o755)
    await runtime.upload(tmp_path / "in")
    assert (
        await runtime.run("./tool && echo made > empty/file && ln -s /etc/passwd stolen")
    ).stdout == "ran\n"
    await runtime.download(".", tmp_path / "out")
    assert {str(path.relative_to(tmp_path / "out")) for path in tmp_path.glob("out/**/*")} == {
        "empty",
        "empty/file",
        "tool",
    }


async def test_a_timeout_kills_the_whole_tree_and_nothing_else(runtime):
    doomed, spared = unique_seconds(), unique_seconds()
    await runtime.run(f"sleep {spared} >/dev/null 2>&1 &")
    escapes = f"(setsid sleep {doomed} &); (env -i sleep {doomed} &); setsid env -i sleep {doomed} &"
    late = "until [ -e go ]; do sleep 0.05; done; touch late"
    result = await runtime.run(f"echo begun; {escapes} {late}", timeout=2)
    assert (result.timed_out, result.exit_code, result.stdout) == (True, 124, "begun\n")
    listing = (await runtime.run("touch go; sleep 0.5; ls; cat /proc/[0-9]*/cmdline")).stdout
    assert "late" not in listing.splitlines()
    assert (f"sleep\0{doomed}" in listing, f"sleep\0{spared}" in listing) == (False, True)


async def test_endless_output_is_capped_in_flat_memory(runtime, monkeypatch):
    monkeypatch.setattr(process, "FATAL_BYTES", 64 << 20)
    tracemalloc.start()
    result = await runtime.run("cat /dev/zero")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.truncated, result.exit_code) == (True, 137)
    assert "[output truncated" in result.stdout
    assert peak < 32 << 20


async def test_nothing_survives_and_nothing_leaks_in(kind, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "host-secret")
    mark = unique_seconds()
    async with started(kind) as runtime:
        result = await runtime.run(f"env; ls -A; setsid sleep {mark} >/dev/null 2>&1 &")
        assert "host-secret" not in result.stdout
        assert runtime.isolated or f"HOME={os.environ['HOME']}\n" not in result.stdout
    assert not sleepers(mark)
    assert runtime.isolated or not await asyncio.to_thread(os.path.exists, runtime.workdir)


async def test_a_port_of_the_host_is_reached(runtime):
    body = b"x" * (3 << 20)

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + body)
        await writer.drain()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{await runtime.reach(server.sockets[0].getsockname()[1])}/"
        python = f"python3 -c \"import urllib.request as u; print(len(u.urlopen('{url}').read()))\""
        command = f"if command -v python3 >/dev/null; then {python}; else wget -qO- {url} | wc -c; fi"
        results = await asyncio.gather(*(runtime.run(command, timeout=60) for _ in range(3)))
    assert [result.stdout.strip() for result in results] == [str(len(body))] * 3


async def test_a_program_is_offered(kind, tmp_path):
    (tmp_path / "agent").write_text("#!/bin/sh\necho agent")
    (tmp_path / "agent").chmod(0o755)
    async with started(kind, tmp_path / "agent") as runtime:
        assert (await runtime.run([*runtime.programs.values()])).stdout == "agent\n"
        assert not runtime.isolated or (await runtime.run(["rm", *runtime.programs.values()])).exit_code


async def test_a_deleted_working_folder_is_no_fault(runtime):
    await runtime.run('rm -rf "$PWD"')
    assert (await runtime.run("cat gone")).exit_code


FETCH = """
fetch() {
    if command -v python3 >/dev/null; then
        python3 -c "import urllib.request as u; print(u.urlopen('$1', timeout=9).read().decode(), end='')"
    else wget -qO- "$1"; fi 2>/dev/null || printf no
}
"""


async def test_a_server_inside_is_exposed(runtime):
    port = 20_000 + secrets.randbelow(10_000)
    await runtime.write("big", data := os.urandom(2 << 20))
    python = f"python3 -m http.server -b 127.0.0.1 {port}"
    await runtime.run(f"({python} || httpd -f -p 127.0.0.1:{port}) >/dev/null 2>&1 &")
    url = f"http://127.0.0.1:{await runtime.expose(port)}/big"
    async with asyncio.timeout(60), aiohttp.ClientSession() as http:
        while True:
            with suppress(aiohttp.ClientConnectionError):
                async with http.get(url) as reply:
                    assert await reply.read() == data
                    return
            await asyncio.sleep(0.1)


async def test_only_listed_hosts_are_reached_and_set_up_may_have_more(kind):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nyes")
        writer.close()

    cls = runtime_class(kind.partition("-")[0])
    if not cls.isolated:
        assert cls.cannot_provide(cls.Settings(network=["example.com"]))
        return
    async with await asyncio.start_server(answer, ["127.0.0.2", "127.0.0.3"], 0) as server:
        one, two = (":".join(map(str, socket.getsockname())) for socket in server.sockets)
        both = f"{FETCH}fetch http://{one}/; fetch http://{two}/"
        async with started(kind, network=[one], setup_network=[one, two]) as runtime:
            attempts = []
            runtime.on_connection = lambda *attempt: attempts.append(attempt)
            assert (await runtime.run(both)).stdout == "yesyes"
            await runtime.end_setup()
            assert (await runtime.run(both)).stdout == "yesno"
            assert (await runtime.run(f"unset http_proxy HTTP_PROXY; {both}")).stdout == "nono"
        assert attempts == [(one, True), (two, True), (one, True), (two, False)]


async def test_an_isolated_runtime_shows_no_file_of_ours(runtime):
    assert bool((await runtime.run(["cat", __file__])).exit_code) == runtime.isolated
