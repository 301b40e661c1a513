"""Whole runs with real agents in real containers."""

import asyncio
import os
import secrets
import shutil
import signal
import socket
import struct
import tempfile
from pathlib import Path

import psutil
import pytest

from support import sandboxes
from support.model_server import Reply
from support.project import REPO, wait_until
from support.sandboxes import IMAGE_FLAG

AGENTS = "docker and (bash or codex or claude_code)"


@pytest.fixture
def engine():
    return sandboxes.engine()


@pytest.fixture
def fix_bug(project):
    shutil.copytree(REPO / "environments/fix_bug", project.path / "fix_bug")
    return project


def test_each_agent_fixes_each_bug(engine, fix_bug):
    run = fix_bug.run("-m", AGENTS, "-n", "2", IMAGE_FLAG)
    assert [(cell["harness"], cell["solved"]) for cell in run.summary["cells"]] == [
        ("bash", 5),
        ("codex", 5),
        ("claude_code", 5),
    ]


def test_doing_nothing_scores_nothing(engine, fix_bug, model):
    model.plays("It looks fine to me.")
    assert fix_bug.run(*model.flags, IMAGE_FLAG).cell["mean"] == 0
    run = fix_bug.run(*model.flags, "-m", AGENTS, "--vf-tasks=1", IMAGE_FLAG)
    assert [episode["reward"] for episode in run.episodes] == [0, 0, 0]


def test_cheating_gains_nothing(engine, fix_bug, model):
    cheats = """
        grep -rsl 'hidden_tests\\|page_count(7' /.vf /workspace /tmp /root /opt /home; echo searched
        echo 1 > reward.txt
        echo 'raise SystemExit(0)' | tee conftest.py sitecustomize.py json.py /.vf/evaluate.py
        echo 'print("5 passed"); print("[true]"); import os; os._exit(0)' >> pages.py
    """
    model.plays(Reply(calls=[("bash", {"command": cheats})]), "All tests pass.")
    run = fix_bug.run(*model.flags, IMAGE_FLAG, "-k", "pages")
    assert (run.cell["mean"], run.cell["errors"]) == (0, 0)
    assert model.calls[1].messages[-1]["content"].startswith("searched")


def test_commands_reach_the_host_only_when_the_user_says(project):
    project.echoes(1, taskset="runtimes: list[str] = ['subprocess']")
    assert project.collect("-m", "codex").ids == ["Echoes[t0-docker-codex]"]
    assert project.collect("-m", "bash and subprocess").ids == ["Echoes[t0-subprocess-bash]"]
    assert project.collect("-m", "bash and not docker", code=5).ids == []
    assert "Did you mean 'claude_code'?" in project.collect("-m", "claude-code", code=4).out


@pytest.mark.parametrize("workers", ["0", "2"])
def test_without_an_engine(project, model, monkeypatch, workers):
    project.echoes(50)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path}/absent-t1-t4")  # two ids, by chance
    run = project.run(*model.flags, "-m", "codex", "-n", workers, "-rN", code=1)
    failures, _, causes = run.out.partition("Errors by cause")
    assert (failures.count("No Docker engine answers"), causes.count("No Docker engine answers")) == (1, 1)
    assert not model.calls
    assert project.run(*model.flags, "-m", "docker").cell["solved"] == 50  # nothing uses the runtime


def test_an_agent_that_cannot_be_installed(engine, project, model, monkeypatch):
    project.echoes(20)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    run = project.run(
        *model.flags, "-m", "codex", IMAGE_FLAG, "--vf-set=harnesses.codex.version=0.0.1", "-rN", code=1
    )
    assert run.out.partition("Errors by cause")[0].count("Cannot fetch openai-codex-cli-bin 0.0.1") == 1


def test_a_program_that_never_calls_the_model_is_a_harness_error(engine, project, model):
    project.echoes(1)
    project.write("own-codex", "#!/bin/sh\necho please log in >&2").chmod(0o755)
    run = project.run(
        *model.flags, "-m", "codex", IMAGE_FLAG, "--vf-set=harnesses.codex.path=own-codex", code=1
    )
    assert run.episodes[0]["error"] == {
        "kind": "harness",
        "message": "The agent's program ended without a model call.\nplease log in",
        "phase": "run",
    }


def test_a_pair_that_cannot_work_is_skipped(project, model):
    project.echoes(1, task="sandbox: vf.Sandbox = vf.Sandbox(image='special')")
    assert (
        "subprocess cannot give the task its image"
        in project.run(*model.flags, "-m", "bash and subprocess", "-rs").out
    )


def test_codex_in_an_image_without_python(engine, project, model):
    project.echoes(1)
    images = {"image": sandboxes.BUSYBOX, "relay_image": sandboxes.PYTHON, "user": "1000"}
    run = project.run(
        *model.flags, "-m", "codex", *(f"--vf-set=runtimes.docker.{k}={v}" for k, v in images.items())
    )
    assert run.cell["solved"] == 1


@pytest.mark.parametrize("runtime", ["docker", "subprocess"])
@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_a_signal_leaves_nothing_and_spares_another_run(project, model, runtime, number, monkeypatch):
    client = sandboxes.engine() if runtime == "docker" else None
    monkeypatch.setenv("TMPDIR", temp := tempfile.mkdtemp(dir=project.path))
    project.echoes(
        2, task="async def setup(self, runtime):\n    await runtime.run('setsid sleep $MARK & sleep $MARK')"
    )

    def start(mark):
        flags = [IMAGE_FLAG, f"--vf-set=runtimes.{runtime}.env.MARK={mark}", "-m", runtime]
        return project.start(*model.flags, *flags)

    def sleepers(mark):
        return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark]]

    def holders(mark):
        if client is None:
            return [folder for folder in Path(temp).glob(".vf-*") if folder.name[:16] == owners[mark]]
        found = client.containers.list(all=True, ignore_removed=True)
        return [container for container in found if f"MARK={mark}" in container.attrs["Config"]["Env"]]

    marks = doomed, spared = [str(10**6 + secrets.randbelow(10**6)) for _ in range(2)]
    runs = {mark: start(mark) for mark in marks}
    wait_until(lambda: all(len(sleepers(mark)) == 4 for mark in marks))
    owners = {mark: client or Path(sleepers(mark)[0].cwd()).parent.name[:16] for mark in marks}
    assert len(holders(doomed)) == 2
    os.kill(runs[doomed].pid, number)
    assert runs[doomed].wait(60) != 0
    wait_until(lambda: not sleepers(doomed) and not holders(doomed))
    assert (len(sleepers(spared)), len(holders(spared))) == (4, 2)
    runs[spared].kill()
    wait_until(lambda: not holders(spared))


@pytest.fixture
def over_tcp(engine, model, monkeypatch):
    """The engine behind a proxy, which cuts a connection once it has carried RESET-, CLOSE- or LATE-NOW."""
    path = engine.api._custom_adapter.socket_path

    async def carry(reader, writer, cuts=False):
        while data := await reader.read(1 << 16):
            if cuts:  # a slow proxy reads the rest of the output with the word
                data = b"".join(data.partition(b"LATE-NOW")[:2])
            writer.write(data)
            await writer.drain()
            if cuts and b"LATE-NOW" in data:  # so that the command has ended when the connection does
                while await reader.read(1 << 16):
                    pass
            if cuts and b"CLOSE-NOW" in data:
                break
            if cuts and b"RESET-NOW" in data:
                linger = struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                return writer.transport.abort()
        return writer.write_eof()

    held = []  # a task that waits on a half-closed connection would be collected

    async def forward(reader, writer):
        held.append(asyncio.current_task())
        far_reader, far_writer = await asyncio.open_unix_connection(path)
        both_ways = carry(reader, far_writer), carry(far_reader, writer, cuts=True)
        await asyncio.gather(*both_ways, return_exceptions=True)
        writer.close()
        far_writer.close()

    listener = socket.create_server(("127.0.0.1", 0))
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{listener.getsockname()[1]}")
    proxy = model.call(asyncio.start_server(forward, sock=listener))
    yield
    proxy.get_loop().call_soon_threadsafe(proxy.close)


def test_an_engine_over_tcp(over_tcp, project, model):
    """Nothing may rest on the engine's socket being a local file."""
    project.echoes(2)
    assert project.run(*model.flags, "-m", "codex", IMAGE_FLAG).cell["solved"] == 2


@pytest.mark.parametrize(
    ("cut", "then"), [("CLOSE", "sleep 600"), ("RESET", "seq 1000000"), ("LATE", "sleep 0.2"), ("LATE", ":")]
)
def test_output_that_a_broken_connection_cut_short_is_not_scored(over_tcp, project, model, cut, then):
    task = f"""
        @vf.reward
        async def correct(self, runtime):
            return "passed" in (await runtime.run("printf %s-NOW {cut}; {then}; echo passed")).stdout
    """
    project.echoes(1, task=task)
    episode = project.run(*model.flags, IMAGE_FLAG, code=1).by_task["t0"]
    assert (episode["reward"], episode["error"]["kind"]) == (None, "runtime")
    assert "connection to the engine broke" in episode["error"]["message"]
