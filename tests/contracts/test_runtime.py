"""What every runtime promises. To add one, add its name and settings to SETTINGS."""

import asyncio
import os
import secrets
import tracemalloc
from contextlib import asynccontextmanager

import psutil
import pytest

from pytest_vf.agents import process
from pytest_vf.agents.registry import installed, runtime_class
from support import sandboxes

SETTINGS = {
    "subprocess": {},
    "docker": {"image": sandboxes.PYTHON},
    "docker-busybox-nonroot": {
        "image": sandboxes.BUSYBOX,
        "relay_image": sandboxes.PYTHON,
        "user": "1234:1234",
    },
}


@asynccontextmanager
async def started(kind, program=None, **more):
    name = kind.partition("-")[0]
    if name == "docker":
        sandboxes.engine()
    cls = runtime_class(name)
    runtime = cls(cls.Settings(**SETTINGS[kind] | more))
    try:
        await runtime.prepare()
        runtime.offered = await runtime.start([program] if program else [])
        yield runtime
    finally:
        await runtime.stop()


@pytest.fixture(params=SETTINGS)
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
    result = await runtime.run(f"echo begun; {escapes} sleep 2; touch late", timeout=1)
    assert (result.timed_out, result.exit_code, result.stdout) == (True, 124, "begun\n")
    await asyncio.sleep(1.5)
    listing = (await runtime.run("ls; cat /proc/[0-9]*/cmdline")).stdout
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
        assert (await runtime.run(runtime.offered)).stdout == "agent\n"
        assert not runtime.isolated or (await runtime.run(["rm", *runtime.offered])).exit_code


async def test_a_deleted_working_folder_is_no_fault(runtime):
    await runtime.run('rm -rf "$PWD"')
    assert (await runtime.run("cat gone")).exit_code
