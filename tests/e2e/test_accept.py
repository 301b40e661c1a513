"""`pytest --vf-accept`, the further passes over a suite, and the baseline's life in git."""

import json
import re
from xml.etree import ElementTree

import pytest

from support.model_server import Reply, error

ACCEPT = "--vf-accept"
EVERY_WAY = pytest.mark.parametrize(
    ("marker", "flags"), [("", []), ("overlap=True", []), ("", ["-n2"]), ("overlap=True", ["-n2"])]
)
# Two failures raise doubt about the suite, and the third and fourth rollouts confirm it.
IN_DOUBT = {"c0": "x.x.", "c1": "x.x.", **{f"c{n}": "..xx." for n in range(2, 8)}}
FIXTURES = """
    def note(text):
        with open(f"{__file__}.log", "a") as file:
            print(text, file=file)

    @pytest.fixture(scope="session")
    def index():
        yield note("open")
        note("close")
"""


def stored(project):
    cells = json.loads((project.path / "baseline.json").read_text())["cells"]
    return {
        task.removeprefix("test_bot[").rstrip("]"): line for c in cells for task, line in c["scores"].items()
    }


def text_of(project):
    return (project.path / "baseline.json").read_text()


@EVERY_WAY
def test_the_life_of_a_baseline(suite, project, marker, flags):
    suite.write(12, marker)
    suite.plays(c0="x")
    first = project.run(ACCEPT, *flags)
    assert "Wrote baseline.json.\ntest_bot.py: 12 tasks, mean 0.917\n  1 failing, which will no" in first.out
    assert {task: len(line["rewards"]) for task, line in stored(project).items()} == dict.fromkeys(
        suite.asked, 5
    )
    before = text_of(project)

    suite.plays(c0="x", c1="x.")
    assert "baseline.json is unchanged." in project.run(ACCEPT, *flags).out
    assert (text_of(project), sum(suite.asked.values())) == (before, 13)

    suite.plays(c2="x")
    red = suite.gate(*flags, code=1)
    suite.plays(c2="xxxxx.x")
    said = project.run(*red.command("If that is what you meant:"), *flags).out
    assert "1 worse: test_bot[c2]\n  1 better: test_bot[c0]" in said
    assert [stored(project)[task]["rewards"] for task in ("c0", "c2")] == [[1] * 5, [1, 0, 0, 0, 0]]
    assert len(set(text_of(project).splitlines()) - set(before.splitlines())) == 2

    suite.plays(c0="x", c2="x")
    assert suite.gate(*flags, code=1).verdict == "FAIL  1 case broke: test_bot[c0]."


@EVERY_WAY
def test_a_suite_in_doubt_is_played_again_and_each_test_is_reported_once(suite, project, marker, flags):
    suite.write(40, marker, before=FIXTURES, fixtures=", index")
    project.run(ACCEPT, *flags)
    (log := project.path / "test_bot.py.log").unlink()
    suite.plays(**IN_DOUBT)
    run = suite.gate("--junitxml=junit.xml", *flags, code=1)
    assert run.verdict.startswith("FAIL  The suite got worse: over 40 cases with 4 rollouts each")
    assert (set(suite.asked.values()), run.cell["episodes"]) == ({4}, 40)
    assert "1 failed, 38 passed, 2 unsolved, 1 gate passed" in run.out
    assert len(list(ElementTree.parse(project.path / "junit.xml").iter("testcase"))) == 42
    workers = 2 if flags else 1
    assert sorted(log.read_text().split()) == ["close"] * workers + ["open"] * workers

    suite.plays(**IN_DOUBT)
    project.run(ACCEPT, *flags)
    assert set(suite.asked.values()) == {4 + 5}
    assert {tuple(line["rewards"]) for line in stored(project).values()} == {(1,) * 5}


@pytest.mark.parametrize("flags", [[], ["-n2"]])
def test_a_suite_spans_files_and_tolerates_a_lasting_skip(suite, project, flags):
    source = "import pytest\nfrom app import answer\n@pytest.mark.vf_eval\n"
    source += "@pytest.mark.parametrize('n', range({}, 40, 8))\n"
    source += "def test_bot(n): assert answer(f'c{{n}}') == f'c{{n}}'\n"
    source += "@pytest.mark.vf_eval\ndef test_later(): pytest.skip()"
    for file in range(8):
        project.write(f"test_{file}.py", source.format(file))
    project.run(ACCEPT, *flags)
    suite.plays(**IN_DOUBT)
    run = suite.gate(*flags, code=1)
    [failed] = [gate for gate in run.summary["gates"] if gate["fails"]]
    assert (failed["kind"], failed["paired"], failed["rollouts"]) == ("suite", 40, 4)


@pytest.mark.parametrize("flags", [[], ["-n2"]])
def test_a_taskset_with_a_fixture_is_played_again_too(suite, project, flags):
    project.echoes(40, task="def setup(self, index): ...")
    project.write("conftest.py", "import pytest\n@pytest.fixture(scope='module')\ndef index(): yield 1")
    project.run(*suite.provider.flags, ACCEPT, *flags)
    suite.plays(**{task.removeprefix("c"): pattern for task, pattern in IN_DOUBT.items()})
    run = suite.gate(*suite.provider.flags, "--vf-confirm", *flags, code=1)
    assert (run.gates["suite"]["verdict"], run.gates["suite"]["rollouts"]) == ("regressed", 4)
    assert "1 failed, 38 solved, 2 unsolved" in run.out


@pytest.mark.parametrize("flags", [[], ["-n2"]])
def test_a_session_fixture_that_fails_to_end_is_still_an_error(suite, project, flags):
    suite.write(2, before=FIXTURES, fixtures=", index")
    project.run(ACCEPT)
    project.edit("test_bot.py", 'note("close")', 'raise OSError("still open")')
    out = suite.gate(*flags, code=1).out
    assert re.search("ERROR at teardown of test_bot.*OSError: still open", out, re.DOTALL)


def test_a_worker_that_dies_in_a_further_pass_leaves_doubt_and_no_hang(suite, project):
    body = "if reply == 'die': __import__('os')._exit(1)\nassert reply == case"
    suite.write(40, body=body)
    project.run(ACCEPT)
    suite.plays(**IN_DOUBT)
    suite.provider.script = lambda call: (
        "die" if (call.prompt, suite.asked["c20"]) == ("c20", 1) else suite.reply(call)
    )
    run = suite.gate("-n2", code=None)
    assert "Deciding needs 2 rollouts each, which this run lacks" in run.verdict


def test_fresh_rollouts_go_into_the_cache_and_an_offline_run_repeats_them(suite, project):
    suite.write(12, body="assert answer(open('prompt').read() + case) == case")
    project.edit("test_bot.py", "    reply = answer(case)\n", "")
    project.write("prompt", "")
    cache = "--vf-cache=cache"
    offline = (cache, "--vf-cache-mode=offline")
    project.run(ACCEPT, cache)
    project.write("prompt", "-")
    asked = []

    def script(call):
        asked.append(case := call.prompt.strip("-"))
        return "no" if case == "c3" and asked.count(case) != 6 else case

    suite.provider.script = script
    suite.gate(cache, code=1)
    refused = project.run(ACCEPT, *offline, code=1)
    assert "Fresh rollouts need the model, and the cache is offline." in refused.out
    project.run(ACCEPT, cache)
    assert (stored(project)["c3"]["rewards"], asked.count("c3")) == ([1, 0, 0, 0, 0], 5 + 5)
    assert "Nothing changed: every reply came from the cache" in suite.gate(*offline).verdict


def test_doubt_that_an_offline_run_cannot_play_out_is_inconclusive(suite, project):
    suite.write(10, body="score('tone', 0.9 if reply == case else 0.82)")
    project.run(ACCEPT)
    suite.plays(c0="x", c1="x", c2="x")
    project.run("--vf-cache=cache")
    offline = ("--vf-cache=cache", "--vf-cache-mode=offline", "--vf-set=gate.alpha=0.01")
    run = suite.gate(*offline)
    assert run.verdict.startswith("WARNING: INCONCLUSIVE  The suite may have got worse")
    assert (run.cell["errors"], "To play what has no score" in run.out) == (0, False)
    suite.gate(*offline, "--vf-set=gate.inconclusive=fail", code=1)


@pytest.mark.parametrize("failing_call", [1, 4], ids=["its own episode", "a further one"])
def test_an_error_accepts_nothing_and_a_resume_finishes(suite, project, failing_call):
    suite.write(1)
    suite.provider.script = lambda call: error(400) if call.number + 1 == failing_call else call.prompt
    run = project.run(ACCEPT, "--tb=no", code=1)
    assert "Nothing was accepted" in run.out
    assert not (project.path / "baseline.json").exists()
    project.run(*run.command("To play what has no score:"))
    assert (stored(project)["c0"]["rewards"], len(suite.provider.calls)) == ([1] * 5, 6)


def test_what_replaces_a_case_whatever_it_scores(suite, project):
    suite.write(3, "min_reward=1")
    project.run("--vf-rollouts=2")
    project.vf("accept")

    def plays(*flags):
        suite.plays()
        project.run(ACCEPT, *flags)
        return sorted(suite.asked.values())

    assert plays() == [5] * 3  # the baseline had too few rollouts
    assert plays() == [1] * 3
    suite.write(4, "min_reward=1")
    assert plays() == [1, 1, 1, 5]
    project.edit("test_bot.py", "reply == case", "reply == case, 'wrong'")
    assert plays("-kc1") == [5]
    assert plays() == [1, 5, 5, 5]
    assert plays("--vf-rollouts=7") == [7] * 4
    project.edit("app.py", "small", "large")
    assert "The baseline's model is small, and this run's is large." in suite.gate().verdict
    assert plays() == [1 + 5] * 4
    assert "a part cannot be mixed" in project.run(ACCEPT, "-kc1", "--vf-model=openai:other", code=4).out
    assert plays("--vf-model=openai:other") == [5] * 4


def test_seconds_alone_change_no_line(suite, project):
    suite.write(3)
    project.run(ACCEPT)
    before = text_of(project)
    suite.provider.latency = 0.02
    project.run(ACCEPT, "--vf-rollouts=5")
    project.vf("accept")
    assert text_of(project) == before


def test_gone_skipped_and_xfail_cases_are_red_until_they_are_accepted(suite, project):
    suite.write(4, before="@pytest.mark.vf_eval\ndef test_other(): ...")
    project.write("test_gone.py", "import pytest\n@pytest.mark.vf_eval\ndef test_it(): ...")
    project.run(ACCEPT)
    body = "case == 'c0' and pytest.skip()\ncase == 'c1' and pytest.xfail()"
    suite.write(4, body=body, before="def test_other(): ...")
    (project.path / "test_gone.py").unlink()
    out = suite.gate(code=1).out
    assert (
        "lacks 1 case of the baseline: test_other. The run skipped 1 baseline case: test_bot[c0]. xfail"
        in out
    )
    assert 'If its file was renamed, keep its baseline with vf_eval(name="test_gone.py").' in out
    assert "test_gone.py  app: dropped" in project.run(ACCEPT).out
    assert sorted(stored(project)) == ["c1", "c2", "c3"]
    suite.gate()
    (project.path / "test_bot.py").write_text("def test_plain(): ...")
    assert "INCOMPLETE" in suite.gate(code=5).out
    project.run(ACCEPT)
    assert stored(project) == {}


@pytest.mark.parametrize(
    ("selection", "code"),
    [
        (["-k", "c0 or c1"], 0),
        (["-k", "not c1"], 1),
        (["-m", "not nightly"], 0),
        (["-m", "tag_test_bot or nightly"], 1),
        (["test_bot.py::test_bot"], 0),
        (["test_bot.py"], 1),
        (["--vf-tasks=2"], 1),
    ],
    ids=str,
)
def test_a_selection_excuses_only_a_gone_case_that_it_would_have_left_out(suite, project, selection, code):
    project.write("pytest.ini", "[pytest]\nmarkers = nightly")
    suite.write(3, before="@pytest.mark.vf_eval\n@pytest.mark.nightly\ndef test_other(): ...")
    project.run(ACCEPT)
    suite.write(3)
    run = suite.gate(*selection, code=code)
    assert bool(re.search("Not judged: .*test_other", run.out)) == (code == 0)
    project.run(ACCEPT, *selection)
    assert ("test_other" in stored(project)) == (code == 0)


def test_a_file_that_cannot_be_collected_is_not_dropped(suite, project):
    suite.write(2)
    project.write("test_other.py", "import pytest\n@pytest.mark.vf_eval\ndef test_it(): ...")
    project.run(ACCEPT)
    before = text_of(project)
    project.write("test_other.py", "import absent_module")
    for flags in ([], ["-n2"], ["--continue-on-collection-errors"]):
        assert project.run(ACCEPT, *flags, code=None).code in (1, 2)
        assert text_of(project) == before


def test_accept_writes_the_configured_baseline_and_no_config_can_turn_it_on(suite, project):
    suite.write(2)
    project.write("pyproject.toml", '[tool.vf]\nbaseline = "evals/kept.json"')
    assert "pytest --vf-accept makes one" in project.run(code=4).out
    assert "Wrote evals/kept.json." in project.run(ACCEPT).out
    project.run()
    project.write("pyproject.toml", '[tool.vf]\nbaseline = "evals/kept.json"\naccept = true')
    assert "accept cannot be set in pyproject.toml" in project.run(code=4).out


def test_a_judge_on_another_model_inside_capture_refuses_the_comparison(suite, project):
    body = """
        with judge.capture():
            __import__("openai").OpenAI().chat.completions.create(
                model="grader-1", messages=[{"role": "user", "content": "ok?"}]
            )
    """
    suite.write(2, body=body, fixtures=", judge")
    project.write("helpers.py", "GRADER = 'grader-1'")
    project.edit("test_bot.py", '"grader-1"', "__import__('helpers').GRADER")
    project.run(ACCEPT)
    project.write("helpers.py", "GRADER = 'other-grader'")
    assert "The judge or simulated user of 2 cases is now other-grader" in suite.gate(code=1).out
    suite.gate("--vf-set=gate.allow_other_scorer=true")
    project.run(ACCEPT)
    suite.gate()


def test_a_resume_refuses_once_the_app_has_changed(suite, project):
    suite.write(6, body="assert reply == case and helpers.check(case)", before="import helpers")
    project.write("helpers.py", "def check(case): return 1 / (case != 'c0')")
    project.git("init")
    project.commit()
    flags = ("--vf-min-reward=1", "--junitxml=junit.xml", "--vf-cache=cache")
    first = project.run(*flags, "--tb=no", code=1)
    project.run(f"--vf-resume={first.folder}", "--junitxml=junit.xml", "--tb=no", code=1)
    project.write("helpers.py", "def check(case): return case == 'c0'")
    refused = project.run(f"--vf-resume={first.folder}", "--junitxml=junit.xml", code=4)
    assert "the project has changed since it began (1 changed: helpers.py)" in refused.out
    assert len(first.episodes) == 6


def test_two_branches_that_each_add_a_case_merge(suite, project):
    suite.write(4)
    project.run(ACCEPT)
    project.write(".gitignore", "__pycache__")
    project.git("init", "--initial-branch=main")
    project.commit()
    for branch, name in (("one", "test_a"), ("two", "test_z")):
        project.git("switch", "--create", branch, "main")
        source = f'import pytest\n@pytest.mark.vf_eval(name="test_bot.py")\ndef {name}(): assert True'
        project.write(f"{name}.py", source)
        project.run(ACCEPT)
        project.commit()
    project.git("merge", "one")
    assert "The mean of 6 cases" in suite.gate().verdict


def test_compare_since_lists_what_a_change_accepted(suite, project):
    suite.write(12)
    project.git("init")
    project.commit()
    project.run(ACCEPT)
    assert "Accepted since HEAD:\n  test_bot.py: 12 tasks" in project.vf(
        "compare", "baseline.json", "--since=HEAD"
    )
    project.commit()
    assert "Nothing was accepted since HEAD." in project.vf("compare", "baseline.json", "--since=HEAD")
    suite.plays(c1="x", c2="x", c3="x")
    project.run(ACCEPT)
    suite.gate()
    comment = project.vf("compare", "baseline.json", "--since=HEAD", "--markdown")
    assert "**PASS** This change edits the baseline: 3 worse. Against that new baseline: No case" in comment
    assert "| `test_bot[c2]` | 1.000 -> 0.000 | c2 | I cannot say. |" in comment
    assert "git finds no commit 'absent'" in project.vf("compare", "baseline.json", "--since=absent", code=4)


def test_the_comment_has_tool_calls_causes_and_figures_of_the_same_cases(suite, project):
    suite.write(10)
    suite.plays(c9="x")
    project.run(ACCEPT)
    script = {"c0": Reply(calls=[("refund", {"order": 7})])}
    suite.provider.script = lambda call: script.get(call.prompt, call.prompt)
    suite.gate("-k", "c0 or c1", code=1)
    comment = project.vf("compare", "baseline.json", "--markdown", code=1)
    assert '| `test_bot[c0]` | 1.000 -> 0.000 | c0 | refund({"order": 7}) |' in comment
    assert "| tasks | 2 | 2 |\n| mean | 1.000 | 0.500 |" in comment
    assert "&#95;" not in comment

    project.edit("test_bot.py", "assert reply == case", "raise KeyError('no such order')")
    suite.gate("--tb=no", code=1)
    comment = project.vf("compare", "baseline.json", "--markdown", code=1)
    assert re.search(r"- 10 episodes: task error: KeyError.*no such order", comment)
    assert "| tokens per episode | 15 | - |" in comment


def test_a_green_run_is_one_line_under_a_table_without_harness_or_runtime(suite, project):
    suite.write(10)
    project.run(ACCEPT)
    out = suite.gate("--vf-min-reward=0.5").out
    table, verdict, _ = out.partition("vf summary")[2].split("\n\n")
    assert table.splitlines()[1].split()[:3] == ["taskset", "model", "episodes"]
    assert re.fullmatch(r"PASS  No case broke\. .* could go unseen\. Every limit is met\.", verdict)
    assert "PASS  test_bot.py, suite:" in suite.gate("-v").out
