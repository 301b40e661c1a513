"""What an earlier version stored still opens, whole."""

import json
import shutil

import pytest

import pytest_vf as vf
from pytest_vf.records.folder import read_summary
from support.project import REPO

STORED = REPO / "tests/stored/format_1"
"""A taskset, as 24b1715 stored it."""
EVAL_TESTS = REPO / "tests/stored/format_1_eval_tests"
"""As 1c0ced9 stored them. The run has an error, and three of the four cases had other ids then."""
GATE = "--vf-baseline=baseline.json"


@pytest.fixture
def stored(project):
    shutil.copytree(STORED, project.path, dirs_exist_ok=True)
    project.note_runs()
    return project


@pytest.fixture
def eval_tests(project, provider):
    shutil.copytree(EVAL_TESTS, project.path, dirs_exist_ok=True)
    project.note_runs()
    return project


def holds(new, old):
    """A later version may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def scores(summary):
    return json.loads(summary.read_text())["cells"][0]["scores"]


@pytest.mark.parametrize("sample", [STORED, EVAL_TESTS], ids=lambda path: path.name)
def test_every_field_is_read(sample):
    lines = (sample / "run/episodes.jsonl").read_text().splitlines()
    assert holds(
        [episode.to_record() for episode in vf.load_run(sample / "run")], list(map(json.loads, lines))
    )
    for path in (sample / "run/summary.json", sample / "baseline.json"):
        assert holds(read_summary(path).model_dump(), json.loads(path.read_text()))


def test_the_recording_gives_the_baselines_scores_and_pairs_with_it(stored, model):
    flags = ("--vf-model=replay:recording.jsonl", "--vf-set=agents.judge.model=grader")
    run = stored.run(*flags, f"--vf-base-url={model.url}", "--vf-baseline=baseline.json")
    assert holds(run.cell["scores"], scores(STORED / "baseline.json"))
    assert not model.calls
    assert (run.gate["paired"], run.gate["delta"], run.gate["changed_tasks"]) == (3, 0, [])


def test_the_run_is_shown_rescored_and_resumed(stored, model):
    assert "Fertig: 2" in stored.vf("export", "run", "--as=csv")
    assert stored.vf("view", "run", "--baseline=baseline.json", "--out=page.html") == "page.html\n"
    address = f"--vf-base-url={model.url}"
    assert holds(
        stored.run("--vf-rescore=run", address, code=1).cell["scores"], scores(STORED / "run/summary.json")
    )
    assert not model.calls
    model.plays("Fertig: 5", "<verdict>yes</verdict>")
    stored.run("--vf-resume=run", address)
    assert len(model.calls) == 2
    assert holds(scores(stored.path / "run/summary.json"), scores(STORED / "baseline.json"))


def test_a_tasksets_baseline_becomes_format_2_and_still_gates(stored, model):
    flags = (
        "--vf-model=replay:recording.jsonl",
        "--vf-set=agents.judge.model=grader",
        f"--vf-base-url={model.url}",
    )
    before = scores(stored.path / "baseline.json")
    stored.run(*flags, "--vf-tasks=1")
    stored.vf("accept")
    assert json.loads((stored.path / "baseline.json").read_text())["format"] == 2
    assert holds(scores(stored.path / "baseline.json"), before)
    assert stored.run(*flags, GATE).gate["paired"] == 3


@pytest.mark.parametrize("topics", ['["refund", "delivery"]', '["new", "delivery", "refund"]'])
def test_numbered_cases_pair_by_their_old_hashes(eval_tests, provider, topics):
    eval_tests.edit("test_bot.py", '["refund", "delivery"]', topics)
    run = eval_tests.run(GATE)
    assert (run.gates["cases"]["paired"], run.gates["cases"]["changed_tasks"]) == (4, [])
    assert "only each case's total was compared" in run.verdict
    assert run.verdict in eval_tests.vf("compare", "baseline.json")

    provider.script = lambda call: "no" if call.prompt.startswith("delivery") else call.prompt
    assert "      before  delivery please" in eval_tests.run(GATE, code=1).out


def test_a_baseline_of_earlier_grading_rules_gates_with_a_note_until_it_is_accepted(eval_tests):
    verdict = eval_tests.run(GATE).verdict
    assert (verdict.startswith("PASS"), "graded by other rules" in verdict) == (True, True)
    eval_tests.run("--vf-accept")
    assert "graded by other rules" not in eval_tests.run(GATE).verdict


def test_a_run_that_had_no_baseline_is_compared_with_an_old_one(eval_tests):
    eval_tests.run()
    assert "PASS  No case broke. The mean of 4 cases" in eval_tests.vf("compare", "baseline.json")


def test_an_edited_test_still_pairs_and_is_named(eval_tests):
    eval_tests.edit("test_bot.py", '== "hello"', '== "hello", "no greeting"')
    assert "1 edited since the baseline: test_plain." in eval_tests.run(GATE).verdict


def test_accepting_a_part_keeps_the_rest_of_an_old_baseline_in_force(eval_tests, provider):
    eval_tests.run("--vf-accept", "-k", "plain")
    assert eval_tests.run(GATE).gates["cases"]["paired"] == 4
    eval_tests.run("--vf-accept")
    assert "format 1" not in eval_tests.run(GATE).verdict


def test_the_cache_hits_offline_and_survives_a_prune(eval_tests, provider):
    offline = (GATE, "--vf-cache=cache", "--vf-cache-mode=offline")
    run = eval_tests.run(*offline)
    assert ("Nothing changed" in run.verdict, provider.calls) == (True, [])
    assert "Removed 0" in eval_tests.vf("cache", "prune", run.folder)


@pytest.mark.parametrize("source", ["recording.jsonl", "run"])
def test_eval_tests_replay_also_with_a_new_check(eval_tests, provider, source):
    eval_tests.edit("test_bot.py", '== "hello"', '== "goodbye"')
    run = eval_tests.run(f"--vf-model=replay:{source}", "-k", "not letter1", code=1)
    assert sorted(episode["reward"] for episode in run.episodes) == [0, 0.8, 1]
    assert (run.cell["stale"], provider.calls) == (0, [])


def test_a_run_of_eval_tests_is_shown_resumed_and_accepted(eval_tests, provider):
    assert "INCOMPLETE" in eval_tests.vf("compare", "baseline.json", "run", code=1)
    eval_tests.vf("view", "run", "--out=page.html")
    assert '"baseline":"baseline.json"' in (eval_tests.path / "page.html").read_text()
    resumed = eval_tests.run("--vf-resume=run")
    assert (resumed.verdict.startswith("PASS"), len(provider.calls)) == (True, 1)
    assert "cannot tell whether the app has changed" in resumed.out
    eval_tests.vf("accept", "run", "--to=again.json")
    assert eval_tests.run("--vf-baseline=again.json").gates["cases"]["paired"] == 4


def test_a_judge_that_saw_thoughts_and_no_system_prompt_or_image_replays(project):
    shutil.copytree(REPO / "tests/stored/format_1_judges", project.path, dirs_exist_ok=True)
    assert project.run("--vf-model=replay:recording.jsonl").cell["solved"] == 4
    project.edit("taskset.py", "Is polite", "Is rude")
    assert project.run("--vf-model=replay:recording.jsonl", code=1).cell["errors"] == 4


def test_a_cache_of_format_2_hits_offline(project, provider):
    shutil.copytree(REPO / "tests/stored/format_2_cache", project.path, dirs_exist_ok=True)
    cell = project.run("--vf-cache=cache", "--vf-cache-mode=offline").cell
    assert (cell["solved"], cell["cache"]["hits"], provider.calls) == (1, 3, [])
