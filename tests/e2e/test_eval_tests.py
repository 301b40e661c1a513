"""One marker makes a test an eval, and it stays a pytest test."""

import json
import os
import re
import subprocess
from xml.etree import ElementTree

import pytest

from support import apps
from support.model_server import error
from support.project import REPO

SUITE = """
import asyncio, dataclasses, json, os, unittest
import pydantic, pytest
from app import answer
MARK

@dataclasses.dataclass
class Case:
    text: str

@pytest.fixture
def doubled(request):
    return request.param * 2

@pytest.fixture
def fresh():
    yield (items := [])
    assert len(items) < 2

@pytest.fixture
def broken():
    raise OSError("down")

@pytest.mark.parametrize("doubled", ["a", "b"], indirect=True)
@pytest.mark.parametrize("case", [Case("x"), pytest.param(Case("y"), marks=pytest.mark.xfail), Case("z")])
def test_stacked(case, doubled, fresh, tmp_path):
    fresh.append(1)
    (tmp_path / "own").mkdir()
    assert answer(case.text + doubled) in ("xaa", "xbb", "zaa")

class TestGroup:
    def setup_method(self):
        self.word = "w"
    def test_method(self):
        assert answer(self.word) == "w"

@pytest.mark.asyncio
async def test_async():
    assert await asyncio.to_thread(answer, "n") == "n"

@pytest.mark.anyio
async def test_anyio():
    assert answer("n") == "n"

@pytest.mark.skip
def test_skipped(): ...
def test_skips(): pytest.skip()
@pytest.mark.xfail(raises=KeyError)
def test_expected(): {}[0]
def test_json(): json.loads(answer("{"))
def test_model(): pydantic.TypeAdapter(int).validate_python(answer("no"))
def test_fail(): pytest.fail("bad tone")
def test_crash(): {}[0]
def test_fixture(broken): ...
"""
ONLY_INLINE = """
def test_patches(monkeypatch, capsys):
    monkeypatch.setenv("STAGE", "test")
    print(answer(os.environ["STAGE"]))
    assert capsys.readouterr().out == "test\\n"

class TestOld(unittest.TestCase):
    def test_unit(self):
        self.assertEqual(answer("u"), "v")
"""


@pytest.fixture
def app(project, provider):
    project.write("app.py", apps.QUICK["openai"])
    return provider


def outcomes(project, *flags):
    run = project.run("--junitxml=junit.xml", *flags, code=1)
    cases = ElementTree.parse(project.path / "junit.xml").iter("testcase")
    return run, {case.get("name"): [child.tag for child in case] for case in cases}


@pytest.mark.parametrize(("overlap", "workers"), [(False, "0"), (False, "2"), (True, "0"), (True, "2")])
def test_a_suite_passes_and_fails_as_it_did_without_the_marker(project, app, monkeypatch, overlap, workers):
    monkeypatch.setenv("PYTEST_ADDOPTS", re.sub("-p no:(asyncio|anyio)", "", os.environ["PYTEST_ADDOPTS"]))
    source = SUITE + ONLY_INLINE
    project.write("test_suite.py", source.replace("MARK", ""))
    _, plain = outcomes(project)
    project.write(
        "test_suite.py", source.replace("MARK", f"pytestmark = pytest.mark.vf_eval(overlap={overlap})")
    )
    run, marked = outcomes(project, "-n", workers)
    assert marked == plain
    found = {re.sub("_[0-9a-f]{8}", "", task): episode for task, episode in run.by_task.items()}
    statuses = {task: found[task]["status"] for task in found if task.startswith("test_") and "[" not in task}
    assert statuses == {
        **dict.fromkeys(["test_async", "test_patches"], "solved"),
        **dict.fromkeys(["test_expected", "test_json", "test_model", "test_fail"], "unsolved"),
        **dict.fromkeys(["test_crash", "test_fixture"], "error"),
    }
    assert found["test_fail"]["rewards"]["passed"] == {
        "score": 0,
        "weight": 1,
        "reason": "bad tone",
        "kept": False,
    }
    stacked = [
        (e["reward"], e["xfail"]) for task, e in run.by_task.items() if task.startswith("test_stacked[case_")
    ]
    assert sorted(stacked) == [(0, False), (0, True), (0, True), (1, False), (1, False), (1, False)]
    assert (found["TestGroup::test_method"]["task"]["data"]["tags"], run.cell["missing"]) == (
        ["test_method"],
        2,
    )
    assert re.search(
        r">  +assert answer\(case.text.*model calls -+\ncall 1, to small\n  user      zbb", run.out, re.DOTALL
    )
    assert "pytest_vf/" not in run.out
    again = project.run("--lf", code=1)
    assert len(again.episodes) == sum(tags in (["failure"], ["error"]) for tags in plain.values())


CASES = """
import pytest
from app import answer, SUFFIX
from conftest import tidy
CASES = [{{"q": str(n)}} for n in {numbers}]
EXPECTED = {{"a": "a", {more}}}

@pytest.mark.vf_eval({marker})
@pytest.mark.parametrize("case", CASES)
def test_echo(case):
    assert tidy(answer(case["q"] + SUFFIX)) == case["q"]

@pytest.mark.vf_eval
@pytest.mark.parametrize("name", EXPECTED)
def test_table(name):
    assert answer(name) == EXPECTED[name]
"""


def write_cases(project, numbers="range(10)", marker="", more=""):
    project.write("app.py", apps.QUICK["openai"] + "SUFFIX = ''")
    project.write("conftest.py", "def tidy(text): return text.strip()")
    project.write("test_it.py", CASES.format(numbers=numbers, marker=marker, more=more))


def test_new_cases_and_an_edited_helper_unpair_nothing(project, app):
    write_cases(project)
    project.run("--vf-out=old")
    write_cases(project, "[99, *range(10)]", "wrong=KeyError", more='"b": "b"')
    project.write("app.py", apps.QUICK["openai"] + "SUFFIX = ' '")
    gate = project.run("--vf-baseline=old").gates["cases"]
    assert (gate["paired"], gate["changed_tasks"], gate["removed_tasks"]) == (11, [], [])
    project.write("conftest.py", "def tidy(text): return text.strip().lower()")
    gate = project.run("--vf-baseline=old").gates["cases"]
    assert (gate["paired"], gate["changed_tasks"]) == (11, [])


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_failing_test_is_red_unless_a_gate_answers_for_it(project, app, workers):
    write_cases(project)
    project.run("--vf-out=old")
    app.script = lambda call: "no" if call.prompt in ("0", "99") else call.prompt
    flags = ("--vf-baseline=old", "--vf-set=confirm=false", "-n", workers)
    assert "10 passed, 1 unsolved" in project.run(*flags).out
    write_cases(project, "[99, *range(10)]")
    assert "1 failed, 10 passed, 1 unsolved" in project.run(*flags, code=1).out


def test_a_markers_floor_covers_only_its_tests_and_no_strict_one(project, app):
    write_cases(project, marker="min_reward=0.9")
    app.script = lambda call: "no" if call.prompt == "0" else call.prompt
    run = project.run("-v")
    assert (run.gate["value"], "min_reward of test_echo: The mean is 0.9" in run.out) == (0.9, True)
    assert project.run("test_it.py::test_table").summary["gates"] == []
    assert project.run("--deselect=test_it.py::test_echo", code=1).gate["verdict"] == "incomplete"
    app.script = lambda call: "no" if call.prompt in ("0", "a") else call.prompt
    assert "1 failed" in project.run(code=1).out
    assert project.run("--vf-min-reward=0.5").gate["limit"] == 0.5
    path = project.path / "test_it.py"
    path.write_text(path.read_text().replace("def test_table", "@pytest.mark.vf_strict\ndef test_table"))
    assert "1 failed, 9 passed, 1 unsolved" in project.run("--vf-min-reward=0.5", code=1).out


def test_a_path_into_a_module_and_a_lasting_skip_do_not_fail_a_baseline(project, app):
    write_cases(project)
    path = project.path / "test_it.py"
    path.write_text(
        path.read_text()
        + "@pytest.mark.vf_eval\nclass TestLater:\n    def test_skip(self): pytest.skip()\n"
        + "    def test_ok(self): ..."
    )
    project.run("--vf-out=old")
    assert project.run("--vf-baseline=old").gates["cases"]["paired"] == 12
    assert "left out by the paths given" in project.run("test_it.py::test_table", "--vf-baseline=old").out
    path.write_text(path.read_text().replace("def test_table", "@pytest.mark.skip\ndef test_table"))
    assert "skipped 1 baseline case: test_table[a]" in project.run("--vf-baseline=old", code=1).out


def test_rollouts_are_items_and_flags_win(project, app):
    marker = "import pytest\n@pytest.mark.vf_eval(rollouts=2)\n"
    project.write(
        "test_it.py",
        f"{marker}def test_one(): ...\n{marker}@pytest.mark.parametrize('n', ['late'])\ndef test_two(n): ...",
    )
    assert project.collect().ids == [
        "test_one[case-r0]",
        "test_one[case-r1]",
        "test_two[late-r0]",
        "test_two[late-r1]",
    ]
    assert project.collect("--vf-rollouts=1").ids == ["test_one", "test_two[late]"]
    scores = project.run().cell["scores"]
    assert {task: found["rewards"] for task, found in scores.items()} == {
        "test_one": [1, 1],
        "test_two[late]": [1, 1],
    }
    assert project.run("--vf-rollouts=1").cell["scores"]["test_one"]["hash"] == scores["test_one"]["hash"]
    assert len(project.run("--vf-tasks=1").episodes) == 2
    assert len(project.collect("-m", "vf and tag_test_two", "--strict-markers").ids) == 2


@pytest.mark.parametrize("overlap", [False, True])
def test_a_budget_stops_it_and_a_resume_keeps_a_failure_red(project, app, overlap):
    source = "import pytest\nfrom app import answer\n@pytest.mark.vf_eval(overlap={})\n"
    source += "@pytest.mark.parametrize('n', range(8))\n"
    project.write(
        "test_it.py",
        source.format(overlap) + "def test_it(n): assert answer('a') == answer('b')[:0] + 'a' * (n > 0)",
    )
    run = project.run("--vf-budget-tokens=100", code=1)
    assert (len(run.episodes), "is spent" in run.out) == (3, True)
    resumed = project.run(f"--vf-resume={run.folder}", code=1)
    assert (len(run.episodes), len(app.calls), "1 failed before: test_it[0]" in resumed.out) == (8, 16, True)


def test_an_episode_that_the_budget_cuts_off_has_no_score(project, app):
    body = "    for _ in range(9):\n        try: answer('a')\n        except Exception: pass"
    project.write(
        "test_it.py", f"import pytest\nfrom app import answer\n@pytest.mark.vf_eval\ndef test_it():\n{body}"
    )
    run = project.run("--vf-budget-tokens=30", code=1)
    assert (run.episodes, len(app.calls), "To play what has no score" in run.out) == ([], 2, True)


def test_a_rerun_plugin_replaces_an_error_and_never_a_score(project, app):
    write_cases(project, "range(2)")
    seen = set()

    def script(call):
        is_first = call.prompt not in seen
        seen.add(call.prompt)
        return {"0": error(400), "1": "no"}.get(call.prompt, "a") if is_first else call.prompt

    app.script = script
    run = project.run("--reruns=1", code=1)
    assert [episode["reward"] for episode in run.episodes] == [1, 0, 1]
    assert run.verdict.startswith("FAIL  1 test failed that no gate answers for: test_echo[")


JUDGED = """
import pytest, pytest_vf as vf
from app import answer, client
pytestmark = pytest.mark.vf_eval(overlap={overlap})

def test_sync(judge, score, trace):
    trace.output = {{"reply": answer("x")}}
    score("kind", vf.judges.rubric(judge, "q", trace, ["It is kind."]))
    score("short", 0.5, "a little long")
    with judge.capture():
        answer("a library's question")
    assert len(trace.calls) == 1

@pytest.mark.asyncio
async def test_async(judge):
    assert await vf.judges.reference(judge, "q", "x", "x")

@pytest.mark.asyncio
async def test_forgot_await(judge):
    assert vf.judges.reference(judge, "q", "x", "x")

def test_out_of_range(score):
    score("big", 2)
"""


@pytest.mark.parametrize("overlap", [False, True])
def test_scores_and_judges(project, app, monkeypatch, overlap):
    monkeypatch.setenv("PYTEST_ADDOPTS", os.environ["PYTEST_ADDOPTS"].replace("-p no:asyncio", ""))
    project.write("test_it.py", JUDGED.format(overlap=overlap))
    app.script = lambda call: (
        "Fine. <verdict>yes</verdict>" if call.body["model"] == "grader" else call.prompt
    )
    run = project.run("--vf-set=agents.judge.model=openai:grader", code=1)
    found = run.by_task["test_sync"]
    assert (found["reward"], found["status"], found["rewards"]["kind"]["reason"]) == (
        0.75,
        "solved",
        "It is kind. (yes): Fine.",
    )
    assert [(trace["agent"], trace["output"]) for trace in found["traces"]] == [
        ("agent", {"reply": "x"}),
        *[("judge", None)] * 2,
    ]
    assert (run.by_task["test_async"]["reward"], run.cell["usage"]["input_tokens"], run.cell["errors"]) == (
        1,
        10,
        2,
    )
    assert ("needs `await`" in run.out, "from 0 to 1, and got 2" in run.out) == (True, True)
    assert "agents.judge.model=MODEL" in project.run("-k", "test_sync", code=1).out


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("rolouts=2", "Did you mean 'rollouts'"),
        ("min_reward=90", "min_reward"),
    ],
)
def test_what_cannot_work_is_refused_by_name(project, marker, message):
    project.write("test_it.py", f"import pytest\n@pytest.mark.vf_eval({marker})\ndef test_it(): ...")
    assert message in project.run(code=4).out


def test_an_autouse_patch_holds_for_overlapped_tests_beside_a_taskset(project, app):
    project.echoes(3)
    project.write(
        "test_it.py",
        """
        import os, pytest
        from app import answer
        @pytest.fixture(autouse=True, scope="module")
        def stage():
            with pytest.MonkeyPatch.context() as patch:
                yield patch.setenv("STAGE", "test")
        @pytest.mark.vf_eval(overlap=True, rollouts=30)
        def test_it(): assert answer("test") == os.environ["STAGE"]
        def test_plain(trace): ...
        """,
    )
    app.latency = 0.3
    run = project.run("--vf-model=openai:m", code=1)
    assert ([cell["solved"] for cell in run.summary["cells"]], app.peak > 10) == ([3, 30], True)
    assert "The fixture 'trace' is for tests marked with" in run.out


@pytest.mark.parametrize("overlap", [False, True])
def test_a_time_limit_is_an_error_and_a_failure_that_speaks_of_one_is_not(project, overlap):
    source = f"""
        import time, pytest
        pytestmark = pytest.mark.vf_eval(overlap={overlap})
        def test_policy(): pytest.fail("Timeout policy not mentioned")
        def test_copy(): pytest.fail("Timeout (>1.0s) from pytest-timeout.")
        @pytest.mark.timeout(1)
        def test_slow(): time.sleep(600)
    """
    project.write("test_it.py", source)
    statuses = {task: episode["status"] for task, episode in project.run(code=1).by_task.items()}
    assert statuses == {"test_policy": "unsolved", "test_copy": "unsolved", "test_slow": "error"}


@pytest.mark.parametrize("overlap", [False, True])
def test_pdb_lands_in_the_test(project, overlap):
    project.write(
        "test_it.py",
        f"import pytest\n@pytest.mark.vf_eval(overlap={overlap})\ndef test_it(): clue = 42; assert 0",
    )
    out, _ = project.start("--pdb", stdin=subprocess.PIPE).communicate("p f'clue={clue}'\nc\n", timeout=120)
    assert "clue=42" in out


def test_the_docs_examples(project, app):
    page = (REPO / "docs/how-to/eval-tests.md").read_text()
    project.write("myapp.py", apps.QUICK["openai"])
    for number, source in enumerate(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:2]):
        project.write(f"test_{number}.py", source)
    app.script = lambda call: (
        "<verdict>yes</verdict>" if call.body["model"] == "grader" else "30 days, or 5 days"
    )
    run = project.run("--vf-set=agents.judge.model=openai:grader")
    assert [cell["mean"] for cell in run.summary["cells"]] == [1, 1]
    assert json.loads((run.folder / "config.json").read_text())["cells"][0]["floors"][0]["limit"] == 0.9


def test_the_command_that_reruns_a_lost_case_shows_its_failure(project, app):
    write_cases(project, marker="min_reward=0.5, rollouts=2")
    project.echoes(1)  # which has no model, and is skipped beside other tests
    project.run("--vf-out=old")
    app.script = lambda call: "no" if call.prompt == "3" else call.prompt
    command = project.run("test_it.py", "--vf-baseline=old", code=1).command("to rerun one:")
    out = project.run(*command, code=1).out
    assert ("assert 'no' == '3'" in out, "INCOMPLETE" in out) == (True, False)
