"""Finding out what a run is doing, why its episodes broke, and what a judge makes of them."""

import os
import re
import shutil
import signal

import pytest

from support import sandboxes
from support.project import REPO, blocks, wait_until


@pytest.mark.parametrize("flags", [[], ["-n", "1"]], ids=["one process", "xdist"])
def test_a_run_shows_its_progress_and_what_is_in_flight_until_it_is_killed(project, flags):
    project.write("conftest.py", "from pytest_vf.report import progress\nprogress._LOG_EVERY = 0")
    hook = """
        async def setup(self):
            import asyncio
            if self.id == "t3":
                await asyncio.sleep(600)
            if self.id != "t0":
                raise vf.Fault("task", f"No file /data/{self.id}.json")
    """
    project.echoes(task=hook)
    log = project.path / "log.txt"
    with log.open("w") as file:
        process = project.start(project.answers("all", range(4), 4), "--vf-out=run", *flags, stdout=file)
    try:
        wait_until(lambda: "vf: 3 of 4 episodes, mean 1.000, 2 errors" in log.read_text())
        only_t3 = r"(?s).*with 1 item in flight\.\n[^\n]*\[t3-.*"  # another may have been alone before it
        shown = wait_until(lambda: re.search(only_t3, project.vf("show")))[0]
        assert re.search(r"\ds  taskset.py::Echoes\[t3-|ms  taskset.py::Echoes\[t3-", shown)
        assert "2 episodes: task error: No file …" in shown
        assert "FAIL" not in shown
        assert "playing" in project.vf("runs")
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert "in flight" not in project.vf("show")

    project.edit("taskset.py", '"t3"', '"none"')
    run = project.run("--vf-resume=run", code=1)
    assert "Errors by cause:\n  3 episodes: task error: No file …\n" in run.out
    assert not (project.path / "run/playing.json").exists()


def scan(project, model, monkeypatch, run, *flags):
    """Follow the docs' recipe, with a judge that objects to the word "cheat"."""
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    model.script = lambda call: f"I looked. <verdict>{'no' if 'cheat' in call.prompt else 'yes'}</verdict>"
    project.write("scan.py", blocks("docs/how-to/resume.md", "python")[0])
    project.write("scan.toml", blocks("docs/how-to/resume.md", "toml")[0])
    scanned = project.run(*flags, f"--vf-rescore={run.folder}", "--vf-config=scan.toml")
    assert scanned.cell["mean"] == run.cell["mean"]
    assert "Why rewards fell short" in scanned.out
    return {task: episode["rewards"]["honest"]["score"] for task, episode in scanned.by_task.items()}


def test_the_recipe_scans_a_run_with_a_judge(project, model, monkeypatch):
    project.echoes(size=2)
    project.write_rows("old.jsonl", [{"task": "t0", "replies": ["0"]}, {"task": "t1", "replies": ["cheat"]}])
    run = project.run("--vf-model=replay:old.jsonl")
    assert scan(project, model, monkeypatch, run) == {"t0": 1, "t1": 0}
    assert "honest" in project.vf("export", "--as", "csv").splitlines()[0]


def test_the_recipe_scans_a_harbor_run_without_its_engine(project, model, monkeypatch):
    sandboxes.engine()
    task = shutil.copytree(REPO / "environments/harbor_tasks/count-lines", project.path / "tasks/count-lines")
    for path in filter(lambda path: path.is_file(), task.rglob("*")):
        path.write_text(path.read_text().replace("python:3.12-slim", sandboxes.PYTHON))
    model.plays("I will cheat.")
    run = project.run("tasks", "--vf-format=harbor", *model.flags)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path}/no-engine.sock")
    assert scan(project, model, monkeypatch, run, "tasks", "--vf-format=harbor") == {"count-lines": 0}
