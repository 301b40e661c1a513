"""Reasons, labels and aggregates, from a reward to each place that shows them."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from support.browser import opened
from support.project import blocks

EXTRACTION, CLASSIFIER, GREETINGS = blocks("docs/how-to/checks.md", "python")


def test_a_reason_is_shown_everywhere(project, model):
    project.write("taskset.py", EXTRACTION.replace("vf.Score(len", "(len"))
    model.plays('Sure: {"name": "Ada", "age": "old"}')
    run = project.run(*model.flags, "--junitxml=junit.xml")
    reason = run.episodes[0]["rewards"]["well_formed"]["reason"]
    assert reason.startswith("$.age: Input should be a valid integer")
    assert f"well_formed: {reason}" in run.out
    properties = ElementTree.parse(project.path / "junit.xml").iter("property")
    assert {one.get("name"): one.get("value") for one in properties}["reason.well_formed"] == reason
    [row] = csv.DictReader(io.StringIO(project.vf("export", "--as=csv")))
    assert (row["reasons.well_formed"], row["reasons.brief"]) == (reason, "It has 35 characters.")


def test_a_classifier_with_a_floor_on_f1_in_fifteen_lines(project, model):
    floor = blocks("docs/how-to/checks.md", "toml")[0]
    assert len((CLASSIFIER + floor).splitlines()) <= 15
    project.write("taskset.py", CLASSIFIER)
    project.write("gate.toml", floor)
    model.script = lambda call: "billing" if "charged" in call.prompt else "bugs"
    assert project.run(*model.flags, "--vf-config=gate.toml").gate["value"] == 1
    model.plays("billing")
    assert project.run(*model.flags, "--vf-config=gate.toml", code=1).gate["value"] == pytest.approx(1 / 3)


ROUTER = """
import pytest
import pytest_vf as vf

@pytest.mark.vf_eval
@pytest.mark.parametrize("n, given, team", list(zip(range(4), ["a", "a", "b", "<img src=x>"], "abbb")))
def test_route(n, given, team, score, metric):
    assert n != BROKEN
    metric("first", given[0])
    score("routed", vf.check.label(given, team))
"""


def test_an_eval_test_gets_f1_and_a_confusion_matrix(project):
    project.write("test_router.py", ROUTER.replace("BROKEN", "None"))
    run = project.run()
    assert run.cell["aggregates"]["routed.macro_f1"] == pytest.approx((2 / 3 + 1 / 2 + 0) / 3)
    assert "first: a 2, < 1, b 1" in run.out
    project.vf("view", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        rows = page.locator(".confusion tbody tr")
        expect(rows).to_have_text(["a1000.5001.0000.667", "b1111.0000.3330.500"])
        assert oddities == []
    project.write("test_router.py", ROUTER.replace("BROKEN", "1"))
    run = project.run("--vf-min-reward=0", '--vf-set=gate.metrics."routed.macro_f1".min=0', code=1)
    assert run.gates["metrics.routed.macro_f1.min"]["verdict"] == "incomplete"


def test_an_aggregate_is_the_same_under_xdist_after_a_resume_and_in_a_rescore(project, model):
    project.write(
        "taskset.py", GREETINGS.replace('("Ada", "Grace", "Alan")', "{'a ' * n for n in range(30)}")
    )
    model.script = lambda call: call.prompt + "!" * (len(call.prompt) < 12)
    spread = project.run(*model.flags, "-n", "2", "--vf-set=gate.metrics.median_words.max=16", code=1)
    assert (spread.gate["value"], spread.gate["verdict"]) == (16.5, "failed")
    assert spread.cell["labels"] == {"tone": {"calm": 27, "loud": 3}}
    low, high = spread.cell["aggregate_intervals"]["median_words"]
    assert 9 < low < 16.5 < high < 24
    assert f"median_words 16.5 (95% interval {low:g} to {high:g})" in spread.out
    stopped = project.run(*model.flags, "--vf-budget-tokens=100", "--vf-concurrency=1", code=None)
    assert stopped.cell["missing"]
    project.run(f"--vf-resume={stopped.folder}", "--vf-budget-tokens=10000")
    for cell in (stopped.cell, project.run(f"--vf-rescore={stopped.folder}").cell):
        for name in ("aggregates", "aggregate_intervals", "labels"):
            assert cell[name] == spread.cell[name]


def test_an_aggregate_that_raises_fails_the_run_and_a_rare_metric_has_its_count(project, model):
    project.echoes(
        5,
        task="@vf.metric\ndef cited(self):\n    return 1 if self.id == 't0' else None",
        taskset="@vf.aggregate\ndef ratio(self, episodes):\n    return 1 / 0",
    )
    run = project.run(*model.flags, code=1)
    assert "The aggregate 'ratio' of Echoes raised ZeroDivisionError" in run.summary["problems"][0]
    assert "cited 1 (in 1 of 5 episodes)" in run.out


def test_state_that_json_alters_is_rescored_and_what_is_lost_is_said(project, model):
    hooks = """
        log: list = []
        def setup(self):
            self.log.append({})
        @vf.reward
        def logged(self):
            return self.log == [("add", 1)]
    """
    project.echoes(1, task=hooks.format("('add', 1)"))
    first = project.run(*model.flags)
    assert project.run(f"--vf-rescore={first.folder}").episodes[0]["rewards"]["logged"]["score"] == 1
    project.echoes(1, task=hooks.format("range(3)"))
    assert "A record cannot hold Echo.log, which a reward reads" in project.run(*model.flags).out


def test_a_gate_says_when_its_baseline_was_graded_by_other_rules(project, model):
    path = project.echoes(1)
    path.write_text(
        path.read_text().replace(
            "trace.last_reply == self.prompt", "vf.scoring.same_number(trace.last_reply, self.prompt)"
        )
    )
    baseline = project.run(*model.flags).summary
    assert baseline["cells"][0].pop("grading_rules")
    project.write("baseline.json", json.dumps(baseline))
    assert "graded by other rules" in project.run(*model.flags, "--vf-baseline=baseline.json").verdict


def test_validation_checks_a_judged_reward_if_the_judge_is_named(project, model):
    source = blocks("docs/how-to/judges.md", "python")[0]
    project.write(
        "taskset.py",
        source.replace("    @vf.reward", "    def solve(self): return 'A year.'\n    @vf.reward"),
    )
    assert "needs a model, so it is not checked" in project.run("--vf-validate").out
    flags = ("--vf-validate", f"--vf-base-url={model.url}", "--vf-set=agents.judge.model=judge")
    for verdict, code in (("yes", 0), ("no", 1)):
        model.plays("<claim>It is a year.</claim><verdict>listed</verdict>", f"<verdict>{verdict}</verdict>")
        project.run(*flags, code=code)
