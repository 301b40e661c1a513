import itertools
import json
import os
import pty
import resource
import subprocess

from support.model_server import Reply, error


def test_the_three_files(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret-key")
    project.echoes(2, task="seen: int = 0\ndef setup(self): self.seen += 1")
    for command in ("init -q", "add .", "-c user.name=x -c user.email=x@example.com commit -qm x"):
        subprocess.run(["git", *command.split()], cwd=project.path, check=True)
    model.script = lambda call: error(400, "bad sk-very-secret-key") if call.prompt == "1" else call.prompt
    run = project.run(*model.flags, code=1)

    assert model.calls[0].http.headers["Authorization"] == "Bearer sk-very-secret-key"
    assert sorted(path.name for path in run.folder.iterdir()) == [
        "config.json",
        "episodes.jsonl",
        "summary.json",
    ]
    assert not any(
        "very-secret" in text for text in (run.out, *(p.read_text() for p in run.folder.iterdir()))
    )
    config = json.loads((run.folder / "config.json").read_text())
    assert (len(config["git"]["commit"]), config["config"]["model"]) == (40, ["scripted"])
    assert (project.path / "vf-runs/.gitignore").read_text() == "*\n"
    solved, broken = run.by_task["t0"], run.by_task["t1"]
    assert solved["format"] == 1
    assert solved["rewards"] == {"correct": {"score": 1, "weight": 1, "reason": None, "kept": False}}
    assert (solved["task"]["data"]["seen"], solved["state"]) == (0, {"seen": 1})
    assert [(n["parent"], n["sampled"]) for n in solved["traces"][0]["nodes"]] == [(None, False), (0, True)]
    assert (broken["reward"], broken["error"]["kind"]) == (None, "provider")
    assert [scores["rewards"] for scores in run.cell["scores"].values()] == [[1], [None]]


def test_rollouts_are_separate_calls(project, model):
    project.echoes(1)
    answers = itertools.cycle(["0", Reply(None, reasoning="hmm", cut_short=True)])
    model.script = lambda call: next(answers)
    run = project.run(*model.flags, "--vf-rollouts=4")
    cell = run.cell
    assert (len(model.calls), cell["mean"], cell["pass_at"]["4"], cell["pass_all"]["4"]) == (4, 0.5, 1, 0)
    assert "5" not in cell["pass_at"]
    assert cell["truncated"] == 2
    assert "pass@4" in run.out


def test_a_run_replays_as_a_model(project, model):
    project.echoes(4)
    model.script = lambda call: call.prompt if call.prompt < "3" else "odd \ud800 \u2028 \x00 text"
    first = project.run(*model.flags, "--vf-out=first")
    assert project.run("--vf-model=replay:first").cell["scores"] == first.cell["scores"]
    assert "too few rollouts" in project.run("--vf-model=replay:first", "--vf-rollouts=2", code=1).out
    assert "is not empty" in project.run(*model.flags, "--vf-out=first", code=4).out
    assert len(model.calls) == 4


def test_a_full_disk_stops_the_run_and_leaves_readable_lines(project, model):
    from pytest_vf.records.folder import RunFolder

    project.echoes(200)
    limit = (20_000, 20_000)
    options = ("-p", "no:cacheprovider", "--capture=no")
    run = project.run(
        *model.flags, *options, code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    assert "Cannot write to vf-runs" in run.out
    assert 0 < len(list(RunFolder(run.folder).episodes())) == run.cell["episodes"] < 200
    assert not run.summary["complete"]


def test_a_folder_that_cannot_be_made_is_refused_before_any_call(project, model):
    project.echoes()
    assert "Cannot write the run to" in project.run(*model.flags, "--vf-out=taskset.py/run", code=4).out
    assert not model.calls


def test_a_terminal_gets_live_progress(project, model):
    project.echoes(4)
    ours, theirs = pty.openpty()
    process = project.start(
        *model.flags, "--vf-concurrency=1", stdout=theirs, env={**os.environ, "TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        while b"solved in" not in shown and b"4 solved" not in shown:
            shown += terminal.read(4096)
        assert process.wait() == 0
    assert b"2 of 4 episodes, mean 1.000, about" in shown
