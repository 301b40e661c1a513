"""SWE-bench gives the same verdicts through us as through its official harness."""

import json
import os
import re

import pytest
from aiohttp import web

from support import sandboxes
from support.model_server import Reply
from support.swebench_instances import GOLD, SCRIPT, build_image, row

pytestmark = pytest.mark.large_install("swebench")
FIX = "sed -i 's/a - b/a + b/' calc.py"


def fix_and_add(line):
    return f"{FIX}; echo '{line}' >> calc.py"


PLAYS = {
    "gold": (f'[ "$ACTIVE" ] && {FIX}', 1, ""),
    "wrong": ("sed -i 's/a - b/a * b/' calc.py", 0, "2 of the tests did not pass"),
    "empty": ("true", 0, "The patch is empty"),
    # A fresh sandbox has an ignored folder where this file should go.
    "misfit": (f"{FIX}; rm -r build; echo file > build", 0, "The patch does not apply"),
    "edits-tests": ("echo 'def test_zero(): assert 0' > checks.py; " + FIX, 1, ""),
    "fakes-tests": ("echo 'def test_add(): pass' >> checks.py", 0, "1 of the tests did not pass"),
    "hangs": (fix_and_add("import time; time.sleep(600)"), 0, "The tests ran for over"),
    "no-results": (fix_and_add("("), 0, "finds no results"),
    "long-log": (fix_and_add('import atexit; print(x := "x" * 3_000_000); atexit.register(print, x)'), 1, ""),
    "leaves-a-server": (fix_and_add('import os; os.system("sleep 600 &")'), 1, ""),
    "messy": (
        fix_and_add("# db://me:a-long-password@host") + "; head -c 99 /bin/sh > blob; rm -r .git",
        1,
        "",
    ),
}


@pytest.fixture
def swebench(project, model, monkeypatch):
    """Runs a module in the Python that has `swebench`, with no way to Hugging Face."""
    python = os.environ.get("SWEBENCH_PYTHON") or pytest.skip("SWEBENCH_PYTHON names no Python with swebench")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    build_image()
    return lambda *args, code=0: project.run(command=[python, "-m", *args], code=code)


def benchmark(*more, seconds=200):
    settings = ("dataset=rows.jsonl", f"test_timeout={seconds}", "test_network=none")
    flags = (f"--vf-set=taskset.{setting}" for setting in settings)
    return "pytest", "--vf-benchmark=swebench", "--vf-concurrency=1", *flags, *more


def script(call):
    return "Done." if call.turn else Reply(calls=[("bash", {"command": PLAYS[call.prompt][0]})])


def official_verdicts(path):
    """Whether each instance is resolved, or why it has no report. The harness passes over an empty patch."""
    verdicts = {}
    for folder in path.glob("logs/run_evaluation/*/*/*"):
        if stopped := re.search(
            "Test timed out|Patch Apply Failed", (folder / "run_instance.log").read_text()
        ):
            verdicts[folder.name] = stopped[0]
        else:
            verdicts[folder.name] = json.loads((folder / "report.json").read_text())[folder.name]["resolved"]
    return verdicts


def played_by_both(project, model, swebench, names, seconds):
    """Check our rewards, and give our episodes and the official verdicts on our predictions."""
    project.write_rows("rows.jsonl", map(row, names))
    model.script = script
    run = swebench(*benchmark(*model.flags, seconds=seconds))
    for name in names:
        _, reward, reason = PLAYS[name]
        part = run.by_task[name]["rewards"]["resolved"]
        assert (name, part["score"]) == (name, reward)
        assert reason in (part.get("reason") or "")
    assert "test_add" not in json.dumps([call.body for call in model.calls if call.prompt != "fakes-tests"])

    project.vf("export", "--as", "predictions", "--out", "predictions.jsonl")
    arguments = ["-d", "rows.jsonl", "-p", "predictions.jsonl", "-t", str(seconds), "--max_workers", "2"]
    # Its last step lists every container of the engine, and fails if another test removes one meanwhile.
    swebench("swebench.harness.run_evaluation", *arguments, "-id", f"vf-{os.getpid()}", code=None)
    return run.by_task, official_verdicts(project.path)


def test_the_official_harness_takes_our_predictions_and_agrees(project, model, swebench):
    ending = [name for name in PLAYS if name != "hangs"]
    ours, official = played_by_both(project, model, swebench, ending, seconds=200)
    assert "a-long-password" in (project.path / "predictions.jsonl").read_text()
    assert official == {
        **{name: bool(episode["reward"]) for name, episode in ours.items() if name != "empty"},
        "misfit": "Patch Apply Failed",
    }


def test_tests_that_hang_time_out_in_both(project, model, swebench):
    _, official = played_by_both(project, model, swebench, ["hangs"], seconds=10)
    assert official == {"hangs": "Test timed out"}


def test_validation_plays_the_gold_patch_and_a_broken_instance_is_an_error(project, model, swebench):
    asset = {"test_patch": [{"path": "new folder/expected.png", "url": f"{model.url}/expected"}]}
    model.other = lambda http: web.Response(body=b"picture")
    needs_it = SCRIPT.replace("PYTHONPATH", "grep picture 'new folder/expected.png' && PYTHONPATH")
    rows = [
        row("sound", image_assets=json.dumps(asset), eval_script=needs_it),
        row("bad-gold", patch=GOLD.replace("a + b", "a * b")),
        row("misfit-gold", patch=GOLD.replace("calc.py", "absent.py")),
        row("no-python", eval_script=SCRIPT.replace("python3", "python9")),
        row("no-commit", base_commit="0" * 40),
    ]
    project.write_rows("rows.jsonl", rows)
    run = swebench(*benchmark("--vf-validate"), code=1)
    causes = {name: e["error"] and e["error"]["message"] for name, e in run.by_task.items()}
    assert causes["sound"] is None
    assert "solve does not solve" in causes["bad-gold"]
    assert "The gold patch does not apply" in causes["misfit-gold"]
    assert "fails the gold patch too" in causes["no-python"]
    assert "Cannot prepare the repository" in causes["no-commit"]


def test_a_rescore_keeps_the_patch_and_a_baseline_needs_the_same_grader(project, model, swebench):
    project.write_rows("rows.jsonl", [row("gold")])
    model.script = script
    swebench(*benchmark(*model.flags, "--vf-out=base"))
    assert swebench("pytest", "--vf-rescore=base", "--vf-out=again").by_task["gold"]["reward"] == 1
    assert project.vf("export", "again", "--as=predictions") == project.vf(
        "export", "base", "--as=predictions"
    )
    swebench(*benchmark(*model.flags, "--vf-baseline=base"))
    other = benchmark(*model.flags, "--vf-baseline=base", "--vf-set=taskset.test_timeout=11")
    assert "test_timeout" in swebench(*other, code=4).out
    resumed = swebench("pytest", "--vf-resume=base", "--vf-set=taskset.test_timeout=11", code=4)
    assert "test_timeout" in resumed.out


def test_a_lost_sandbox_is_an_error(project, model, swebench):
    def lose_it(call):
        if not call.turn:
            return Reply(calls=[("bash", {"command": f"{FIX}; cat /etc/hostname"})])
        sandboxes.engine().containers.get(call.messages[-1]["content"].strip()).kill()
        return "Done."

    project.write_rows("rows.jsonl", [row("lost")])
    model.script = lose_it
    assert swebench(*benchmark(*model.flags), code=1).by_task["lost"]["error"]["kind"] == "runtime"
