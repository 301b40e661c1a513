"""A change to what a reward reads keeps old scores apart from new ones."""

import json
import os

import pytest

TASK = """
tolerance: float = 0.01
words: frozenset = frozenset("abcdef")
@vf.reward
async def near(self, trace{more}):
    return self.tolerance > 0.1 and bool(self.words)
"""
NAMED = "what a reward reads has changed: Echo.tolerance"


def first_run(project, more=""):
    project.echoes(task=TASK.format(more=more))
    flags = (project.answers("a", range(4), 4), "--vf-runtime=subprocess")
    project.run(*flags, "--vf-out=old", env=os.environ | {"PYTHONHASHSEED": "1"})
    return flags


def loosen(project):
    path = project.path / "taskset.py"
    path.write_text(path.read_text().replace("0.01", "0.5"))


def test_a_changed_default_is_refused_until_the_run_is_rescored(project):
    flags = first_run(project)
    loosen(project)
    refused = project.run(*flags, "--vf-baseline=old", code=4)
    assert NAMED in refused.out
    assert NAMED in project.run("--vf-resume=old", code=4).out
    project.run(*flags, "--vf-out=loose")
    assert NAMED in project.vf("compare", "old", "loose", code=4)
    project.run(*refused.command("Rescore it:"))
    assert project.run(*flags, "--vf-baseline=NEW").gate["delta"] == 0


def test_a_part_under_xdist_and_another_hash_seed_pairs(project):
    flags = (*first_run(project), "--vf-baseline=old", "--vf-tasks=2", "-n2")
    assert project.run(*flags, env=os.environ | {"PYTHONHASHSEED": "2"}).gate["paired"] == 2


@pytest.mark.parametrize("is_of_format_1", [False, True])
def test_a_reward_that_keeps_its_old_score_keeps_its_old_inputs(project, is_of_format_1):
    flags = first_run(project, ", runtime")
    if is_of_format_1:
        path = project.path / "old/config.json"
        config = json.loads(path.read_text())
        [cell] = config["cells"]
        cell["reward_inputs"] = {name: cell["reward_inputs"][name] for name in ("correct", "near")}
        path.write_text(json.dumps(config))
    loosen(project)
    project.run("--vf-rescore=old", "--vf-out=rescored")
    assert NAMED in project.run(*flags, "--vf-baseline=rescored", code=4).out


def test_a_task_that_holds_a_grader_object_can_be_rescored(project, model):
    task = """
    class Grader:
        def __init__(self): self.limit = [1]
    model_config = {"arbitrary_types_allowed": True}
    _grader: Grader = __import__("pydantic").PrivateAttr(default_factory=Grader)
    _spoilt: Grader = __import__("pydantic").PrivateAttr(default_factory=Grader)
    def setup(self): self._spoilt.limit.append(2)
    @vf.reward
    def graded(self): return self._grader.limit[0]
    """
    project.echoes(1, task=task)
    old = project.run(*model.flags)
    assert old.episodes[0]["unrecorded"] == ["_spoilt"]
    assert project.run(f"--vf-rescore={old.folder}").cell["mean"] == 2


def test_a_gold_field_counts_whatever_its_name(project):
    task = """
    expected_endpoint: str = "/refunds"
    @vf.reward
    def routed(self): return self.expected_endpoint == "/orders"
    """
    project.echoes(task=task)
    flag = project.answers("a", range(4), 4)
    project.vf("accept", project.run(flag).folder)
    project.edit("taskset.py", "/refunds", "/orders")
    refused = project.run(flag, "--vf-baseline=baseline.json", code=4)
    assert "what a reward reads has changed: Echo.expected_endpoint" in refused.out


def test_the_line_that_a_refusal_prints_lets_a_gate_and_a_resume_go_on(project):
    task = """
    server: str = __import__("os").environ["GRADER_ADDRESS"]
    key: object = __import__("pydantic").SecretStr(__import__("os").environ["GRADER"])
    @vf.reward
    def reachable(self): return bool(self.server and self.key.get_secret_value())
    """
    project.echoes(task=task)
    flag = project.answers("a", range(4), 4)
    here = os.environ | {"GRADER_ADDRESS": "here", "GRADER": "the-first-credential"}
    there = os.environ | {"GRADER_ADDRESS": "there", "GRADER": "the-second-credential"}
    old = project.run(flag, "--vf-out=old", env=here)
    project.vf("accept", "old")
    stored = [*old.folder.iterdir(), project.path / "baseline.json"]
    assert not any(b"credential" in file.read_bytes() for file in stored if file.is_file())
    line = project.run(flag, "--vf-baseline=baseline.json", env=there, code=4).out.split("`")[1]
    assert line == 'ignored_inputs: list[str] = ["server"]'
    project.echoes(task=task, taskset=line)
    assert project.run(flag, "--vf-baseline=baseline.json", env=there).gate["paired"] == 4
    project.run("--vf-resume=old", env=there)


def test_an_input_that_differs_between_workers_is_named_and_can_be_ignored(project):
    path = project.echoes(task="@vf.reward\nasync def fresh(self, trace): return STARTED > 0")
    path.write_text(path.read_text() + "\nimport os\nSTARTED = os.getpid()\n")
    flags = (project.answers("a", range(4), 4), "-n2")
    assert 'ignored_inputs: list[str] = ["STARTED"]' in project.run(*flags, code=4).out
    project.run(*flags, '--vf-set=taskset.ignored_inputs=["STARTED"]')


def test_a_part_is_accepted_although_an_ignored_constant_differs(project):
    path = project.echoes(task="@vf.reward\nasync def fresh(self, trace): return LIMIT > 0")
    path.write_text(path.read_text() + "\nLIMIT = 1\n")
    ignoring = '--vf-set=taskset.ignored_inputs=["LIMIT"]'
    project.run(project.answers("a", range(4), 4), ignoring, "--vf-out=old")
    project.vf("accept", "old")
    project.edit("taskset.py", "LIMIT = 1", "LIMIT = 2")
    project.run(project.answers("a", range(1, 4), 4), ignoring, "--vf-out=new")
    assert "Wrote baseline.json" in project.vf("accept", "new", "--task=t0")


def test_a_change_deep_in_plain_data_is_refused(project):
    path = project.echoes(task="@vf.reward\nasync def fits(self, trace): return bool(SCHEMA)")
    path.write_text(path.read_text() + "\nSCHEMA = " + "{'a': " * 30 + "'deep'" + "}" * 30)
    model = project.answers("a", range(4), 4)
    project.run(model, "--vf-out=old")
    project.edit("taskset.py", "'deep'", "'other'")
    assert "SCHEMA" in project.run(model, "--vf-baseline=old", code=4).out
