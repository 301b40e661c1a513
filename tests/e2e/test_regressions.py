"""Every way for a suite to get worse is red, and every harmless edit is green, however the suite is run."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from pytest_vf.cli.stored_runs import compared
from pytest_vf.records.folder import read_summary
from pytest_vf.report.verdicts import verdict_line
from support.apps import QUICK

APP = """
import json

def reply(topic):
    return json.loads(answer(f"{PROMPT}:{topic}"))
"""
TESTS = """
import pytest
from app import reply

pytestmark = pytest.mark.vf_eval(overlap=OVERLAP)
FACTS = [{"id": f"case{n}", "topic": f"fact {n}"} for n in range(22)]
LETTERS = [f"tone {n} " + "please " * 20 for n in range(12)]

def is_right(given):
    return given["right"]

@pytest.mark.parametrize("case", FACTS, ids=[row["id"] for row in FACTS])
def test_fact(case):
    assert is_right(reply(case["topic"]))

@pytest.mark.parametrize("letter", LETTERS)
def test_tone(letter, score):
    given = reply(letter)
    score("polite", given["polite"])
    score("brief", given["brief"])

@pytest.mark.parametrize("number", range(6))
def test_claims(number, score):
    for at, support in enumerate(reply(f"claims {number}")["claims"]):
        score(f"claim {at}", support)
"""
GATE = "--vf-baseline=baseline.json"
CACHE = "--vf-cache=cache"
# Whether the tests overlap, the baseline's rollouts, and the run's flags.
WAYS_TO_RUN = {
    "inline": (False, 5, []),
    "overlapped": (True, 5, []),
    "two workers": (False, 5, ["-n2"]),
    "offline": (False, 5, [CACHE]),
    "beside a floor": (False, 5, ["--vf-min-reward=0.3"]),
    "a baseline of one rollout": (False, 1, []),
}


class Team:
    """An app team's project, and a model whose answers `change(topic, chance)` can alter."""

    def __init__(self, project, provider, flags):
        self.project, self.flags = project, flags
        self._change, self._asked = lambda topic, chance: {}, Counter()
        provider.script = self._reply

    def edit(self, old, new):
        self.project.edit("test_bot.py", old, new)

    def change_the_prompt(self, change):
        self.project.edit("app.py", "PROMPT = 'first'", "PROMPT = 'second'")
        self._change = change

    def change_some(self, kind, numbers, **fields):
        topics = [f"{kind} {number}" for number in numbers]
        self.change_the_prompt(lambda topic, chance: fields if topic in topics else {})

    def _reply(self, call):
        """An answer depends on its topic and on how often that was asked, and not on the calls' order."""
        topic = " ".join(call.prompt.partition(":")[2].split()[:2])
        self._asked[topic] += 1
        chance = random.Random(f"{topic} {self._asked[topic]}")
        chance.turn = self._asked[topic]
        usual = {"right": topic != "fact 21", "polite": 0.95, "brief": 0.6, "claims": [0.7, 0.7]}
        return json.dumps(usual | self._change(topic, chance))

    def gate(self, code):
        """With a cache, the author's run on the model is followed by CI's offline one."""
        self._asked.clear()
        run = self.project.run(GATE, "--tb=no", *self.flags, code=code)
        if CACHE in self.flags:
            live = run.verdict.split()[0]
            run = self.project.run(GATE, "--tb=no", CACHE, "--vf-cache-mode=offline", code=code)
            assert run.verdict.split()[0] == live
        # `vf compare` and `vf view` give the stored run the same verdict.
        stored = read_summary(run.folder)
        again = compared(Path("baseline.json"), stored, None, {}, with_other_gates=True).summary
        assert "  ".join(verdict_line(again)) == run.verdict
        return run


def break_and_add_a_message(team):
    team.change_some("fact", [3], right=False)
    team.edit('reply(case["topic"]))', 'reply(case["topic"])), "a wrong fact"')


def hide_a_crash(team):
    team.edit('reply(case["topic"]))', 'reply(case["topic"])) and 1 / (case["id"] != "case3")')
    team.edit("def test_fact", "@pytest.mark.xfail(raises=ZeroDivisionError)\ndef test_fact")


def delete_broken_cases(team):
    team.change_some("fact", range(4), right=False)
    team.edit("in range(22)", "in range(4, 22)")


def swap_a_broken_case_for_an_easy_one(team):
    team.change_some("fact", [0], right=False)
    team.edit("in range(22)", "in [*range(1, 22), 99]")


def add_a_failing_case(team):
    team.change_some("fact", [22], right=False)
    team.edit("in range(22)", "in range(23)")


def break_a_numbered_case_and_add_a_row(team):
    team.change_some("tone", [5], polite=0.1)
    team.edit("in range(12)", "in [99, *range(12)]")


def fail_at_random(topic, chance):
    return {"right": False, "polite": 0, "brief": 0, "claims": [0, 0]} if chance.random() < 0.4 else {}


WORSE = {
    "a case breaks": (lambda team: team.change_some("fact", [7], right=False), "test_fact[case7]"),
    "four scores fall to 0": (lambda team: team.change_some("tone", range(4), polite=0, brief=0), "4 cases"),
    "no claims are left": (lambda team: team.change_some("claims", range(6), claims=[]), "6 cases"),
    "one reward makes up for another": (
        lambda team: team.change_some("tone", [2], polite=0.55, brief=1),
        "1 case",
    ),
    "every score falls a little": (
        lambda team: team.change_the_prompt(lambda *_: {"polite": 0.86, "brief": 0.51, "claims": [0.61] * 2}),
        "The suite got worse",
    ),
    "episodes fail at random": (lambda team: team.change_the_prompt(fail_at_random), "worse"),
    "a case breaks and its assert gets a message": (break_and_add_a_message, "test_fact[case3]"),
    "a numbered case breaks and a row is added": (break_a_numbered_case_and_add_a_row, "1 case"),
    "xfail hides a crash": (hide_a_crash, "xfail is new on"),
    "broken cases are deleted": (delete_broken_cases, "The run lacks 4 cases"),
    "a broken case gives way to an easy one": (swap_a_broken_case_for_an_easy_one, "The run lacks 1 case"),
    "a case is skipped": (
        lambda team: team.edit(
            "    assert is_right", "    case['id'] == 'case3' and pytest.skip()\n    assert is_right"
        ),
        "The run skipped 1",
    ),
    "a test is no longer collected": (
        lambda team: team.edit("def test_claims", "def check_claims"),
        "The run lacks 6 cases",
    ),
    "a new case fails": (add_a_failing_case, "1 new case failed"),
}


def add_a_file(team):
    team.project.write("test_more.py", "import pytest\n@pytest.mark.vf_eval\ndef test_more(): assert True")


def rename_the_file(team):
    team.edit("vf_eval(", 'vf_eval(name="test_bot.py", ')
    (team.project.path / "test_bot.py").rename(team.project.path / "test_assistant.py")


def rename_an_argument_and_add_a_message(team):
    team.edit('(given):\n    return given["right"]', '(answer):\n    return answer["right"]')
    team.edit('reply(case["topic"]))', 'reply(case["topic"])), "a wrong fact"')


def add_and_move_rows(team):
    team.edit("in range(12)", "in [99, *range(12)]")
    team.edit("in range(22)", "in reversed(range(22))")


def wobble(topic, chance):
    return {"polite": chance.uniform(0.93, 0.97)} | ({"right": chance.turn > 1} if topic == "fact 3" else {})


HARMLESS = {
    "nothing": lambda team: None,
    "a helper's argument and an assert's message": rename_an_argument_and_add_a_message,
    "an unused column": lambda team: team.edit('"topic": f', '"author": "sales", "topic": f'),
    "a row at the top, and another order": add_and_move_rows,
    "a new tag": lambda team: team.edit(
        "def test_tone", '@pytest.mark.vf_eval(tags=["style"])\ndef test_tone'
    ),
    "a new file": add_a_file,
    "a renamed file that keeps its name": rename_the_file,
    "a prompt with a little noise": lambda team: team.change_the_prompt(wobble),
    "a better prompt": lambda team: team.change_the_prompt(lambda *_: {"right": True, "brief": 0.9}),
}


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    """A folder for each way to run, with its baseline and its cache."""
    return tmp_path_factory.mktemp("accepted")


@pytest.fixture(params=WAYS_TO_RUN)
def team(request, project, provider, accepted):
    overlap, rollouts, flags = WAYS_TO_RUN[request.param]
    team = Team(project, provider, flags)
    if (kept := accepted / request.param).exists():
        shutil.copytree(kept, project.path, dirs_exist_ok=True)
        return team
    project.write("app.py", f"import requests\nPROMPT = 'first'{QUICK['requests']}{APP}")
    project.write("test_bot.py", TESTS.replace("OVERLAP", str(overlap)))
    if rollouts == 1:
        project.run("--tb=no", code=1)
        project.vf("accept")
    else:
        project.run("--vf-accept", *flags)
    shutil.copytree(project.path, kept, ignore=shutil.ignore_patterns("vf-runs", "__pycache__"))
    return team


@pytest.mark.parametrize("way", WORSE)
def test_a_worse_suite_is_red(team, way):
    change, said = WORSE[way]
    change(team)
    verdict = team.gate(code=1).verdict
    assert verdict.startswith("FAIL")
    assert said in verdict


@pytest.mark.parametrize("way", HARMLESS)
def test_a_harmless_edit_is_green(team, way):
    HARMLESS[way](team)
    assert team.gate(code=0).verdict.startswith("PASS  No case broke.")
