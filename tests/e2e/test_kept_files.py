import json
import shutil
import tracemalloc

from playwright.sync_api import expect

import pytest_vf as vf
from support.browser import opened
from support.model_server import error

KEY = "sk-kept-files-0123456789"
ATTACHING = """
def setup(self, episode):
    import os
    episode.attach("setup/<b>.txt", f"{self.id} {os.environ['SOME_KEY']}")
    episode.attach("conftest.py", "raise SystemExit('an agent wrote this')")
"""


def contents(folder, episode):
    return {name: (folder / path).read_text() for name, path in episode["files"].items()}


def test_files_outlast_an_error_a_resume_and_a_rescore(project, model, monkeypatch):
    monkeypatch.setenv("SOME_KEY", KEY)
    project.echoes(2, task=ATTACHING)
    model.script = lambda call: error(400) if call.prompt == "1" else call.prompt
    first = project.run(*model.flags, "--vf-out=run", "-n", "1", code=1)
    assert f"run/{first.by_task['t1']['files']['conftest.py']}" in first.out
    model.script = lambda call: call.prompt
    project.run("--vf-resume=run")  # which also collects from the folder that holds that conftest.py
    project.run("--vf-rescore=run", "--vf-out=again")
    shutil.rmtree(project.path / "run")

    folder = project.path / "again"
    lines = (folder / "episodes.jsonl").read_text() + (folder / "attempts.jsonl").read_text()
    records = [json.loads(line) for line in lines.splitlines()]
    found = sorted(contents(folder, record)["setup/<b>.txt"] for record in records)
    assert found == ["t0 [redacted]", "t1 [redacted]", "t1 [redacted]"]
    assert len(list((folder / "files").iterdir())) == 3
    assert project.vf("show", "again", "t1").count("setup/<b>.txt (13 bytes): again/files/t1-0-") == 2
    project.vf("view", "again", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        page.locator(".list tbody tr").first.click()
        expect(page.locator(".files p").first).to_contain_text("setup/<b>.txt files/t0-0-")
    assert oddities == []


def test_an_eval_test_keeps_files_in_every_episode(project):
    project.write(
        "test_app.py",
        """
        import os, signal, time, pytest

        @pytest.mark.vf_eval(calls=False, overlap=True)
        def test_answer(attach):
            attach("answer.txt", os.environ.get("ANSWER", "right"))
            assert "ANSWER" not in os.environ

        @pytest.mark.timeout(600)
        @pytest.mark.vf_eval(calls=False)
        def test_slow(attach):
            attach("answer.txt", "slow")
            if "ANSWER" in os.environ:
                signal.setitimer(signal.ITIMER_REAL, 0.01)  # brings pytest-timeout's alarm forward
                time.sleep(60)
        """,
    )
    project.run("--vf-accept")
    project.write("conftest.py", "import os; os.environ['ANSWER'] = 'wrong'")
    run = project.run("--vf-baseline=baseline.json", code=1)
    records = [json.loads(line) for line in (run.folder / "episodes.jsonl").read_text().splitlines()]
    found = {(one["confirming"], contents(run.folder, one)["answer.txt"]) for one in records}
    assert found >= {(False, "wrong"), (True, "wrong"), (False, "slow")}
    assert len(list((run.folder / "files").iterdir())) == len(records)
    assert run.by_task["test_slow"]["status"] == "error"
    assert "/answer.txt" in run.out


def test_validation_shows_why_a_solution_failed(project):
    task = """
    async def solve(self, runtime):
        await runtime.write("answer", "41")

    @vf.reward
    def verified(self, episode):
        episode.attach("log.txt", "the whole log")
        return vf.Score(0, "expected 42")
    """
    project.echoes(1, task=task)
    run = project.run("--vf-validate", "--vf-diff", "--vf-runtime=subprocess", code=1)
    assert "verified: expected 42" in run.out
    files = contents(run.folder, run.episodes[0])
    assert "+41" in files["diff.patch"]
    assert "Nothing has changed" in files["doing-nothing/diff.patch"]
    assert run.episodes[0]["files"]["log.txt"] in run.out


def test_a_run_does_not_hold_its_files_in_memory(model, tmp_path):
    class Large(vf.Task):
        @vf.reward
        def kept(self, episode):
            episode.attach("large", b"x" * (1 << 20))
            held.append(episode)
            return 1

    held = []
    tasks = [Large(prompt=str(number)) for number in range(30)]
    tracemalloc.start()
    try:
        result = vf.evaluate(tasks, "scripted", base_url=model.url, out=str(tmp_path / "run"), concurrency=2)
        traces = tracemalloc.take_snapshot().traces
    finally:
        tracemalloc.stop()
    assert sum(trace.size >= 1 << 20 for trace in traces) < 5
    assert [(result.path / episode.files["large"]).stat().st_size for episode in result] == [1 << 20] * 30
