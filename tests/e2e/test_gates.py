import asyncio
import json
from xml.etree import ElementTree

import pytest

from support.model_server import Reply, error

BASELINE = "--vf-baseline=old"


@pytest.fixture
def old(project):
    """200 tasks, of which the baseline solved the first 160."""
    project.echoes(200)
    model = project.answers("a", range(160), 200)
    project.run(model, "--vf-out=old")
    return model


def test_a_regression_is_a_result_of_its_own_with_a_command_that_works(project, old, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "step.md"))
    worse = project.answers("b", range(30, 165), 200)
    run = project.run(worse, BASELINE, "--junitxml=junit.xml", code=1)
    assert (run.gate["verdict"], run.gate["lost"], run.gate["gained"]) == ("regressed", 30, 5)
    assert "difference -0.125" in run.out
    assert "smallest drop that this run could detect" in run.out
    cases = list(ElementTree.parse(project.path / "junit.xml").iter("testcase"))
    [failed] = [case for case in cases if case.find("failure") is not None]
    assert (len(cases), failed.get("name")[:14]) == (201, "gate[baseline-")
    assert "**REGRESSED**" in (project.path / "step.md").read_text()
    assert list(project.run(*run.command("to rerun one:")).by_task) == ["t0"]


def test_a_committed_summary_is_all_that_a_baseline_needs(project, old):
    text = (project.path / "old/summary.json").read_text()
    (project.path / "baseline.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    project.write("pyproject.toml", '[tool.vf.tasksets.Echoes]\nbaseline = "baseline.json"')
    assert project.run(old).gate["verdict"] == "pass"
    assert project.run(old, "--vf-baseline=").summary["gates"] == []


def test_a_chosen_part_is_judged_but_no_other_part_passes_for_the_whole(project, old):
    run = project.run(old, BASELINE, "--vf-tasks=20")
    assert "WARNING: INCONCLUSIVE" in run.out
    assert "tasks like these would decide it" in run.out
    project.run(old, BASELINE, "--vf-tasks=20", "--vf-set=gate.inconclusive=fail", code=1)
    assert project.run(old, BASELINE, "--vf-set=taskset.size=170", code=1).gate["verdict"] == "incomplete"
    run = project.run(old, BASELINE, "--vf-min-reward=0.1", "--deselect=taskset.py::Echoes[t1", code=1)
    assert [gate["verdict"] for gate in run.summary["gates"]] == ["incomplete"] * 2
    assert "only a part" in run.out


def test_changed_tasks_are_named_and_left_unpaired(project, old):
    path = project.path / "taskset.py"
    path.write_text(path.read_text().replace("prompt=str(n)", "prompt=str(n) + '!' * (n >= 170)"))
    run = project.run(old, BASELINE, code=1)
    assert (run.gate["verdict"], run.gate["paired"]) == ("incomplete", 170)
    assert "30 changed since the baseline" in run.out
    assert project.run(old, BASELINE, "--vf-set=gate.allow_changed=true").gate["paired"] == 200


def test_another_scorer_is_refused_until_the_baseline_is_rescored(project, old):
    path = project.path / "taskset.py"
    path.write_text(path.read_text().replace("trace.last_reply ==", "trace.last_reply.strip() =="))
    refused = project.run(old, BASELINE, code=4)
    assert refused.folder is None
    project.run(old, BASELINE, "--vf-set=gate.allow_other_scorer=true")
    project.run(*refused.command("Rescore it:"))
    assert project.run(old, "--vf-baseline=NEW").gate["verdict"] == "pass"


def test_errors_are_counted_ranged_and_never_pass_a_floor(project):
    project.echoes(100)
    model = project.answers("a", range(80), 90)
    run = project.run(model, "--vf-min-reward=0.85", code=1)
    assert "80 solved, 10 unsolved, 10 errors. With the errors, the mean could be 0.800 to 0.900." in run.out
    assert run.gate["verdict"] == "incomplete"
    tolerant = (model, "--vf-set=gate.max_error_rate=0.1")
    assert project.run(*tolerant, "--vf-min-reward=0.85", code=1).gate["verdict"] == "failed"
    assert "10 errors" in project.run(*tolerant, "--vf-min-reward=0.8").out
    project.write("test_other.py", "def test_broken(): assert False")
    project.run(*tolerant, "--vf-min-reward=0.8", code=1)


def test_skipped_episodes_leave_a_gate_incomplete(project):
    project.echoes(4, task="def setup(self):\n    self.id == 't3' and pytest.skip('no')")
    run = project.run(project.answers("a", range(4), 4), "--vf-min-reward=0.5", code=1)
    assert run.gate["verdict"] == "incomplete"


def test_a_gate_needs_a_model_and_episodes(project):
    project.answers("a", range(4), 4)
    project.echoes(taskset="default_recording: str = 'a.jsonl'")
    project.write("test_other.py", "def test_fine(): assert True")
    assert "needs a model" in project.run("--vf-min-reward=0.5", code=4).out
    assert "judged nothing" in project.run("test_other.py", "--vf-min-reward=0.5", code=5).out


@pytest.mark.parametrize(
    ("taskset", "flags"), [("", ["--vf-strict"]), ("pytestmark = pytest.mark.vf_strict", [])]
)
def test_strict_fails_each_unsolved_episode(project, taskset, flags):
    project.echoes(taskset=taskset)
    run = project.run(project.answers("a", [0, 1], 4), "--strict-markers", *flags, code=1)
    assert "2 failed, 2 solved" in run.out
    assert "unsolved: the reward is 0, under 1 (correct 0)" in run.out
    assert run.cell["mean"] == 0.5


def test_ceilings_and_an_unknown_cost(project, model):
    project.echoes()
    limits = ("max_mean_tokens=14", "max_mean_cost=1", "max_median_latency=60")
    flags = [*model.flags, *(f"--vf-set=gate.{limit}" for limit in limits)]
    run = project.run(*flags, code=1)
    assert [gate["verdict"] for gate in run.summary["gates"]] == ["failed", "incomplete", "pass"]
    assert run.cell["usage"]["cost"] is None
    priced = project.run(*flags, "--vf-set=price.input=1000", "--vf-set=price.output=2000", code=1)
    assert priced.summary["gates"][1]["value"] == pytest.approx(0.02)
    assert "$0.0800" in priced.out


def test_cells_of_one_run_are_compared_in_pairs(project):
    project.echoes(50)
    run = project.run(project.answers("a", range(40), 50), project.answers("b", range(10, 42), 50))
    [row] = [line.split() for line in run.out.splitlines() if line.startswith("Echoes replay:a")]
    assert (row[4:6], row[-2:]) == (["50", "-0.160"], ["10", "2"])


def test_four_rollouts_of_an_alternating_model(project, model):
    project.echoes(1)
    model.script = lambda call: call.prompt if call.number % 2 else "no"
    cell = project.run(*model.flags, "--vf-rollouts=4").cell
    assert (len(model.calls), cell["mean"], cell["pass_at"]["4"], cell["pass_all"]["4"]) == (4, 0.5, 1, 0)
    assert "5" not in cell["pass_at"]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_early_stopping_is_not_fooled_by_quick_failures(project, old, model, workers):
    """The new model is as good as the old, but its 25 losses arrive before any of its gains."""

    async def script(call):
        number = int(call.prompt)
        await asyncio.sleep(0 if number < 25 else 1)
        return call.prompt if 25 <= number < 185 else "no"

    model.script = script
    run = project.run(*model.flags, BASELINE, "--vf-early-stop", "--vf-concurrency=200", "-n", workers)
    assert (run.gate["verdict"], run.gate["paired"]) == ("inconclusive", 200)


def test_early_stopping_ends_only_the_cell_that_is_decided(project, model):
    project.echoes(200)
    project.write("v.toml", 'variant = ["a", "b"]\n[variants.a]\n[variants.b]\nsystem_prompt = "fail"')
    flags = (*model.flags, "--vf-config=v.toml", "--vf-concurrency=8")
    project.run(*flags, "--vf-out=old")
    model.script = lambda call: "no" if len(call.messages) > 1 else call.prompt
    run = project.run(*flags, BASELINE, "--vf-early-stop", "-n", "2", code=1)
    assert [gate["verdict"] for gate in run.summary["gates"]] == ["inconclusive", "regressed"]
    assert run.summary["cells"][0]["episodes"] == 200
    assert run.summary["cells"][1]["episodes"] < 40


def test_a_task_id_stays_text_in_the_markdown(project, model, monkeypatch):
    path = project.echoes(1)
    path.write_text(path.read_text().replace('f"t{n}"', '"<img src=x>![a](http://b)|`"'))
    project.run(*model.flags, "--vf-out=old")
    model.plays(Reply("no"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "step.md"))
    project.run(*model.flags, BASELINE)
    [line] = [line for line in (project.path / "step.md").read_text().splitlines() if "img" in line]
    assert not set("<>[]|`") & set(line)


def test_when_every_episode_errors_nothing_passes(project, old, model):
    model.script = lambda call: error(400)
    assert project.run(*model.flags, BASELINE, "--tb=no", code=1).gate["verdict"] == "incomplete"


def test_a_bad_baseline_is_refused_before_any_call(project, old, model):
    summary = json.loads((project.path / "old/summary.json").read_text())
    project.write("newer.json", json.dumps(summary | {"format": 99}))
    for name, cause in [("absent", "Cannot read"), ("newer.json", "Upgrade"), ("a.jsonl", "not valid JSON")]:
        assert cause in project.run(*model.flags, f"--vf-baseline={name}", code=4).out
    assert not model.calls
