"""The tests that every runtime must pass."""

import asyncio
import os
import secrets
import tracemalloc
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import wraps
from pathlib import Path
from typing import Any, ClassVar, ParamSpec, Protocol

import aiohttp
import psutil
import pytest

from pytest_vf.agents.registry import runtime_class
from pytest_vf.sandbox import process
from pytest_vf.sandbox.runtime import Platform, Runtime

P = ParamSpec("P")
_FETCH = """
fetch() {
    if command -v python3 >/dev/null; then
        python3 -c "import urllib.request as u; print(u.urlopen('$1', timeout=9).read().decode(), end='')"
    else wget -qO- "$1"; fi 2>/dev/null || printf no
}
"""


class Start(Protocol):
    def __call__(self, *programs: Path, **settings: object) -> AbstractAsyncContextManager[Runtime]: ...


def on_a_loop(test: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """Turn a coroutine into a plain test, so that the contract needs no async plugin."""

    @wraps(test)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        asyncio.run(test(*args, **kwargs))

    return run


class RuntimeContract:
    """The tests of a runtime, to be subclassed. The image needs python3, or else busybox's wget and httpd.

    class TestMine(RuntimeContract):
        runtime = "mine"
    """

    runtime: ClassVar[str]
    """The name of its entry point."""

    @pytest.fixture
    def runtime_settings(self) -> dict[str, Any]:
        """Override it to give the keys of `[runtimes.NAME]`."""
        return {}

    @pytest.fixture
    def started(self, runtime_settings: dict[str, Any]) -> Start:
        def started(*programs: Path, **settings: object) -> AbstractAsyncContextManager[Runtime]:
            async def install(platform: Platform) -> Sequence[Path]:
                return programs

            kind = runtime_class(self.runtime)
            return kind(kind.Settings.model_validate(runtime_settings | settings)).running(install)

        return started

    @on_a_loop
    async def test_commands(self, started: Start) -> None:
        async with started(env={"OWN": "1"}) as runtime:
            result = await runtime.run("echo out; echo err >&2; exit 3")
            assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")
            assert not result.timed_out
            result = await runtime.run(["printf", "%s|", "a b", "$HOME", "'\xe9"])
            assert result.stdout == "a b|$HOME|'\xe9|"
            result = await runtime.run("echo $OWN$MORE; pwd; cat", env={"MORE": "2"})
            assert result.stdout == f"12\n{runtime.workdir}\n"
            assert (await runtime.run(["no-such-program"])).exit_code == 127
            assert (await runtime.run("kill -9 $$")).exit_code == 137
            assert (await runtime.run(r"printf 'a\377b'")).stdout == "a\ufffdb"
            assert (await runtime.run(f"x={'y' * 300_000}; echo ${{#x}}")).stdout == "300000\n"
            results = await asyncio.gather(*(runtime.run(f"echo {n}") for n in range(12)))
            assert [result.stdout for result in results] == [f"{n}\n" for n in range(12)]

    @on_a_loop
    async def test_streams(self, started: Start) -> None:
        async with started() as runtime:
            cat = await runtime.spawn(["cat"])
            await cat.write(b"ping")
            assert await cat.read() == ("stdout", b"ping")
            data = os.urandom(3 << 20)
            echoed = b""

            async def send() -> None:
                await cat.write(data)
                await cat.close_stdin()

            sending = asyncio.create_task(send())
            while piece := await cat.read():
                echoed += piece[1]
            await sending
            assert (echoed == data, await cat.wait()) == (True, 0)

    @on_a_loop
    async def test_files(self, started: Start) -> None:
        async with started() as runtime:
            data = os.urandom(1 << 20)
            await runtime.write("deep/er/a b.bin", data)
            assert await runtime.read("deep/er/a b.bin") == data
            made = await runtime.run(
                "echo hi > deep/er/new && : > 'deep/er/a b.bin' && ln -s deep/er/new link && mkfifo pipe"
            )
            assert made.stderr == ""
            assert await runtime.read("link") == b"hi\n"
            assert await runtime.read("deep/er/a b.bin") == b""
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

    @on_a_loop
    async def test_folders(self, started: Start, tmp_path: Path) -> None:
        async with started() as runtime:
            (tmp_path / "in/empty").mkdir(parents=True)
            (tmp_path / "in/tool").write_text("#!/bin/sh\necho ran")
            (tmp_path / "in/tool").chmod(0o755)
            await runtime.upload(tmp_path / "in")
            result = await runtime.run("./tool && echo made > empty/file && ln -s /etc/passwd stolen")
            assert result.stdout == "ran\n"
            await runtime.download(".", tmp_path / "out")
        found = (tmp_path / "out").rglob("*")
        assert {str(path.relative_to(tmp_path / "out")) for path in found} == {"empty", "empty/file", "tool"}

    @on_a_loop
    async def test_a_timeout_kills_the_whole_tree_and_nothing_else(self, started: Start) -> None:
        async with started() as runtime:
            doomed = _unique_seconds()
            spared = _unique_seconds()
            await runtime.run(f"sleep {spared} >/dev/null 2>&1 &")
            escapes = f"(setsid sleep {doomed} &); (env -i sleep {doomed} &); setsid env -i sleep {doomed} &"
            late = "until [ -e go ]; do sleep 0.05; done; touch late"
            result = await runtime.run(f"echo begun; {escapes} {late}", timeout=2)
            assert (result.timed_out, result.exit_code, result.stdout) == (True, 124, "begun\n")
            listing = (await runtime.run("touch go; sleep 0.5; ls; cat /proc/[0-9]*/cmdline")).stdout
            assert "late" not in listing.splitlines()
            assert f"sleep\0{doomed}" not in listing
            assert f"sleep\0{spared}" in listing

    @on_a_loop
    async def test_a_background_process_lives_on_and_may_print(self, started: Start) -> None:
        async with started() as runtime:
            chatter = "until [ -e go ]; do sleep 0.05; done; seq 50000 && seq 50000 >&2 && touch lived"
            result = await runtime.run(f"({chatter}) & echo out; echo err >&2; exit 3")
            assert (result.exit_code, result.stdout, result.stderr) == (3, "out\n", "err\n")
            waiting = await runtime.run("touch go; until [ -e lived ]; do sleep 0.05; done", timeout=30)
            assert not waiting.timed_out

    @on_a_loop
    async def test_endless_output_is_capped_in_flat_memory(
        self, started: Start, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        async with started() as runtime:
            monkeypatch.setattr(process, "FATAL_BYTES", 64 << 20)
            tracemalloc.start()
            result = await runtime.run("cat /dev/zero")
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert (result.truncated, result.exit_code) == (True, 137)
            assert "[output truncated" in result.stdout
            assert peak < 32 << 20

    @on_a_loop
    async def test_nothing_survives_and_nothing_leaks_in(
        self, started: Start, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("OPENAI_API_KEY", "host-secret")
        mark = _unique_seconds()
        async with started() as runtime:
            result = await runtime.run(f"env; ls -A; setsid sleep {mark} >/dev/null 2>&1 &")
            assert "host-secret" not in result.stdout
            assert runtime.isolated or f"HOME={os.environ['HOME']}\n" not in result.stdout
        async with asyncio.timeout(60):
            while runtime.remote and _sleepers(mark):  # noqa: ASYNC110 (a platform removes it in its own time)
                await asyncio.sleep(0.1)
        assert not _sleepers(mark)
        assert runtime.isolated or not await asyncio.to_thread(os.path.exists, runtime.workdir)

    @on_a_loop
    async def test_a_port_of_the_host_is_reached(self, started: Start) -> None:
        async with started() as runtime:
            body = b"x" * (3 << 20)

            async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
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

    @on_a_loop
    async def test_a_program_is_offered_and_no_episode_can_spoil_it(
        self, started: Start, tmp_path: Path
    ) -> None:
        (tmp_path / "agent").write_text("#!/bin/sh\necho agent")
        (tmp_path / "agent").chmod(0o755)
        for _ in range(2):
            async with started(tmp_path / "agent") as runtime:
                assert (await runtime.run([*runtime.programs.values()])).stdout == "agent\n"
                if runtime.isolated:
                    await runtime.run(["sh", "-c", 'echo exit > "$0"; rm "$0"', *runtime.programs.values()])

    @on_a_loop
    async def test_a_deleted_working_folder_is_no_fault(self, started: Start) -> None:
        async with started() as runtime:
            await runtime.run('rm -rf "$PWD"')
            assert (await runtime.run("cat gone")).exit_code

    @on_a_loop
    async def test_a_server_inside_is_exposed(self, started: Start) -> None:
        async with started() as runtime:
            port = 20_000 + secrets.randbelow(10_000)
            data = os.urandom(2 << 20)
            await runtime.write("big", data)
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

    @on_a_loop
    async def test_only_listed_hosts_are_reached_and_set_up_may_have_more(self, started: Start) -> None:
        async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.0 200 OK\r\n\r\nyes")
            writer.close()

        cls = runtime_class(self.runtime)
        if not cls.isolated:
            assert cls.cannot_provide(cls.Settings(network=["example.com"]))
            return
        async with await asyncio.start_server(answer, ["127.0.0.2", "127.0.0.3"], 0) as server:
            one, two = (":".join(map(str, socket.getsockname())) for socket in server.sockets)
            both = f"{_FETCH}fetch http://{one}/; fetch http://{two}/"
            async with started(network=[one], setup_network=[one, two]) as runtime:
                attempts: list[tuple[str, bool]] = []
                runtime.on_connection = lambda *attempt: attempts.append(attempt)
                assert (await runtime.run(both)).stdout == "yesyes"
                await runtime.end_setup()
                assert (await runtime.run(both)).stdout == "yesno"
                assert (await runtime.run(f"unset http_proxy HTTP_PROXY; {both}")).stdout == "nono"
            assert attempts == [(one, True), (two, True), (one, True), (two, False)]

    @on_a_loop
    async def test_an_isolated_runtime_shows_no_file_of_ours(self, started: Start) -> None:
        async with started() as runtime:
            assert bool((await runtime.run(["cat", __file__])).exit_code) == runtime.isolated


def _sleepers(mark: str) -> list[psutil.Process]:
    """Find `sleep MARK` among the host's processes, which include those in a local engine's containers."""
    found = psutil.process_iter(["cmdline", "status"])
    return [p for p in found if p.info["cmdline"] == ["sleep", mark] and p.info["status"] != "zombie"]


def _unique_seconds() -> str:
    return str(10**6 + secrets.randbelow(10**6))
