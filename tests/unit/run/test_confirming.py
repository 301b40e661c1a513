"""Whole runs of tasksets in this process, whose agent gives the rewards that a test dictates."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

import pytest_vf as vf
from pytest_vf.cli import main
from pytest_vf.records.baseline import read_baseline
from pytest_vf.report.verdicts import verdict_line

pytestmark = pytest.mark.heavy


class Graded(vf.Task):
    @vf.reward
    def helpful(self, trace):
        return trace.output["helpful"]

    @vf.reward(weight=0)
    def private(self, trace):
        return trace.output["private"]

    @vf.metric
    def size(self, trace):
        return {"words": trace.output["words"]}


class Echo(vf.Task):
    @vf.reward
    def repeated(self, trace):
        return trace.last_reply == self.prompt


class App:
    """`plays` has a task's helpfulness for each time that it is asked. The last one repeats."""

    def __init__(self):
        self.tasks = [
            Graded(id=f"t{n}", prompt=f"t{n}", tags=["odd" if n % 2 else "even"]) for n in range(40)
        ]

    def run(self, plays=None, usual=1, private=lambda task: 1, **config):
        self.asked, plays = Counter(), plays or {}

        async def agent(prompt):
            turns = plays.get(prompt, [usual])
            self.asked[prompt] += 1
            helpful = turns[min(self.asked[prompt], len(turns)) - 1]
            if helpful is None:
                raise RuntimeError("down")
            return {"helpful": helpful, "private": private(prompt), "words": 3}

        self.result = vf.evaluate(self.tasks, agent=agent, **{"model": "app"} | config)
        self.verdict = "  ".join(verdict_line(self.result.summary))
        self.gates = {" ".join(filter(None, (g.kind, g.name))): g for g in self.result.summary.gates}
        return self.result

    def gated(self, plays=None, **config):
        return self.run(plays, **{"baseline": "old", "confirm": True} | config)


@pytest.fixture
def app(project):
    return App()


def command(capsys, *words, code=0):
    capsys.readouterr()
    assert main(list(map(str, words))) == code
    return "".join(capsys.readouterr())


def test_confirming_episodes_are_stored_and_in_no_figure(app, capsys):
    app.run(rollouts=5, out="old")
    result = app.gated({"t0": [0], "t1": [0, 0, 1]})
    [cell] = result.summary.cells
    assert (result.passed, app.verdict) == (False, "FAIL  1 case broke: t0.")
    assert (cell.episodes, len(list(result)), cell.mean, cell.rewards["helpful"]) == (40, 40, 0.95, 0.95)
    assert sum(episode.confirming for episode in vf.load_run(result)) == 8
    assert (list(app.gates), app.gates["suite"].alpha) == (["cases", "suite"], 0.025)
    assert len(command(capsys, "export", "--as=csv").splitlines()) == 41
    assert len(json.loads(command(capsys, "profile", "--json"))[0]["tasks"]["t0"]["spread"]) > 1
    assert "rollout 6 (confirming)" in command(capsys, "show", "t0")
    assert command(capsys, "compare", "old", code=1) == command(
        capsys, "compare", "old", "--set=gate.alpha=0.05", code=1
    )


def test_a_case_that_passed_four_times_of_five_needs_a_longer_streak(app):
    app.run({"t0": [0, 1], "t1": [0, 0, 1], "t2": [0]}, rollouts=5, out="old")
    app.gated({"t0": [0], "t1": [0], "t2": [0]})
    assert (app.gates["cases"].broken_tasks, [app.asked[f"t{n}"] for n in range(3)]) == (["t0"], [13, 1, 1])


def test_a_continuous_reward_breaks_by_falling_well_under_the_baselines_lowest(app):
    app.run({f"t{n}": [0.8, 0.9, 0.85] for n in range(3)}, rollouts=5, out="old")
    app.gated({"t0": [0.3], "t1": [0.75], "t2": [0.3, 0.8]})
    assert (app.gates["cases"].broken_tasks, app.gates["cases"].flaky_tasks) == (["t0"], ["t2"])
    assert [app.asked[f"t{n}"] for n in range(3)] == [17, 1, 2]


def test_an_error_while_confirming_is_red_and_a_resume_goes_on(app):
    app.run(rollouts=5, out="old")
    first = app.gated({"t0": [0, 0, None]})
    assert (first.passed, app.gates["cases"].failed_tasks, first.summary.cells[0].errors) == (
        False,
        ["t0"],
        0,
    )
    assert "ended in an error" in app.gates["cases"].reason
    assert app.gated({"t0": [0, 1]}, resume=first).passed
    assert app.asked == {"t0": 2}
    assert [e.rollout for e in vf.load_run(first) if e.task.id == "t0"] == [0, 1, 2, 3]


@pytest.mark.parametrize(("most", "asked"), [(0, 1), (2, 3), (5, 6)])
def test_max_confirmations_is_never_passed(app, most, asked):
    app.run(rollouts=5, out="old")
    assert not app.gated({"t0": [0]}, gate={"max_confirmations": most}).passed
    assert (app.asked["t0"], app.gates["cases"].verdict) == (asked, "failed")


def test_a_rescore_plays_nothing_and_does_not_pass_a_suspect(app):
    app.run(rollouts=5, out="old")
    played = app.gated({"t0": [0]})
    assert not app.gated(rescore=played).passed
    assert (app.asked, app.gates["cases"].failed_tasks) == ({}, ["t0"])


def test_an_early_pass_does_not_skip_the_cases(app):
    app.run(rollouts=5, out="old")
    assert not app.gated({"t39": [0]}, early_stop=True, gate={"margin": 0.09}).passed
    assert app.gates["cases"].broken_tasks == ["t39"]


def test_ten_new_failing_tasks_are_in_the_verdict(app):
    app.run({f"t{n}": [0] for n in range(4)}, out="old")
    app.tasks += [Graded(id=f"new{n}", prompt=f"new{n}") for n in range(10)]
    result = app.gated({task.id: [0] for task in app.tasks[:4] + app.tasks[40:]})
    assert result.summary.cells[0].mean == pytest.approx(0.72)
    assert re.search(r"The baseline lacks 10 new tasks \(new0, .*\), whose mean is 0.000.$", app.verdict)
    assert app.gates["cases"].new_results == {f"new{n}": 0 for n in range(10)}


def test_a_check_that_fell_is_not_hidden_by_a_score_that_rose(app):
    app.run(usual=0.5, out="old")
    confirmed = app.gated(usual=0.9, private=lambda _: 0)
    assert (confirmed.passed, "helpful 0.500 -> 0.900, private 1.000 -> 0.000" in repr(confirmed)) == (
        False,
        True,
    )
    assert not app.gated(usual=0.9, private=lambda _: 0, confirm=False, gate={"by": "reward"})
    assert app.verdict == "FAIL  The reward private fell by 1.000."
    assert not app.run(private=lambda task: task != "t3", gate={"rewards": {"private": {"min": 1}}})
    assert app.verdict == "FAIL  The reward private is 0.975; the floor is 1."


def test_a_tag_that_fell_is_not_hidden_by_one_that_rose(app):
    app.run({f"t{n}": [0] for n in range(0, 40, 2)}, out="old")
    result = app.run({f"t{n}": [0] for n in range(1, 40, 2)}, baseline="old", gate={"by": ["tag"]})
    assert (app.verdict, app.gates["by_tag even"].verdict) == ("FAIL  The tag odd fell by 1.000.", "pass")
    assert "by tag: even 1.000, odd 0.000" in repr(result)


def test_by_is_incomplete_against_a_baseline_that_lacks_rewards_and_tags(app, project):
    summary = json.loads((app.run().path / "summary.json").read_text())
    for cell in summary["cells"]:
        del cell["rewards"], cell["tags"]
        cell["scores"] = {
            task: {"hash": s["hash"], "rewards": s["rewards"]} for task, s in cell["scores"].items()
        }
    project.write("old", json.dumps(summary))
    assert not app.gated({"t0": [0, 1]}, gate={"by": ["reward", "tag"]})
    assert [gate.verdict for gate in app.gates.values()] == ["pass", "incomplete", "incomplete", "pass"]
    assert app.gates["cases"].flaky_tasks == ["t0"]


@pytest.mark.parametrize(
    ("gate", "verdict"),
    [
        ({"metrics": {"size.words": {"min": 3, "max": 3}}}, "pass"),
        ({"metrics": {"size": {"words": {"max": 2}}}}, "failed"),
        ({"rewards": {"privat": {"min": 0}}}, "incomplete"),
        ({"strict_tags": ["even"]}, "pass"),
        ({"strict_tags": ["odd"]}, "failed"),
        ({"strict_tags": ["od"]}, "incomplete"),
    ],
)
def test_limits_by_name(app, gate, verdict):
    assert app.run({"t1": [0]}, gate=gate).passed == (verdict == "pass")
    assert {gate.verdict for gate in app.gates.values()} == {verdict}


def test_tolerated_errors_count_at_their_worst_for_a_named_reward(app):
    app.run({"t1": [None]}, gate={"max_error_rate": 0.1, "rewards": {"private": {"min": 1}}})
    assert (app.gates["rewards.private.min"].verdict, app.gates["rewards.private.min"].value) == (
        "failed",
        0.975,
    )


def test_clusters_widen_the_interval_and_change_no_task(app):
    plays = {f"t{n}": [0] for n in range(10)}
    old = app.run(out="old")
    alone = app.run(plays, baseline=old)
    app.tasks = [task.model_copy(update={"cluster": f"k{n // 10}"}) for n, task in enumerate(app.tasks)]
    grouped = app.run(plays, baseline=old, early_stop=True)
    assert [run.summary.gates[0].verdict for run in (alone, grouped)] == ["regressed", "inconclusive"]
    assert (app.gates["baseline"].paired, grouped.summary.cells[0].ci[0] < 0.35) == (40, True)


def test_the_csv_has_the_means_of_rewards_and_tags(app, capsys):
    app.run({"t1": [0]}, concurrency=1)
    header, _, second, *_ = command(capsys, "export", "--as=csv").splitlines()
    assert header.endswith(
        ",tags,mean,mean.rewards.helpful,mean.rewards.private,mean.tags.even,mean.tags.odd"
    )
    assert second.endswith(",odd,0.975,0.975,1.0,,0.95")


def test_accept_says_what_changes_and_keeps_what_was_not_played(app, capsys):
    app.run(rollouts=5)
    assert "Too few" not in command(capsys, "accept")
    app.run({"t0": [0], "t1": [0]}, tasks=10, baseline="baseline.json")
    said = command(capsys, "accept", "--task=t1")
    assert "40 tasks, mean 1.000 -> 0.975\n  1 worse: t1" in said
    assert "flaky one, in 1 task. pytest --vf-accept adds them." in said
    assert not app.gated({"t1": [0], "t30": [0]}, baseline="baseline.json")
    assert app.verdict == "FAIL  1 case broke: t30."
    del app.tasks[5:]
    app.run()
    assert "35 removed" in command(capsys, "accept")


def test_accept_of_a_run_with_fewer_rollouts_takes_only_new_edited_and_confirmed_tasks(app, capsys):
    app.run(rollouts=5)
    command(capsys, "accept")
    app.tasks[1] = app.tasks[1].model_copy(update={"prompt": "reworded"})
    app.tasks.append(Graded(id="new", prompt="new"))
    app.gated({"t0": [0], "t2": [0, 1]}, baseline="baseline.json")
    assert "Left as before: 38 tasks" in command(capsys, "accept")
    scores = read_baseline(Path("baseline.json")).cells[0].scores
    assert [scores[task].rewards for task in ("t0", "t1", "t2", "new")] == [[0] * 7, [1], [1] * 5, [1]]


def test_evaluate_accepts_and_plays_a_suite_in_doubt_again(app):
    assert "Wrote baseline.json." in repr(app.run(accept=True))
    assert set(app.asked.values()) == {5}
    often = {f"t{n}": [n > 1, 1, n > 9, n > 9] for n in range(40)}
    assert not app.gated(often, baseline="baseline.json")
    assert (app.gates["suite"].verdict, app.gates["suite"].rollouts, set(app.asked.values())) == (
        "regressed",
        4,
        {4},
    )


def test_a_budget_that_ends_before_the_suite_is_decided_is_red_and_resumes(project, model):
    tasks = [Echo(id=f"t{n}", prompt=f"t{n}") for n in range(40)]
    keys = {"model": "scripted", "base_url": model.url, "confirm": True}
    vf.evaluate(tasks, accept=True, **keys)
    failing = {"t0", "t1"}
    model.script = lambda call: failing.remove(call.prompt) or "no" if call.prompt in failing else call.prompt
    stopped = vf.evaluate(tasks, baseline="baseline.json", budget_tokens=50 * 15, **keys)
    assert (stopped.passed, "is spent" in repr(stopped)) == (False, True)
    resumed = vf.evaluate(tasks, resume=stopped)
    assert (resumed.passed, resumed.summary.gates[-1].rollouts) == (True, 4)
    assert len(model.calls) == 40 * 5 + 40 * 4


def test_accept_drops_only_a_taskset_that_is_gone(project, capsys):
    for name in ("a", "b"):
        project.write(f"test_{name}.py", "import pytest\n@pytest.mark.vf_eval\ndef test_it(): assert True")
    project.write("pyproject.toml", '[tool.vf]\nbaseline = "evals/kept.json"')
    project.run("--vf-baseline=")
    command(capsys, "accept")
    project.run("test_a.py")
    assert "dropped" not in command(capsys, "accept")
    (project.path / "test_b.py").unlink()
    project.run(code=1)
    assert "test_b.py  app: dropped" in command(capsys, "accept")
    project.run()


def test_accept_refuses_and_loses_nothing(app, project, capsys):
    whole = app.run()
    project.write("notes.json", '{"mine": 1}')
    for words, cause in [
        ([app.run({"t1": [None]}).path], "1 with an error: t1"),
        ([whole.path, "--task=t100"], "Did you mean 't10'?"),
        ([whole.path, "--to=notes.json"], "It was left as it is"),
        ([whole.path, "--to", whole.path / "summary.json"], "a run's folder"),
    ]:
        assert cause in command(capsys, "accept", *words, code=4)
    (whole.path / "summary.json").unlink()
    (whole.path / "episodes.jsonl").write_text((whole.path / "episodes.jsonl").read_text().split("\n", 1)[1])
    assert "is unfinished: it lacks 1 episode" in command(capsys, "accept", whole.path, code=4)
    assert sorted(path.name for path in project.path.glob("*.json")) == ["notes.json"]
    assert (project.path / "notes.json").read_text() == '{"mine": 1}'


def test_the_comment_shows_the_runs_other_gates_and_agrees_with_it(app, capsys):
    app.run(rollouts=5, out="old")
    app.gated({"t0": [0, 1]}, min_reward=1)
    comment = command(capsys, "compare", "old", "--markdown", code=1)
    assert "**FAIL** The mean is 0.975; the floor is 1." in comment
    assert "| reward helpful | 1.000 | 0.975 |" in comment
    assert "| p95 latency |" in comment
