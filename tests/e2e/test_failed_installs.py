"""One failure of something that episodes share must not fail the later ones."""

import shutil
import sys

import pytest

from support.project import wait_until

FLAKY = """
from pathlib import Path
import pytest_vf as vf
from pytest_vf.extend import once

def fetch(failures):
    with open("tries", "a") as tries:
        tries.write("x")
    if len(Path("tries").read_text()) <= failures:
        raise vf.Fault("harness", "The network is down.")

class Flaky(vf.Harness):
    runs_commands = True

    async def install(self, platform):
        await once(fetch, {failures})

    async def run_turn(self, session, messages):
        await session.converse(messages)
"""
FLAGS = ("--vf-harness=flaky.py:Flaky", "--vf-runtime=subprocess")


def test_two_failed_tries_cost_no_episode(project, model):
    project.echoes(4)
    project.write("flaky.py", FLAKY.format(failures=2))
    run = project.run(*model.flags, *FLAGS)
    assert [episode["status"] for episode in run.episodes] == ["solved"] * 4
    assert (project.path / "tries").read_text() == "xxx"


def test_a_longer_outage_costs_only_the_episode_that_waited(project, model):
    project.echoes(4)
    project.write("flaky.py", FLAKY.format(failures=3))
    run = project.run(*model.flags, *FLAGS, "--vf-concurrency=1", code=None)
    assert [episode["status"] for episode in run.episodes] == ["error", "solved", "solved", "solved"]
    assert "The network is down." in run.out
    assert (project.path / "tries").read_text() == "xxxx"


@pytest.mark.skipif(sys.platform != "linux", reason="it moves the cache with XDG_CACHE_HOME")
def test_a_failing_installer_is_tried_three_times_and_leaves_no_folder(project, model, monkeypatch):
    project.echoes(1)
    installer = f'#!/bin/sh\n{shutil.which("mkdir")} "$4"; printf x >> tries; echo "no route" >&2; exit 1'
    project.write("bin/micromamba", installer).chmod(0o755)
    monkeypatch.setenv("PATH", str(project.path / "bin"), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.path / "cache"))
    run = project.run(*model.flags, "--vf-harness=pi", "--vf-runtime=subprocess", code=None)
    assert "no route" in run.episodes[0]["error"]["message"]
    assert (project.path / "tries").read_text() == "xxx"
    assert [path.suffix for path in project.path.glob("cache/pytest-vf/programs/*")] == [".lock"]


def test_a_cleanup_process_that_died_is_replaced(project, monkeypatch, tmp_path):
    script = """
import os, tempfile
from pytest_vf_runtimes import cleanup
first = cleanup.ensure_process()
first.kill()
first.wait()
cleanup.ensure_process()
print(tempfile.mkdtemp(prefix=cleanup.FOLDER_PREFIX), flush=True)
os._exit(0)
"""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert str(tmp_path) in project.run(command=[sys.executable, "-c", script]).out
    assert wait_until(lambda: not list(tmp_path.iterdir()))


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_cell_that_cannot_be_installed_does_not_stop_the_others(project, model, workers):
    project.echoes(60)
    project.write("flaky.py", FLAKY.format(failures=99).replace('down.")', 'down.", fatal=True)'))
    run = project.run(*model.flags, *FLAGS, "--vf-harness=null", "--vf-concurrency=4", "-n", workers, code=1)
    broken, other = run.summary["cells"]
    assert (other["solved"], broken["solved"], broken["missing"] > 50) == (60, 0, True)
    assert "episodes that would meet the error above were not started" in run.out
