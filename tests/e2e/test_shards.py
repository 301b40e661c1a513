"""`--vf-shard` and `vf merge` under real pytest. tests/unit/run/test_merging.py has the tables."""

import json
import shutil

from pytest_vf.config.shard import Shard
from support.project import Project, Run

SIZE = 12


def shards(project, *flags, total=3):
    return [
        project.run(*flags, f"--vf-shard={number}/{total}", f"--vf-out=s{number}", code=None)
        for number in range(1, total + 1)
    ]


def merged(project, *names, code=0):
    shutil.rmtree(project.path / "all", ignore_errors=True)
    out = project.vf("merge", *names or ("s1", "s2", "s3"), "--out=all", code=code)
    project.note_runs()
    return Run(code, out, project.path / "all")


def cases_of(number):
    shard = Shard(number, 3)
    return [f"c{n}" for n in range(SIZE) if shard.holds("test_bot.py", f"test_bot[c{n}]")]


def test_three_shards_give_the_scores_and_the_verdict_of_one_run(project, suite):
    suite.write(SIZE, body="attach('reply.txt', reply)\nassert reply == case", fixtures=", attach")
    project.write("test_one.py", "from app import answer\nanswer('at import')\ndef test_plain(): pass")
    project.run("--vf-accept")
    broken = cases_of(2)[0]
    flags = ["--vf-baseline=baseline.json", "--vf-budget-tokens=1000000", "-rA"]
    suite.plays(**{broken: "x"})
    whole = project.run(*flags, "--vf-out=whole", code=1)
    parts = shards(project, *flags)
    assert [part.code for part in parts] == [0, 1, 0]
    assert [list(part.gates) for part in parts] == [["cases"]] * 3
    assert sum("PASSED test_one.py::test_plain" in part.out for part in parts) == 1
    assert parts[1].confirming == whole.confirming  # so each case had the whole suite's share of alpha

    (project.path / "baseline.json").rename(project.path / "moved.json")
    run = merged(project, code=1)
    assert (run.verdict, run.summary["gates"]) == (whole.verdict, whole.summary["gates"])
    assert run.cell["scores"] == whole.cell["scores"]
    assert run.summary["ledger"] | {"run_calls": 0} == whole.summary["ledger"] | {"run_calls": 0}
    assert run.summary["run_calls"]["calls"] == 3
    kept = run.by_task[f"test_bot[{broken}]"]["files"]["reply.txt"]
    assert (run.folder / kept).read_text() == "I cannot say."
    assert f"| {broken} | I cannot say. |" in project.vf("compare", "moved.json", "all", "--markdown", code=1)
    project.vf("view", "all", "--out=all/report.html")
    project.vf("view", "s1", "--out=all/shard.html")
    assert project.vf("export", "all", "--as=csv").count("\ntest_bot.py,") == SIZE


def test_doubt_is_inconclusive_in_the_merge_and_a_resume_plays_it_out(project, suite):
    suite.write(SIZE)
    project.run("--vf-accept")
    suite.plays(**{cases_of(1)[0]: "x.", cases_of(2)[0]: "x."})
    assert [part.code for part in shards(project, "--vf-baseline=baseline.json")] == [0, 0, 0]
    run = merged(project)
    assert run.gates["suite"]["verdict"] == "inconclusive"
    project.run("--vf-resume=all")
    assert (run.gates["suite"]["verdict"], run.gates["suite"]["rollouts"] > 1) == ("pass", True)


def test_only_the_merge_judges_a_markers_floor_and_sees_that_no_call_was_made(project):
    project.write(
        "test_bot.py",
        f"""
        import pytest
        @pytest.mark.vf_eval(min_reward=0.9)
        @pytest.mark.parametrize("case", [f"c{{n}}" for n in range({SIZE})])
        def test_bot(case, trace):
            assert not trace.calls and case not in {cases_of(1)}
        """,
    )
    assert [part.code for part in shards(project)] == [0, 0, 0]
    gates = merged(project, code=1).gates
    assert (gates["min_reward"]["verdict"], gates["calls"]["verdict"]) == ("failed", "incomplete")
    assert gates["min_reward"]["value"] == (SIZE - len(cases_of(1))) / SIZE


def test_a_failing_test_with_no_gate_fails_the_merge_and_so_does_a_stopped_shard(project, suite):
    suite.write(SIZE)
    failing = cases_of(3)[0]
    suite.plays(**{failing: "x"})
    assert [part.code for part in shards(project, "-x", "-k", "test_bot")] == [0, 0, 1]
    assert merged(project, code=1).gate["reason"] == "Shard 3/3 did not finish."
    assert "it is shard 3/3" in project.run("--vf-resume=s3", "--vf-shard=2/3", code=4).out
    project.run("--vf-resume=s3", code=1)
    run = merged(project, code=1)
    assert (run.summary["gates"], run.cell["failed_tests"]) == ([], [f"test_bot[{failing}]"])


def test_an_empty_shard_under_xdist_and_a_checkout_at_another_path(project, tmp_path_factory):
    project.echoes(1, taskset="data: str = __file__")
    flags = [project.answers("right", [0], 1), "--vf-min-reward=1"]
    (project.path / "large.bin").write_bytes(bytes(2 << 20))
    other = Project(tmp_path_factory.mktemp("other"))
    shutil.copytree(project.path, other.path, dirs_exist_ok=True, copy_function=shutil.copy)
    own = 1 if Shard(1, 2).holds("Echoes", "t0") else 2
    assert project.collect(*flags, f"--vf-shard={3 - own}/2", code=None).ids == []
    project.run(*flags, f"--vf-shard={own}/2", "--vf-out=full", "--junitxml=junit.xml")
    empty = other.run(*flags, f"--vf-shard={3 - own}/2", "--vf-out=empty", "-n2")
    assert empty.episodes == []
    assert merged(project, "full", empty.folder).gate["verdict"] == "pass"
    assert merged(project, "full", code=1).gates["shards"]["verdict"] == "incomplete"


def test_a_resume_computes_the_aggregates_and_the_merged_run_can_be_rescored_in_shards(project):
    project.echoes(6, taskset="@vf.aggregate\ndef played(self, episodes): return len(episodes)")
    model = project.answers("half", range(3), 6)
    parts = shards(project, model, "--vf-set=gate.metrics.played.min=6", total=2)
    assert [(part.code, part.cell["aggregates"]) for part in parts] == [(0, {})] * 2
    run = merged(project, "s1", "s2", code=1)
    assert "--vf-resume" in run.gate["reason"]
    project.run("--vf-resume=all")
    assert run.cell["aggregates"] == {"played": 6}
    for number in (1, 2):
        project.run("--vf-rescore=all", f"--vf-shard={number}/2", f"--vf-out=r{number}")
    project.vf("merge", "r1", "r2", "--out=rescored")
    [cell] = json.loads((project.path / "rescored/summary.json").read_text())["cells"]
    assert cell["scores"] == run.cell["scores"]
    project.run(model, "--vf-baseline=rescored")


def test_ordinary_tests_are_split_by_file_in_a_project_without_evals(project):
    for number in range(4):
        project.write(f"test_{number}.py", f"def test_a{number}(): pass\ndef test_b{number}(): pass")
    one, two = (project.collect(f"--vf-shard={number}/2").ids for number in (1, 2))
    assert sorted(one + two) == sorted(project.collect().ids)
    assert {name[-1] for name in one}.isdisjoint(name[-1] for name in two)


def test_gone_and_new_cases_a_file_in_one_shard_and_a_selection_are_judged_as_in_one_run(project, suite):
    suite.write(SIZE)
    lone = "import pytest\n@pytest.mark.vf_eval(calls=False)\ndef test_{}(): assert {}\n"
    for name in ("kept", "gone"):
        project.write(f"test_{name}.py", lone.format(name, True))
    project.run("--vf-accept")
    suite.write(SIZE - 1)
    (project.path / "test_gone.py").unlink()
    project.write("test_new.py", lone.format("new", False))
    flags = ["--vf-baseline=baseline.json", "-k", "not c0"]
    whole = project.run(*flags, "--vf-out=whole", code=1)
    assert [part.code for part in shards(project, *flags)] == [1, 1, 1]
    run = merged(project, code=1)
    assert [run.summary[key] for key in ("gates", "excused")] == [
        whole.summary[key] for key in ("gates", "excused")
    ]
    failed = {gate["taskset"] for gate in run.summary["gates"] if gate["fails"]}
    assert failed == {"test_bot.py", "test_gone.py", "test_new.py"}


def test_a_file_that_cannot_be_collected_fails_the_merge(project):
    project.echoes(2)
    project.write("test_broken.py", "import gone")
    shards(project, project.answers("right", range(2), 2), "--continue-on-collection-errors", total=1)
    assert "A file could not be collected." in merged(project, "s1", code=1).verdict


def test_shards_repeat_the_baseline_from_an_offline_cache(project, suite):
    suite.write(SIZE)
    project.run("--vf-accept", "--vf-cache=cache")
    shards(project, "--vf-baseline=baseline.json", "--vf-cache=cache", "--vf-cache-mode=offline", total=2)
    assert "Nothing changed" in merged(project, "s1", "s2").verdict
    assert "it is a part" in project.vf("cache", "prune", "s1", code=4)
