import csv
import json
import os
import pty
import select
import shlex
import subprocess
import sys

import pytest

import pytest_vf as vf
from support import sandboxes
from support.model_server import Reply, error
from support.project import REPO, blocks, wait_until


@pytest.mark.parametrize("options", [[], ["--tool", "--harness"]])
def test_a_starter_passes_at_once_and_is_never_overwritten(project, options):
    project.vf("init", "2 my-eval", *options)
    assert project.run("2 my-eval").cell["solved"] == 2
    project.run("2 my-eval", "--vf-validate")
    mine = project.write("2 my-eval/taskset.py", "# mine")
    assert "exists" in project.vf("init", "2 my-eval", code=4)
    assert mine.read_text() == "# mine"


def test_the_docs_commands(project):
    for line in blocks("docs/reference/cli.md", "sh")[0].splitlines():
        program, *arguments = shlex.split(line)
        project.vf(*arguments) if program == "vf" else project.run(*arguments)
    assert (project.path / "report.html").exists()


def test_compare_gives_the_gates_verdict_and_exit_code(project):
    path = project.echoes(200)
    project.run(project.answers("a", range(160), 200), "--vf-out=old")
    worse = project.run(
        project.answers("b", range(30, 160), 200), "--vf-baseline=old", "--vf-out=new", code=1
    )
    verdict = worse.out[worse.out.index("REGRESSED") : worse.out.index("to rerun")].strip()
    assert verdict in project.vf("compare", "old", code=1)
    assert "PASS" in project.vf("compare", "new/summary.json", "old")
    assert "PASS" in project.vf("compare", "old", "new", "--set", "gate.margin=0.5")
    project.run("--vf-model=replay:a.jsonl", "--vf-tasks=20")
    assert "INCONCLUSIVE" in project.vf("compare", "old")
    path.write_text(path.read_text().replace("==", "!="))
    project.run("--vf-model=replay:a.jsonl", "--vf-tasks=1")
    assert "scored differently" in project.vf("compare", "old", code=4)


def test_a_killed_run_is_shown_as_far_as_it_got_and_passes_no_gate(project):
    assert "no run here" in project.vf("show", code=4)
    project.echoes(4)
    model = project.answers("a", range(4), 4)
    project.run(model, "--vf-out=old")
    run = project.run(model)
    (run.folder / "summary.json").unlink()
    (run.folder / "episodes.jsonl").write_text(
        "".join(f"{json.dumps(e)}\n" for e in run.episodes[:3]) + '{"for'
    )
    assert "1 of 4 selected episodes skipped or unfinished" in project.vf("show")
    assert "INCOMPLETE" in project.vf("compare", "old", code=1)
    assert [line.split()[-1] for line in project.vf("runs").splitlines()] == [
        "state",
        "unfinished",
        "finished",
    ]
    assert [type(episode) for episode in vf.load_run(run.folder)] == [vf.Episode] * 3


def test_show_and_profile(project, model):
    project.echoes(12)
    model.script = lambda c: (
        error(400) if c.prompt == "2" else "\x1b[2J" if c.number in (0, 2, 3) else c.prompt
    )
    project.run(*model.flags, "--vf-rollouts=2", "--vf-concurrency=1", code=1)
    shown = project.vf("show", "t0")
    assert "t0, rollout 0: unsolved" in shown
    assert "assistant \\x1b[2J" in shown
    assert "Several ids" in project.vf("show", "t", code=4)
    [cell] = json.loads(project.vf("profile", "--json"))
    assert [cell["tasks"][f"t{n}"]["outcome"] for n in range(4)] == ["mixed", "never", "unscored", "always"]
    spread = {"n": 2, "mean": 0.5, "sd": 0.5**0.5, "min": 0, "median": 0.5, "max": 1}
    assert cell["tasks"]["t0"]["spread"]["rewards.correct"] == pytest.approx(spread)
    assert "1 mixed: t0" in project.vf("profile")


def test_exports(project, model):
    project.echoes(3, task="@vf.tool\ndef think(self): return 'ok'")
    replies = {
        "0": Reply("0", reasoning="Easy."),
        "1": Reply("=1+1", cut_short=True),
        "2": Reply(calls=[("think", {})]),
    }
    model.script = lambda call: replies[call.prompt]
    run = project.run(*model.flags, "--vf-set=limits.max_turns=2")
    project.vf("export", "--as=csv", "--out=scores.csv")
    with (project.path / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["task"]: row for row in csv.DictReader(file)}
    assert (rows["t1"]["reply"], rows["t0"]["rewards.correct"], rows["t2"]["input_tokens"]) == (
        "'=1+1",
        "1.0",
        "20",
    )

    [sample] = map(json.loads, project.vf("export", "--as=sft").splitlines())
    assert sample["messages"][-1] == {"role": "assistant", "content": "0", "reasoning_content": "Easy."}
    everything = map(json.loads, project.vf("export", "--as=sft", "--min-reward=0").splitlines())
    assert [sample["messages"][-1]["role"] for sample in everything] == ["assistant"] * 3

    project.vf("export", "--as=recording", "--out=replies.jsonl")
    replayed = project.run("--vf-model=replay:replies.jsonl")
    assert (replayed.cell["scores"], replayed.cell["truncated"]) == (run.cell["scores"], 2)
    assert "record" in project.vf("export", "--as=csv", f"--out={run.folder}/episodes.jsonl", code=4)


PREPARED = """
async def setup(self, runtime, greeting):
    await runtime.write("note", f"{greeting} {self.id}")
"""


@pytest.fixture
def prepared(project):
    project.echoes(2, task=PREPARED)
    project.write(
        "conftest.py", "import pytest\n@pytest.fixture(scope='session')\ndef greeting(): return 'hi'"
    )
    return project


def test_debug_runs_a_command_where_the_task_is_set_up(prepared):
    sandboxes.engine()
    nodeid = "taskset.py::Echoes[t1-docker-bash]"
    assert (
        prepared.vf("debug", nodeid, sandboxes.IMAGE_FLAG, "--", "cat note; exit 3", code=3).strip()
        == "hi t1"
    )
    assert "/workspace" in prepared.vf("debug", nodeid, sandboxes.IMAGE_FLAG, input="pwd\n")
    assert "Name one task" in prepared.vf("debug", "taskset.py", code=4)
    assert not (prepared.path / "vf-runs").exists()


def test_debug_gives_a_real_terminal(prepared):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pytest_vf", "debug", "taskset.py::Echoes[t0-subprocess-null]"]
    seen = bytearray()

    def shows(text):
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 4096))
        return text in seen

    with subprocess.Popen(command, cwd=prepared.path, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            wait_until(lambda: shows(b"# ") or shows(b"$ "))
            os.write(ours, b"test -t 0 && cat note; exit 5\n")
            wait_until(lambda: shows(b"hi t0"))
            assert process.wait(60) == 5
        finally:
            process.kill()


FLAWED = """
import random
from subprocess import run as shell
import pytest_vf as vf

class Flawed(vf.Task):
    async def setup(self, runtime):
        text = f"{self.answer}"
        await runtime.write("notes", text)  # gold-in-sandbox
        runtime.run("make")  # missing-await
        await runtime.write("question", self.prompt)

    @vf.reward
    def graded(self, trace):
        try:
            shell(trace.last_reply)  # reply-run-on-host
            return eval(trace.last_reply)  # reply-run-on-host
        except Exception:  # swallowed-exception
            return 0

    @vf.reward
    async def sound(self, trace, runtime):
        await runtime.write("expected", self.answer)
        try:
            return int(trace.last_reply) == random.Random(1).choice([1])
        except ValueError:
            return 0

class Tasks(vf.Taskset):
    def load(self):
        return random.sample(ROWS, 9)  # unseeded-sampling
"""


def test_review_finds_each_mistake_at_its_line_and_none_in_the_examples(project):
    lines = project.write("taskset.py", FLAWED).read_text().splitlines()
    expected = [(number, line.partition("# ")[2]) for number, line in enumerate(lines, 1) if "# " in line]
    found = json.loads(project.vf("review", "--json", code=1))
    assert [(finding["line"], finding["rule"]) for finding in found] == expected
    assert project.vf("review", REPO / "environments").startswith("0 findings")
    assert "No such file" in project.vf("review", "absent.py", code=4)


def test_doctor_says_what_is_broken_and_how_to_mend_it(project, model, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path}/none.sock")
    out = project.vf("doctor", "--model=m", f"--base-url={model.url}")
    assert "set DOCKER_HOST" in out
    assert "answered in" in out
    model.script = lambda _: error(401)
    assert "Check OPENAI_API_KEY" in project.vf("doctor", "--model=m", f"--base-url={model.url}", code=1)
