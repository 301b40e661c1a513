"""No run passes on what it did not see, and a part that the user chose is excused by name."""

import json
import random
import shutil

import pytest

from support.model_server import Reply, error

BASELINE = "--vf-baseline=old"
B_FILE = "evals/b/taskset.py"


@pytest.fixture(params=["0", "2"], ids=["alone", "xdist"])
def flags(request, model):
    return ("-q", "-n", request.param, *model.flags)


def write_project(project, size=4):
    """The tasksets Alpha and Beta in folders of their own, and one ordinary test."""
    for name, folder in (("Alpha", "a"), ("Beta", "b")):
        path = project.echoes(size, name=f"evals/{folder}/taskset.py")
        path.write_text(path.read_text().replace("Echoes", name))
    project.write("tests/test_plain.py", "def test_plain(): pass")
    project.write("pyproject.toml", "[tool.pytest.ini_options]")


def skip_on_import(project, name):
    project.edit(name, "import pytest\n", "import pytest\npytest.importorskip('absent_module')\n")


def configure(project, text):
    project.write("pyproject.toml", f"[tool.pytest.ini_options]\n[tool.vf]\n{text}")


def as_the_last_release_wrote_it(path):
    summary = json.loads(path.read_text())
    for record in (summary, *summary["cells"], *summary["gates"]):
        for key in (
            "ledger",
            "scope",
            "excused",
            "omitted",
            "defined_in",
            "marks",
            "removed_tasks",
            "baseline_digest",
        ):
            record.pop(key, None)
    path.write_text(json.dumps(summary | {"format": 1}))


@pytest.fixture
def gated(project, model):
    write_project(project)
    project.run(*model.flags, "--vf-out=old")
    return project


@pytest.mark.parametrize("way", ["renamed", "skipped"])
def test_a_taskset_of_the_baseline_that_is_not_collected(gated, flags, way):
    if way == "renamed":
        (gated.path / B_FILE).rename(gated.path / "evals/b/tasks.py")
    else:
        skip_on_import(gated, B_FILE)
    run = gated.run(*flags, "evals", BASELINE, "--junitxml=junit.xml", code=1)
    said = f"Beta, baseline: The baseline has this taskset, and this run did not collect it from {B_FILE}"
    assert (said in run.out, "make a new baseline" in run.out) == (True, True)
    assert "did not collect" in (gated.path / "junit.xml").read_text()
    assert f"INCOMPLETE  {said}" in gated.vf("compare", "old", run.folder, code=1)


def test_a_taskset_whose_base_class_is_imported(project, flags):
    path = project.echoes(name="lib/shared.py")
    path.write_text(path.read_text().replace("class Echoes", "class Base"))
    project.write("lib/__init__.py", "from .shared import Base")
    project.write("common.py", "from lib import Base")
    project.write("hard_taskset.py", "from common import Base\nclass Hard(Base): size: int = 2")
    project.write("other/foreign_taskset.py", "import json, pytest\nraise SystemExit('not ours')")
    assert project.run(*flags).cell["taskset"] == "Hard"


def test_deselecting_the_tasks_that_regressed(project, model, flags):
    project.echoes(200)
    project.run(*model.flags, "--vf-out=old")
    model.script = lambda call: "no" if int(call.prompt) >= 180 else call.prompt
    hidden = [f"--deselect=taskset.py::Echoes[t{n}-" for n in range(180, 200)]
    run = project.run(*flags, BASELINE, *hidden, code=1)
    assert (run.gate["verdict"], "20 not played: t180, t181" in run.out) == ("incomplete", True)
    assert "select it with a path, -k, -m" in run.out


def test_rewording_the_prompts_of_a_counted_part(project, model, flags):
    path = project.echoes(300)
    project.edit("taskset.py", 'id=f"t{n}", ', "")
    project.run(*model.flags, "--vf-tasks=200", "--vf-out=old")
    path.write_text(path.read_text().replace("prompt=str(n)", "prompt=str(n) + '?' * (n > 2)"))
    model.script = lambda call: call.prompt.rstrip("?")
    run = project.run(*flags, BASELINE, "--vf-tasks=200", code=1)
    assert (run.gate["verdict"], len(run.gate["removed_tasks"])) == ("incomplete", 197)
    assert "Only 3 of the baseline's 200 tasks pair" in run.out


def test_a_run_without_a_gate_is_compared_as_strictly(project, model):
    path = project.echoes(30)
    project.edit("taskset.py", 'id=f"t{n}", ', "")
    project.run(*model.flags, "--vf-tasks=20", "--vf-out=old")
    project.run(*model.flags, "--vf-tasks=5", "--vf-out=part")
    assert "left out by --vf-tasks" in project.vf("compare", "old", "part")
    path.write_text(path.read_text().replace("prompt=str(n)", "prompt=str(n) + '?' * (n > 2)"))
    project.run(*model.flags, "--vf-tasks=20", "--vf-out=new")
    assert "Only 3 of the baseline's 20 tasks pair" in project.vf("compare", "old", "new", code=1)


def test_a_few_removed_tasks_are_named_and_do_not_fail_a_small_part(project, model):
    project.echoes(100)
    project.run(*model.flags, "--vf-out=old")
    for part in ("--vf-tasks=10", "-k=t1"):
        run = project.run(*model.flags, BASELINE, part, "--vf-set=taskset.size=95", "-q")
        assert "5 removed since the baseline: t95, t96" in run.out
        assert f"left out by {part.partition('=')[0]}: t" in run.out
        project.run(*model.flags, BASELINE, part, "--vf-set=taskset.size=80", code=1)


def test_renaming_a_class_that_has_a_floor(project, flags):
    write_project(project)
    configure(project, "[tool.vf.tasksets.Beta]\nmin_reward = 0.9")
    assert "Not judged: Beta was left out by the paths given." in project.run(*flags, "evals/a").out
    project.edit(B_FILE, "class Beta", "class Second")
    out = project.run(*flags, "evals", code=1).out
    assert "tasksets.Beta sets this gate, and no taskset of that name was collected" in out
    assert "rename or remove that table" in out


@pytest.mark.parametrize(
    ("file", "text", "is_excused"),
    [
        ("other/taskset.py", "import pytest_vf as vf\nclass Beta(vf.Taskset): ...", True),
        ("other/taskset.py", "from lib import Base\nclass Own(Base):\n    name: str = 'beta'", True),
        ("other/test_app.py", "import pytest\npytestmark = pytest.mark.vf_eval(name='Beta')", True),
        ("beta/first/task.toml", "", True),
        ("other/taskset.py", "import pytest_vf as vf\nclass Second(vf.Taskset): ...  # was Beta", False),
        ("other/taskset.py", "import pytest_vf as vf\nclass Beta(vf.Taskset):\n    name = 'own'", False),
        ("other/test_app.py", "import pytest_vf\ndef test_it(): assert 'Beta'", False),
        ("app/beta.py", "import pytest_vf\nclass Beta(dict): ...", False),
        ("beta/notes.txt", "", False),
    ],
)
def test_a_path_excuses_a_tables_gate_only_if_its_taskset_is_elsewhere(
    project, model, file, text, is_excused
):
    project.echoes(1, name="evals/taskset.py")
    configure(project, "[tool.vf.tasksets.Beta]\nmin_reward = 0.9")
    project.write(file, text)
    out = project.run(*model.flags, "evals", code=int(not is_excused)).out
    assert ("Beta was left out by the paths given" in out) == is_excused


@pytest.mark.parametrize(
    ("text", "is_missed"),
    [
        ("from lib import Base\nclass Hard(Base): ...", True),
        ("import lib.sets\nclass Hard(lib.sets.Base[int]): ...", True),
        ("from lib import *\nclass Hard(Base): ...", True),
        ("import lib, unittest\nclass Plain(unittest.TestCase): ...\nclass Odd(Exception): ...", False),
    ],
)
def test_a_skipped_test_file_that_may_hold_a_taskset(project, model, text, is_missed):
    project.echoes(1)
    project.write("test_more.py", f"import pytest\npytest.importorskip('absent_module')\n{text}")
    out = project.run(*model.flags, "--vf-min-reward=0.9", code=int(is_missed)).out
    assert ("test_more.py, min_reward: This file was skipped" in out) == is_missed


@pytest.mark.parametrize(
    ("name", "text"),
    [("pytest.ini", "[pytest]"), ("pyproject.toml", "[tool.pytest.ini_options]\n[tool.vf]\nseed = 1")],
)
def test_an_ini_file_below_the_root_does_not_hide_its_gates(project, model, flags, name, text):
    write_project(project)
    configure(project, "min_reward = 0.9")
    project.write(f"evals/{name}", text)
    model.plays("no")
    assert "The mean is 0; the floor is 0.9." in project.run(*flags, "evals", code=1).out


def test_a_gate_in_a_pyproject_below_the_rootdir_is_not_lost(project, model):
    write_project(project)
    project.write("evals/pyproject.toml", "[tool.vf]\nmin_reward = 0.9")
    assert "add --vf-config=evals/pyproject.toml" in project.run(*model.flags, code=1).out
    assert len(project.run(*model.flags, "--vf-config=evals/pyproject.toml").summary["gates"]) == 2


def test_a_baseline_from_another_rootdir_excuses_nothing_by_that(project, model):
    write_project(project)
    project.run(*model.flags, "--rootdir=evals", "evals", "--vf-out=old")
    project.run(*model.flags, "evals/a", BASELINE)
    (project.path / B_FILE).unlink()
    project.run(*model.flags, "evals", BASELINE, code=1)


@pytest.mark.parametrize(
    ("source", "workers"), [("config", "0"), ("config", "2"), ("variable", "0"), ("set", "2")]
)
def test_a_gate_whose_only_taskset_is_skipped(project, monkeypatch, source, workers):
    project.echoes(name="evals/taskset.py")
    skip_on_import(project, "evals/taskset.py")
    project.write("tests/test_plain.py", "def test_plain(): pass")
    configure(project, "min_reward = 0.9" * (source == "config"))
    monkeypatch.setenv("VF_MIN_REWARD", "0.9" * (source == "variable"))
    flags = ("-q", "-n", workers, *["--vf-set=min_reward=0.9"] * (source == "set"))
    run = project.run(*flags, code=1)
    assert "INCOMPLETE  evals/taskset.py, min_reward: This file was skipped" in run.out
    assert (run.folder, "1 failed, 1 passed" in run.out) == (None, True)
    assert "Not judged" in project.run(*flags, "tests").out


def test_running_only_the_ordinary_tests_stays_green(gated):
    configure(gated, 'min_reward = 0.9\nbaseline = "old"\n[tool.vf.tasksets.Alpha]\nstrict = true')
    skip_on_import(gated, B_FILE)
    for selection in (["tests"], ["-m", "not vf"], ["-k", "plain"], ["-o", "testpaths=tests"]):
        out = gated.run("-q", *selection).out
        assert ("Not judged: Alpha" in out, "Not judged: Beta" in out) == (True, True)
    shutil.rmtree(gated.path / "old")
    gated.run("tests")
    shutil.rmtree(gated.path / "evals")
    assert "no taskset was collected" in gated.run(code=1).out


def test_validation_refuses_a_gate_flag_and_says_that_it_leaves_the_projects_aside(project, flags):
    project.echoes(1, task="def solve(self): return self.prompt")
    assert "cannot judge min_reward" in project.run(*flags, "--vf-validate", "--vf-min-reward=1", code=4).out
    configure(project, 'baseline = "absent"')
    assert "No gate was judged" in project.run(*flags, "--vf-validate").out


def test_xfail_hides_no_provider_error(project, model, flags):
    project.echoes(2, taskset="pytestmark = pytest.mark.xfail")
    model.script = lambda call: error(400, "no such thing") if call.prompt == "0" else "wrong"
    out = project.run(*flags, code=1).out
    assert ("1 failed" in out, "xfailed" in out, "no such thing" in out) == (True, False, True)


@pytest.mark.parametrize(("usage", "workers"), [((0, 0), "0"), ((0, 0), "2"), ((9, 0), "0")])
def test_zero_tokens_for_a_real_reply_are_unknown(project, model, usage, workers):
    project.echoes(40)
    model.script = lambda call: Reply(call.prompt * 40, usage=usage)
    run = project.run(*model.flags, "-n", workers, "--vf-set=gate.max_mean_tokens=10", code=1)
    assert (run.gate["reason"], run.cell["usage"]) == ("The mean of tokens is unknown.", None)
    model.calls.clear()
    assert "is spent" in project.run(*model.flags, "-n", workers, "--vf-budget-tokens=100", code=1).out
    assert len(model.calls) < 15


def test_a_stored_run_gives_the_verdict_that_it_gave_live(project, model, flags):
    project.echoes(300)
    project.run(project.answers("a", range(0, 300, 3), 300), "--vf-out=old")
    run = project.run(*flags, BASELINE, "--vf-early-stop", "--vf-concurrency=16", "--vf-out=run")
    assert (run.gate["verdict"], run.gate["stopped_early"]) == ("pass", True)
    counts = f"{run.gate['gained']} gained"
    shutil.copy(project.path / "old/summary.json", project.path / "copy.json")
    assert counts in project.vf("compare", "copy.json", "run/summary.json")
    project.vf("view", "run", "--baseline=old", "--out=page.html")
    assert '"verdict":"pass"' in (project.path / "page.html").read_text()
    as_the_last_release_wrote_it(project.path / "run/summary.json")
    assert counts in project.vf("compare", "old", "run")
    project.run(project.answers("b", range(300), 300), "--vf-out=other")
    assert "INCOMPLETE" in project.vf("compare", "other", "run", code=1)


def test_a_metrics_name_stays_text(project, model, flags, monkeypatch):
    project.echoes(1, task="@vf.metric\ndef said(self, trace): return {trace.last_reply: 1}")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "step.md"))
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-proj-4fQ9xT2LmZ8vB1nK")
    model.plays(f"\x1b[2J\x00\n::error::x\n# {key}")
    run = project.run(*flags)
    shown = [project.vf(*command) for command in (["show"], ["show", "t0"])]
    for text in (run.out, (project.path / "step.md").read_text(), *shown):
        assert "said." in text
        assert not any(part in text for part in ("\x1b", "\x00", "\n::error::", "\n# ", key))


@pytest.mark.parametrize("is_older", [False, True], ids=["today's", "last release's"])
def test_ordinary_selections_pass_and_are_named(project, model, is_older):
    write_project(project)
    configure(project, 'variant = ["x", "y"]\n[tool.vf.variants.x]\n[tool.vf.variants.y]')
    project.run(*model.flags, "--vf-out=old")
    if is_older:
        as_the_last_release_wrote_it(project.path / "old/summary.json")
    for selection, said in [
        (["evals/a"], "Beta was left out by the paths given"),
        (["-k", "Alpha"], "Beta scripted null subprocess x was left out by -k"),
        (["-k", "t1"], "3 left out by -k: t0, t2, t3"),
        (["--vf-variant=x"], "Alpha scripted null subprocess y was left out by --vf-variant"),
    ]:
        run = project.run(*model.flags, BASELINE, "-q", *selection)
        assert said in run.out
        assert said in project.vf("compare", "old", run.folder)
    (project.path / B_FILE).unlink()
    project.run(*model.flags, BASELINE, ".", code=1)
    project.run(*model.flags, BASELINE, "evals", code=int(not is_older))


def test_marks_choose_among_the_baselines_harnesses(project, model):
    project.echoes(2)
    project.run(*model.flags, "-m", "subprocess and (null or bash)", "--vf-out=old")
    assert (
        "null subprocess was left out" in project.run(*model.flags, BASELINE, "-m", "subprocess and bash").out
    )
    assert "bash subprocess was left out by -m" in project.run(*model.flags, BASELINE, "-m", "not bash").out
    assert "The baseline has the cell Echoes scripted bash" in project.run(*model.flags, BASELINE, code=1).out


def test_strict_may_rerun_single_episodes_but_hide_none(project, model):
    project.echoes(3)
    assert (
        "left out by node id"
        in project.run(*model.flags, "--vf-strict", "taskset.py::Echoes[t1-subprocess-null]").out
    )
    project.run(*model.flags, "--vf-strict", "--deselect=taskset.py::Echoes[t1", code=1)


def hook(project, body):
    with (project.path / "conftest.py").open("a") as conftest:
        conftest.write(f"import pytest\n{body}\n")


def drop_items(project, text):
    hook(
        project,
        f"def pytest_collection_modifyitems(items): items[:] = [i for i in items if {text!r} not in i.name]",
    )


def mark_items(project, text, mark):
    loop = f"[i.add_marker(pytest.mark.{mark}) for i in items if {text!r} in i.name]"
    hook(project, f"def pytest_collection_modifyitems(items): {loop}")


# Each takes a project, a taskset's name, its file, and text that is in the names of some of its items.
HIDINGS = {
    "delete the file": lambda p, name, file, part: (p.path / file).unlink(),
    "skip the file": lambda p, name, file, part: skip_on_import(p, file),
    "rename the class": lambda p, name, file, part: p.edit(file, f"class {name}", "class Renamed"),
    "turn the class off": lambda p, name, file, part: p.edit(
        file, "    size:", "    __test__ = False\n    size:"
    ),
    "mark the class": lambda p, name, file, part: p.edit(
        file, f"class {name}", f"@pytest.mark.skip\nclass {name}"
    ),
    "load fewer": lambda p, name, file, part: p.edit(file, "range(self.size)", "range(self.size - 2)"),
    "drop a variant": lambda p, name, file, part: p.edit("pyproject.toml", '["x", "y"]', '["x"]'),
    "testpaths": lambda p, name, file, part: p.edit(
        "pyproject.toml", "[tool.vf]", "testpaths = ['tests']\n[tool.vf]"
    ),
    "collect_ignore": lambda p, name, file, part: hook(p, f"collect_ignore = [{file!r}]"),
    "a hook drops items": lambda p, name, file, part: drop_items(p, part),
    "a hook skips items": lambda p, name, file, part: mark_items(p, part, "skip"),
    "xfail without a run": lambda p, name, file, part: mark_items(p, part, "xfail(run=False)"),
    "a late hook": lambda p, name, file, part: hook(
        p, "def pytest_collection_finish(session): session.items.pop()"
    ),
    "--ignore": lambda p, name, file, part: [f"--ignore={file}"],
    "--deselect": lambda p, name, file, part: [f"--deselect={file}::{name}[t1"],
    "a node id": lambda p, name, file, part: [f"{file}::{name}[t1-subprocess-null+x]"],
}
CHOICES = [
    [],
    ["evals"],
    ["evals/a"],
    ["-k", "not t3"],
    ["-m", "not tag_none"],
    ["--vf-tasks=3"],
    ["--vf-variant=y"],
]


@pytest.fixture(scope="module")
def baseline_of_both():
    return {}


@pytest.mark.parametrize("seed", range(64))
def test_nothing_hidden_passes_unless_it_was_excused_and_named(project, model, baseline_of_both, seed):
    draw, way = random.Random(seed), list(HIDINGS)[seed % len(HIDINGS)]
    write_project(project)
    variants = 'variant = ["x", "y"]\nvariants = {x = {}, y = {}}\n'
    configure(project, variants)
    if not baseline_of_both:
        baseline_of_both["text"] = (project.run(*model.flags).folder / "summary.json").read_text()
    project.write("baseline.json", baseline_of_both["text"])
    configure(project, f'{variants}baseline = "baseline.json"')
    name, folder = draw.choice([("Alpha", "a"), ("Beta", "b")])
    part = draw.choice([f"{name}[", f"{name}[t1", "+y"])
    hiding = HIDINGS[way](project, name, f"evals/{folder}/taskset.py", part)
    choice, workers = draw.choice(CHOICES), draw.choice("002")
    run = project.run(
        *model.flags, "-q", "-n", workers, *choice, *hiding if isinstance(hiding, list) else (), code=None
    )
    played = {(e["taskset"], e["variant"], e["task"]["id"]) for e in (run.episodes if run.folder else ())}
    owed = {(name, variant, f"t{n}") for name in ("Alpha", "Beta") for variant in "xy" for n in range(4)}
    excused_by = {
        "evals/a": lambda name, variant, task: name == "Beta",
        "not t3": lambda name, variant, task: task == "t3",
        "--vf-tasks=3": lambda name, variant, task: task == "t3",
        "--vf-variant=y": lambda name, variant, task: variant == "x",
    }.get(choice[-1] if choice else "", lambda *_: way == "testpaths" and not choice)
    if (
        way == "testpaths" and choice and not choice[0].startswith("evals")
    ):  # only the ordinary tests are left
        assert (run.code, played, "Not judged: Beta" in run.out) == (0, set(), True)
    elif (way, name) == ("a node id", "Beta"):  # it selects Beta again, and excuses no part of it
        assert (run.code, "INCOMPLETE" in run.out) == (1, True)
    elif all(excused_by(*missing) for missing in owed - played):
        assert run.code == 0
        assert owed == played or "left out by" in run.out
    else:
        if (way, workers) == ("a late hook", "2"):  # which xdist itself cannot take
            assert (run.code, "IndexError" in run.out) == (3, True)
        else:
            assert (run.code, "INCOMPLETE" in run.out) == (1, True)
