"""Hiding a key changes no score, id or hash."""

import json

import pytest

from support.model_server import error

KEY = 'sk-4fQ9"xT2\\LmZ8/vB1nK'
TAIL = "vB1nK"
WORKERS = pytest.mark.parametrize("workers", [(), ("-n", "2")], ids=["alone", "xdist"])
TASKSET = """
    import logging
    import os
    import pytest_vf as vf

    class Says(vf.Task):
        @vf.reward
        def says_key(self, trace):
            logging.warning("It said %s", trace.last_reply)
            return os.environ["OPENAI_API_KEY"] in trace.last_reply

    class Sayings(vf.Taskset):
        def load(self):
            return [Says(id=name, prompt=name) for name in ("not-needed", "other")]
"""


def rewards(run):
    return {task: episode["reward"] for task, episode in run.by_task.items()}


@WORKERS
def test_a_reply_with_the_placeholders_words_keeps_its_score(project, model, monkeypatch, workers):
    monkeypatch.setenv("OPENAI_API_KEY", "not-needed")
    project.write("taskset.py", TASKSET)
    run = project.run(*model.flags, *workers)
    assert "[redacted]" not in json.dumps(run.episodes)
    again = [project.run(flag) for flag in (f"--vf-rescore={run.folder}", f"--vf-model=replay:{run.folder}")]
    assert list(map(rewards, [run, *again])) == [{"not-needed": 1, "other": 0}] * 3


@WORKERS
@pytest.mark.parametrize("key", ["lm-studio", "q7Zx81mm9fK2b"])
def test_a_model_named_after_the_key_runs_and_resumes(project, model, monkeypatch, workers, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    project.echoes(2)
    model.script = lambda call: error(400) if call.prompt == "1" else call.prompt
    run = project.run(f"--vf-model={key}/qwen", f"--vf-base-url={model.url}", *workers, code=1)
    model.script = lambda call: call.prompt
    project.run(f"--vf-resume={run.folder}", *workers)
    assert (run.cell["model"], run.cell["solved"], len(model.calls)) == (f"{key}/qwen", 2, 3)


@WORKERS
def test_a_reward_sees_a_real_key_that_no_file_holds(project, model, monkeypatch, workers):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    project.write("taskset.py", TASKSET)
    model.script = lambda call: f"It is {KEY}" if call.prompt == "other" else "No."
    # Workers share the file, and would overwrite each other's lines.
    logs = ("--log-file=log.txt", "--log-file-mode=a", "--log-cli-level=INFO")
    run = project.run(*model.flags, *workers, *logs, f"--vf-set=sampling.extra.user={KEY}")
    assert rewards(run) == {"not-needed": 0, "other": 1}
    assert [run.by_task[task]["redacted"] for task in ("not-needed", "other")] == [False, True]
    assert "It said It is [redacted]" in (project.path / "log.txt").read_text()
    written = [path.read_bytes() for path in project.path.rglob("*") if path.is_file()]
    assert not any(TAIL.encode() in data for data in (*written, run.out.encode()))


def test_the_rerun_command_and_the_locals_hide_only_a_real_key(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "lm-studio")
    monkeypatch.setenv("JUDGE_KEY", KEY)
    project.echoes(1)
    flags = ("--vf-model=lm-studio/qwen", f"--vf-base-url={model.url}", "--vf-set=system_prompt=lm-studio")
    flags += (f"--vf-baseline={project.run(*flags).folder}",)
    model.plays(f"It is {KEY}")
    rerun = project.run(*flags).command("to rerun one:")
    assert {"lm-studio/qwen", "lm-studio"} <= {word.rpartition("=")[2] for word in rerun}
    run = project.run(*flags, "--vf-api-key-env=JUDGE_KEY", "--vf-strict", "-lvv", "--full-trace", code=1)
    assert "It is [redacted]" in run.out
    assert TAIL not in run.out


def test_a_record_with_a_hidden_key_is_not_scored_again(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    project.write("taskset.py", TASKSET)
    model.script = lambda call: f"It is {KEY}" if call.prompt == "other" else "No."
    folder = project.run(*model.flags).folder
    project.write("recording.jsonl", project.vf("export", folder, "--as=recording"))
    for flag in (
        f"--vf-rescore={folder}",
        f"--vf-model=replay:{folder}",
        "--vf-model=replay:recording.jsonl",
    ):
        run = project.run(flag, code=1)
        assert rewards(run) == {"not-needed": 0, "other": None}
        assert "in place of a key" in run.by_task["other"]["error"]["message"]
