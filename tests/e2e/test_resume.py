import json
import signal

import pytest

from support.model_server import error, never
from support.project import Run, wait_until


def without_latency(summary):
    for cell in summary["cells"]:
        del cell["latency"], cell["p95_latency"]
        for usage in cell["task_usage"].values():
            del usage["seconds"]
    return summary["cells"]


def lines_in(folder):
    path = folder / "episodes.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


@pytest.mark.parametrize("flags", [["--vf-concurrency=3"], ["-n", "2"]])
def test_a_killed_run_with_a_torn_line_resumes_to_an_unbroken_runs_summary(project, model, flags):
    project.echoes(40)
    unbroken = project.run(*model.flags)
    folder = project.path / "run"
    model.script = lambda c: error(400) if c.prompt == "3" else c.prompt if int(c.prompt) < 20 else never(c)
    process = project.start(*model.flags, "--vf-out=run")
    wait_until(lambda: lines_in(folder) == 20)
    assert "still writing" in project.run("--vf-resume=run", code=4).out
    process.send_signal(signal.SIGKILL)
    project.finish(process)
    with (folder / "episodes.jsonl").open("a") as file:
        file.write('{"format":1,"task')
    assert "did not end" in project.run(*model.flags, "--vf-baseline=run", code=4).out

    model.script, model.calls = lambda call: call.prompt, []
    project.run("--vf-resume=run", *flags)
    resumed = Run(0, "", folder)
    assert sorted(int(call.prompt) for call in model.calls) == [3, *range(20, 40)]
    assert len(resumed.episodes) == len(resumed.by_task) == 40
    assert resumed.cell["retried"] == 1
    unbroken_summary = unbroken.summary
    unbroken_summary["cells"][0]["retried"] = 1
    assert without_latency(resumed.summary) == without_latency(unbroken_summary)


def test_each_replaced_error_is_kept_and_counted(project, model):
    project.echoes(3)
    failures = ["fourth", "third", "second", "first"]
    model.script = lambda call: error(400, failures.pop()) if call.prompt == "1" and failures else call.prompt
    run = project.run(*model.flags, "--vf-out=run", "--reruns=1", code=1)
    assert (run.cell["retried"], run.cell["errors"]) == (1, 1)
    before = (run.folder / "episodes.jsonl").read_text()
    project.run("--vf-resume=run", code=1)
    assert (run.cell["retried"], run.cell["errors"]) == (2, 1)

    # As if a resume were killed after it had kept an error, and before it had taken that from the episodes.
    killed = (run.folder / "attempts.jsonl").read_text() + (
        run.folder / "episodes.jsonl"
    ).read_text().splitlines(True)[-1]
    (run.folder / "attempts.jsonl").write_text(killed)
    out = project.run("--vf-resume=run", "--reruns=1", "-n", "2").out
    assert (run.cell["retried"], run.cell["errors"], run.cell["mean"]) == (4, 0, 1)
    assert "mean  retried" in out
    lines = (run.folder / "attempts.jsonl").read_text().splitlines()
    assert [json.loads(line)["error"]["message"].split()[-1] for line in lines] == [
        "first",
        "second",
        "third",
        "fourth",
    ]
    assert lines[1] in before
    assert project.vf("show", "run", "t1").count("An earlier try") == 4
    assert project.run("--vf-rescore=run").cell["retried"] == 4


def test_a_resume_that_would_mix_unlike_episodes_is_refused(project, model):
    path = project.echoes(4)
    run = project.run(*model.flags, "--vf-out=run")
    before = run.episodes
    for flag, difference in [
        ("--vf-model=other", "model was scripted, and is now other"),
        ("--vf-set=sampling.temperature=1", "sampling.temperature was None, and is now 1.0"),
        ("--vf-tasks=2", "other tasks or rollouts are selected"),
    ]:
        out = project.run("--vf-resume=run", flag, code=4).out
        assert difference in out
        assert "start a new run" in out
    path.write_text(path.read_text().replace("==", "!="))
    assert "--vf-rescore" in project.run("--vf-resume=run", code=4).out
    assert run.episodes == before


@pytest.mark.parametrize("workers", ["0", "2"])
@pytest.mark.parametrize("budget", ["--vf-budget-tokens=150", "--vf-budget-cost=0.15"])
def test_a_budget_stops_all_workers_and_no_call_is_paid_twice(project, model, workers, budget):
    project.echoes(60)
    project.write("pyproject.toml", "[tool.vf]\nprice = {input = 1000, output = 1000}\nconcurrency = 4")
    run = project.run(*model.flags, budget, "--vf-min-reward=0.5", "-n", workers, code=1)
    assert "is spent" in run.out
    assert 10 <= len(model.calls) == run.cell["episodes"] <= 14
    assert (run.gate["verdict"], run.summary["complete"]) == ("incomplete", False)
    *resume, repeated = run.command("To play what has no score:")
    assert repeated == budget
    assert "is spent" in project.run(*resume, repeated, code=1).out
    assert 20 <= len(model.calls) <= 28
    project.run(*resume)
    assert (len(model.calls), run.gate["verdict"], run.summary["complete"]) == (60, "pass", True)


def test_a_budget_leaves_an_episode_unscored_and_not_cut_short(project, model):
    turns = (
        "async def run(self, agent):\n    async with agent.chat() as c:\n        while True: await c.say('0')"
    )
    project.echoes(1, task=turns)
    run = project.run(*model.flags, "--vf-budget-tokens=100", code=1)
    assert (run.episodes, run.cell["missing"]) == ([], 1)


def test_a_cost_budget_stops_when_the_cost_is_unknown(project, model):
    project.echoes(100)
    assert "price.input" in project.run(*model.flags, "--vf-budget-cost=5", "--vf-concurrency=2", code=1).out
    assert len(model.calls) <= 3


def test_a_worker_that_dies_during_a_resume_is_replaced(project, model):
    dying = """
    def setup(self):
        import os
        if self.id == "t25" and not os.path.exists("died"):
            open("died", "w").close()
            os._exit(1)
    """
    project.echoes(40, task=dying)
    run = project.run(*model.flags, "--vf-budget-tokens=75", "--vf-concurrency=2", code=1)
    project.run(f"--vf-resume={run.folder}", "-n", "2")
    assert len(run.episodes) == len(run.by_task) == run.cell["solved"] == 40


RESCORED = """
import pytest_vf as vf

class Sum(vf.Task):
    answer: str
    seen: set[int] = set()

    async def setup(self, runtime):
        self.seen.add(7)
        await runtime.write("file", "x")

    @vf.reward
    def right(self, trace):
        return {right}

    @vf.reward
    async def has_file(self, runtime):
        return await runtime.read("file") == b"x"

class Sums(vf.Taskset):
    def load(self):
        return [Sum(id=n, prompt=str(n), answer=str(n)) for n in range(4)]
"""


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_rescore_mends_crashed_rewards_and_keeps_those_of_the_runtime(project, model, workers):
    project.write("taskset.py", RESCORED.format(right="1 / int(trace.last_reply) > 2"))
    model.script = lambda call: error(400) if call.prompt == "3" else call.prompt
    old = project.run(*model.flags, "-m", "subprocess", "--vf-out=old", code=1)
    before = old.episodes
    project.write("taskset.py", RESCORED.format(right="trace.last_reply == self.answer and self.seen == {7}"))
    new = project.run("--vf-rescore=old", "-n", workers, code=1)
    assert [new.by_task[name]["reward"] for name in "0123"] == [2, 2, 2, None]
    assert new.by_task["3"]["error"]["kind"] == "provider"
    assert new.by_task["0"]["rewards"]["has_file"]["kept"]
    assert "'has_file' needs the runtime, so it keeps its old score" in new.out
    assert ["Sums", "1.000", "2.000", "2", "1", "2", "0"] in map(str.split, new.out.splitlines())
    assert (len(model.calls), old.episodes) == (4, before)


def test_a_rescore_applies_a_corrected_answer_but_not_a_new_question(project, model):
    project.write(
        "taskset.py",
        """
        import pytest_vf as vf
        class Problem(vf.Task):
            answer: str
            @vf.reward
            def right(self, trace): return trace.last_reply == self.answer
        class Problems(vf.Taskset):
            def load(self): return Problem.from_file("rows.jsonl")
        """,
    )
    project.write_rows(
        "rows.jsonl", [{"prompt": "1", "answer": "typo"}, {"id": "b", "prompt": "2", "answer": "2"}]
    )
    project.run(*model.flags, "--vf-out=old")
    project.write_rows(
        "rows.jsonl", [{"prompt": "1", "answer": "1"}, {"id": "b", "prompt": "9", "answer": "2"}]
    )
    new = project.run("--vf-rescore=old", code=1)
    assert (new.cell["solved"], new.by_task["b"]["status"]) == (1, "error")


def test_no_key_is_kept_for_a_resume(project, model):
    project.echoes(1)
    url = model.url.replace("//", "//me:hunter2hunter2@")
    run = project.run("--vf-model=scripted", f"--vf-base-url={url}", "--vf-out=run")
    assert "hunter2" not in json.dumps(json.loads((run.folder / "config.json").read_text()))
    project.run("--vf-resume=run", f"--vf-base-url={url}")
