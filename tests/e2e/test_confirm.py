"""Broken cases and flaky ones, under pytest. tests/unit/run/test_confirming.py has more, in process."""

import json
import re
from xml.etree import ElementTree

import pytest

from support.model_server import error

FLAKY = {"c1": "..x.", "c2": "x.", "c3": "x.x.", "c4": "."}
UNLUCKY = {"c1": "xx.", "c2": "x.", "c4": "xx."}
EVERY_WAY = pytest.mark.parametrize(
    ("marker", "flags"), [("", []), ("overlap=True", []), ("", ["-n2"]), ("overlap=True", ["-n2"])]
)
BOTH_WAYS = pytest.mark.parametrize("marker", ["", "overlap=True"])


@EVERY_WAY
def test_the_life_of_a_suite_with_four_flaky_cases(suite, project, marker, flags):
    suite.write(marker=marker)
    suite.plays(**FLAKY)
    assert "Too few rollouts" not in suite.accept(*flags)

    suite.plays(**UNLUCKY)
    run = suite.gate(*flags)
    assert re.fullmatch(
        r"PASS  No case broke\. The mean of 40 cases was .* less than 0\.\d\d could go unseen\. 3 flaky.*",
        run.verdict,
    )
    assert not re.search("warning|inconclusive", run.out, re.IGNORECASE)
    assert run.gates["cases"]["flaky_tasks"] == ["test_bot[c1]", "test_bot[c2]", "test_bot[c4]"]
    assert (run.cell["episodes"], run.cell["mean"]) == (40, 0.925)

    suite.plays(c7="x", c4="x.")
    run = suite.gate(*flags, code=1)
    assert run.verdict == "FAIL  1 case broke: test_bot[c7]."
    assert run.confirming == {"test_bot[c7]": [1, 2, 3, 4, 5, 6], "test_bot[c4]": [1]}
    assert (run.cell["episodes"], run.cell["solved"], run.cell["usage"]["input_tokens"]) == (40, 38, 400)
    assert "1 failed, 38 passed, 2 unsolved" in run.out
    comment = project.vf("compare", "baseline.json", "--markdown", code=1)
    assert "| c7 | I cannot say. | assert 'I cannot say.' == 'c7'" in comment

    assert "1 worse: test_bot[c7]" in project.vf("accept")
    suite.plays(c7="x", c4="x.", c1="xx.")
    assert suite.gate(*flags).verdict.startswith("PASS")


@BOTH_WAYS
def test_with_a_baseline_of_one_rollout_a_broken_case_fails_as_a_test(suite, project, marker):
    suite.write(marker=marker)
    suite.accept(rollouts=1)
    suite.plays(c7="x", c4="xx.")
    run = suite.gate("--junitxml=junit.xml", code=1)
    assert "FAILED test_bot.py::test_bot[c7]" in run.out
    assert "needs a baseline of 5 rollouts, and this one has 1" in run.out
    assert ">       assert reply == case" in run.out
    assert "1 failed, 38 passed, 1 unsolved" in run.out
    assert (suite.asked["c7"], run.gates["cases"]["broken_tasks"]) == (5, [])
    cases = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    assert [case.get("name") for case in cases if case.find("failure") is not None] == ["test_bot[c7]"]
    assert "test_bot[c7]" in project.vf("compare", "baseline.json", code=1)


@pytest.mark.parametrize(("marker", "flags"), [("overlap=True", ["-n2"]), ("", ["-n2"]), ("", [])])
def test_only_the_last_of_a_cases_rollouts_confirms_it(suite, marker, flags):
    suite.write(10, marker)
    suite.accept(*flags)
    suite.plays(c0="x", c1="x", c2="xx.")
    run = suite.gate("--vf-rollouts=3", *flags, code=1)
    assert run.confirming == {"test_bot[c0]": [3, 4], "test_bot[c1]": [3, 4]}
    assert run.gates["cases"]["flaky_tasks"] == ["test_bot[c2]"]


@BOTH_WAYS
def test_each_play_has_fresh_fixtures_and_the_wider_ones_are_made_once(suite, project, marker):
    fixtures = """
        def note(text):
            with open("log", "a") as file:
                print(text, file=file)

        @pytest.fixture(scope="module")
        def wide():
            yield note("open")
            note("close")

        @pytest.fixture
        def own(wide):
            yield []
            note("own")
    """
    body = "own.append(1)\nassert own == [1]\nassert reply == case"
    suite.write(4, marker, body, fixtures, ", own")
    suite.accept()
    (project.path / "log").unlink()
    suite.plays(c3="xx.")
    assert suite.gate().confirming == {"test_bot[c3]": [1, 2]}
    assert (project.path / "log").read_text().split() == ["open", *["own"] * 6, "close"]


def test_a_method_gets_a_new_instance_and_a_new_time_limit_for_each_play(suite, project):
    source = """
        import time, unittest, pytest
        from app import answer

        @pytest.mark.vf_eval
        class TestPlain:
            def test_bot(self):
                assert not vars(self)
                self.used = time.sleep(float(open("pause").read()))
                assert answer("c0") == "c0"

        @pytest.mark.vf_eval
        class TestUnit(unittest.TestCase):
            def test_bot(self):
                self.assertEqual(answer("c1"), "c1")
    """
    project.write("test_bot.py", source)
    project.write("pause", "0")
    suite.accept(rollouts=1)
    project.write("pause", "1.5")
    suite.plays(c0="xxxx.", c1="xx.")
    assert len(suite.gate("--timeout=6").gates["cases"]["flaky_tasks"]) == 2


@EVERY_WAY
def test_a_resume_goes_on_confirming_where_the_budget_stopped(suite, project, marker, flags):
    suite.write(10, marker)
    suite.accept()
    suite.plays(c0="x")
    stopped = suite.gate("--vf-budget-tokens=30", "-kc0", *flags, code=1)
    assert (stopped.confirming, stopped.gates["cases"]["verdict"]) == ({"test_bot[c0]": [1]}, "failed")
    assert "The budget of 30 tokens is spent" in stopped.verdict
    project.run(*stopped.command("To play what has no score:"), "--vf-budget-tokens=999", *flags, code=1)
    assert (stopped.confirming, stopped.cell["episodes"]) == ({"test_bot[c0]": [1, 2, 3, 4]}, 1)
    assert (stopped.gates["cases"]["broken_tasks"], suite.asked["c0"]) == (["test_bot[c0]"], 5)


def test_a_cached_failure_counts_once_and_an_offline_miss_is_red(suite, project):
    suite.write(4)
    suite.accept()
    suite.plays(c0="x.")
    project.run("--vf-cache=cache", "--tb=no", code=1)
    offline = ("--vf-cache=cache", "--vf-cache-mode=offline")
    missed = suite.gate(*offline, code=1)
    assert "FAILED test_bot.py::test_bot[c0]" in missed.out
    assert "The cache has no reply to this request" in missed.out
    assert missed.cell["errors"] == 0
    assert suite.gate("--vf-cache=cache").gates["cases"]["flaky_tasks"] == ["test_bot[c0]"]
    assert "Removed 0" in project.vf("cache", "prune", suite.gate(*offline).folder)


def test_a_rerun_plugin_still_replaces_an_error(suite):
    suite.write(2)
    suite.accept(rollouts=1)
    first = len(suite.provider.calls)
    suite.provider.script = lambda call: error(400) if call.number == first else call.prompt
    assert suite.gate("--reruns=1").cell["solved"] == 2


def test_new_failing_cases_are_red_and_named_until_they_are_accepted(suite, project):
    suite.write(4)
    suite.accept(rollouts=1)
    suite.write(6)
    suite.plays(c4="x", c5="x")
    run = suite.gate("--tb=no", code=1)
    assert run.verdict.startswith("FAIL  2 new cases failed: test_bot[c4], test_bot[c5].")
    assert "**FAIL**" in project.vf("compare", "baseline.json", "--markdown", code=1)
    assert "1 new: test_bot[c4]" in project.vf("accept", "--task", "test_bot.py::test_bot[c4]")
    assert "1 failed" in suite.gate("--tb=no", code=1).out
    stored = json.loads((project.path / "baseline.json").read_text())["cells"][0]["scores"]["test_bot[c4]"]
    assert (stored["output"], stored["tags"], stored["named_rollouts"]) == (
        "I cannot say.",
        ["test_bot"],
        {"passed": [0]},
    )


def test_marks_make_single_cases_strict_tagged_or_exempt(suite, project):
    source = """
        import pytest
        from app import answer

        mark = pytest.mark
        marks = [mark.vf_strict, mark.vf_eval(tags=["money"]), mark.tag_money, mark.xfail]
        cases = [pytest.param(f"c{n}", marks=one) for n, one in enumerate(marks)]

        @pytest.mark.vf_eval(min_reward=0)
        @pytest.mark.parametrize("case", [*cases, "c4"])
        def test_bot(case):
            assert answer(case) == case
    """
    project.write("test_bot.py", source)
    project.write("pytest.ini", "[pytest]\nmarkers = tag_money")
    suite.accept(rollouts=1)
    suite.plays(c0="x.", c1="x.", c2="x.", c3="x", c4="x.")
    run = suite.gate("--vf-set=gate.strict_tags=money", "--tb=no", code=1)
    assert run.verdict == "FAIL  3 strict cases failed: test_bot[c0], test_bot[c1], test_bot[c2]."
    assert ("3 failed" in run.out, run.gates["cases"]["verdict"], suite.asked["c3"]) == (True, "pass", 1)
    assert len(project.collect("-m", "tag_money").ids) == 2


@pytest.mark.parametrize("flags", [[], ["-n2"]])
def test_a_taskset_is_confirmed_on_request_and_one_of_its_items_may_be_strict(project, suite, flags):
    project.echoes(10)
    project.run(*suite.provider.flags, "--vf-out=old")
    project.write(
        "conftest.py",
        """
        def pytest_collection_modifyitems(items):
            next(item for item in items if "[t1-" in item.name).add_marker("vf_strict")
        """,
    )
    suite.plays(**{"1": "x.", "2": "x", "3": "x."})
    run = project.run(*suite.provider.flags, "--vf-baseline=old", "--vf-confirm", *flags, code=1)
    assert sorted(re.findall(r"^FAILED taskset.py::Echoes\[(t\d)", run.out, re.MULTILINE)) == ["t1", "t2"]
    assert "2 failed, 7 solved, 1 unsolved" in run.out
    assert "needs a baseline of 5 rollouts" in run.out
    assert run.gates["strict"]["failed_tasks"] == ["t1"]


@pytest.mark.parametrize("marker", ["", "overlap=True"])
def test_an_error_of_a_further_episode_is_not_reported_as_the_items_own(suite, marker):
    suite.write(1, marker)
    suite.accept()
    own = len(suite.provider.calls)
    suite.provider.script = lambda call: "wrong" if len(suite.provider.calls) <= own + 1 else error(400)
    run = suite.gate(code=1)
    assert run.cell["errors"] == 0
    assert "not confirmed" in run.out
    assert "no score -" not in run.out
