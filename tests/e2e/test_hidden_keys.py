"""Hiding a key changes no score, id or hash."""

import base64
import gzip
import json
import re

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


SORTING = """
    import pytest_vf as vf

    class Sorts(vf.Task):
        answer: str

        @vf.reward
        def correct(self, trace):
            return trace.last_reply == self.answer

    class Sorting(vf.Taskset):
        def load(self):
            return [
                Sorts(id="created_at_time", prompt="created_at_time", answer="created_at_time"),
                Sorts(id="asked", prompt="Is it created_at_time?", answer="Yes."),
                Sorts(id="other", prompt="name", answer="created_at_time"),
            ]
"""


@WORKERS
@pytest.mark.parametrize("variable", ["SORT_KEY", "OPENAI_API_KEY"])
def test_a_secret_that_is_also_a_tasks_text_changes_no_score(project, model, monkeypatch, variable, workers):
    def results(run):
        return {task: (episode["task"]["hash"], episode["reward"]) for task, episode in run.by_task.items()}

    project.write("taskset.py", SORTING)
    model.script = lambda call: "Yes." if call.prompt.startswith("Is it") else call.prompt
    before = project.run(*model.flags)
    monkeypatch.setenv(variable, "created_at_time")
    run = project.run(*model.flags, *workers, f"--vf-baseline={before.folder}", "--vf-cache=cache")
    assert results(run) == results(before)
    assert rewards(run) == {"created_at_time": 1, "asked": 1, "other": 0}
    assert run.by_task["asked"]["task"]["data"]["prompt"] == "Is it [redacted]?"
    if workers:
        return
    assert results(project.run(*model.flags, "--vf-cache=cache")) == results(before)
    for flag in (f"--vf-rescore={before.folder}", f"--vf-model=replay:{before.folder}"):
        assert results(project.run(flag)) == results(before)
    # What cannot be scored as it was is an error, and never another score.
    replayed = project.run(f"--vf-model=replay:{run.folder}", code=1)
    assert rewards(replayed) == {"created_at_time": None, "asked": 1, "other": 0}
    rescored = project.run(f"--vf-rescore={run.folder}", code=1)
    assert rewards(rescored) == {"created_at_time": None, "asked": None, "other": 0}


def test_a_secret_that_an_earlier_run_stored_is_not_shown(project, provider, monkeypatch):
    test = """
        import pytest, openai

        @pytest.mark.vf_eval
        def test_reply():
            messages = [{"role": "user", "content": "Say it."}]
            reply = openai.OpenAI().chat.completions.create(model="m", messages=messages)
            assert reply.choices[0].message.content.startswith("It is")
    """
    project.write("test_reply.py", test)
    provider.plays("It is hunter2-hunter2")
    old = project.run("--vf-accept")
    assert "hunter2" in (project.path / "baseline.json").read_text()
    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter2")
    project.vf("view", old.folder, "--out=report.html")
    packed = re.findall(r"H4sI[\w+/=]+", (project.path / "report.html").read_text())
    shown = [gzip.decompress(base64.b64decode(part)).decode() for part in packed]
    shown.append(project.vf("show", old.folder, "test_reply"))
    provider.plays("No.")
    shown.append(project.run("--vf-baseline=baseline.json", code=1).out)
    shown.append(project.vf("export", old.folder, "--as=recording"))
    assert all("It is [redacted]" in text and "hunter2" not in text for text in shown)


@WORKERS
def test_a_config_that_is_refused_shows_no_secret(project, monkeypatch, workers):
    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter2")
    project.echoes(1)
    for flag in ("--vf-base-url=ftp://me:hunter2@host", "--vf-set=sampling.temperature=hunter2-hunter2"):
        assert "hunter2" not in project.run("--vf-model=m", flag, *workers, code=4).out


@WORKERS
def test_a_secret_changes_no_name_of_a_tag_or_a_metric(project, model, monkeypatch, workers):
    monkeypatch.setenv("SORT_KEY", "created_at_time")
    task = """
        tags: list[str] = ["created_at_time"]

        @vf.metric
        def by(self):
            return {"created_at_time": 1}
    """
    project.echoes(2, task=task)
    run = project.run(*model.flags, *workers)
    assert "[redacted]" not in json.dumps([run.summary, run.episodes])
    assert run.episodes[0]["metrics"] == {"by.created_at_time": 1}


@WORKERS
def test_a_taskset_that_cannot_be_loaded_shows_no_secret(project, model, monkeypatch, workers):
    monkeypatch.setenv("DB_PASSWORD", "hunter2-hunter2")
    project.echoes(1)
    project.edit("taskset.py", "return [Echo", "int(__import__('os').environ['DB_PASSWORD']); return [Echo")
    run = project.run(*model.flags, *workers, code=None)
    assert "base 10: '[redacted]'" in run.out
    assert "hunter2" not in run.out
