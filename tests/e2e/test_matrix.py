import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support import sandboxes
from support.project import REPO, blocks, wait_until


@pytest.mark.large_install("the bundled agents")
def test_two_runtimes_by_three_harnesses(project):
    sandboxes.engine(), sandboxes.program("bwrap"), sandboxes.program("micromamba")
    shutil.copytree(REPO / "environments/fix_bug", project.path / "fix_bug")
    run = project.run(
        "-m", "(docker or bubblewrap) and (codex or pi or bash)", sandboxes.IMAGE_FLAG, "--vf-tasks=1"
    )
    assert [cell["solved"] for cell in run.summary["cells"]] == [1] * 6
    assert sum(line.startswith("FixBug  ") for line in run.out.splitlines()) == 6


def test_another_package_adds_a_harness_and_a_runtime(project, model, monkeypatch, tmp_path):
    page = (REPO / "docs/how-to/extending.md").read_text()
    (tmp_path / "source").mkdir()
    for name, language in (("pyproject.toml", "ini"), ("my_parts.py", "python")):
        (tmp_path / "source" / name).write_text(page.partition(f"```{language}\n")[2].partition("```")[0])
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--target",
        tmp_path / "site",
        tmp_path / "source",
    ]
    subprocess.run(pip, check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    sandboxes.program("bwrap")
    task = """
        @vf.metric
        async def named(self, runtime):
            return (await runtime.run("uname -n")).stdout == "box\\n"
    """
    project.echoes(2, task=task)
    model.script = lambda call: call.messages[0]["content"]
    cell = project.run(*model.flags, "--strict-markers", "-m", "twice and boxed").cell
    assert (cell["harness"], cell["runtime"], cell["solved"], cell["metrics"]) == (
        "twice",
        "boxed",
        2,
        {"named": 1},
    )
    assert len(model.calls) == 4
    project.write("test_contracts.py", blocks("docs/how-to/extending.md", "python")[1])
    assert "3 passed" in project.run("test_contracts.py", "-k", "test_commands or test_streams").out


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@pytest.fixture
def hosts(with_gsm8k, tmp_path):
    """A controller and two hosts, each in a network namespace, and each host with a checkout of its own."""
    sandboxes.program("ip")
    if os.geteuid():
        pytest.skip("making network namespaces needs root")
    home, *others = names = [f"vf{secrets.token_hex(3)}" for _ in range(3)]
    with ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
            ip("-n", name, "link", "set", "lo", "up")
        gateways = []
        for number, name in enumerate(others):
            ip("-n", home, "link", "add", f"to{number}", "type", "veth", "peer", "name", "up0", "netns", name)
            for space, link, end in ((home, f"to{number}", 1), (name, "up0", 2)):
                ip("-n", space, "address", "add", f"10.77.{number}.{end}/24", "dev", link)
                ip("-n", space, "link", "set", link, "up")
            shutil.copytree(with_gsm8k.path / "environments", tmp_path / name / "environments")
            server = [sys.executable, "-u", "-m", "execnet.script.socketserver", f"10.77.{number}.2:8888"]
            process = subprocess.Popen(
                ["ip", "netns", "exec", name, *server], cwd=tmp_path / name, stdout=subprocess.PIPE
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            process.stdout.readline()
            gateways += ["--tx", f"socket=10.77.{number}.2:8888//chdir=."]
        yield home, others, gateways


@pytest.mark.parametrize("cut", [False, True])
def test_gsm8k_over_two_hosts(with_gsm8k, hosts, cut):
    home, others, gateways = hosts
    command = [sys.executable, "-m", "pytest", "environments/gsm8k", "--dist=load", *gateways, "--vf-out=run"]
    command += ["-p", "no:rerunfailures"]  # its workers look for the controller on their own loopback
    process = with_gsm8k.start(command=["ip", "netns", "exec", home, *command])
    records = with_gsm8k.path / "run/episodes.jsonl"
    if cut:
        wait_until(
            lambda: process.poll() is not None or (records.exists() and records.stat().st_size > 1_000_000)
        )
        ip("-n", others[1], "link", "set", "up0", "down")
    run = with_gsm8k.finish(process)
    assert (run.code, run.cell["solved"], len(run.episodes), len(run.by_task)) == (0, 742, 1319, 1319)
    assert ("node down" in run.out) == cut
