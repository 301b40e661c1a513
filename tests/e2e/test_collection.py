import pytest


def test_two_folders_each_have_a_taskset_and_a_helper(project, model):
    for name in ("a", "b"):
        project.write(f"{name}/helpers.py", f"WORD = {name!r}")
        project.write(
            f"{name}/taskset.py",
            f"""
            import pytest_vf as vf
            from helpers import WORD
            class Word(vf.Task):
                @vf.reward
                def same(self, trace): return trace.last_reply == {name!r}
            class Words{name}(vf.Taskset):
                def load(self): yield Word(prompt=WORD)
            """,
        )
    assert [cell["solved"] for cell in project.run(*model.flags).summary["cells"]] == [1, 1]


def test_only_finished_classes_of_the_file_itself_are_collected(project):
    project.echoes(1, name="base_taskset.py")
    project.write(
        "more_taskset.py",
        """
        from base_taskset import Echoes
        class _Hidden(Echoes): pass
        class Off(Echoes): __test__ = False
        class TestMore(Echoes): size: int = 2
        Alias = TestMore
        """,
    )
    assert [name.partition("[")[0] for name in project.collect().ids] == ["Echoes", "TestMore", "TestMore"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("def setup(self, tmp_path): pass", "function-scoped fixture 'tmp_path'"),
        ("@vf.metric\ndef length(self, trac): pass", "Did you mean 'trace'?"),
        ("def setup(self, runtime): pass", "must be `async def`"),
        ("correct: int", "a field and a method both named 'correct'"),
    ],
)
def test_a_bad_hook_fails_at_collection(project, task, message):
    project.echoes(task=task)
    out = project.collect(code=2).out
    assert message in out
    assert "pytest_vf/" not in out


def test_two_tasksets_cannot_share_a_name(project):
    project.echoes(name="a/taskset.py")
    project.echoes(name="b/taskset.py")
    assert "are both named 'Echoes'" in project.collect(code=2).out


def test_knobs_come_from_flags_then_variables_then_files(project, monkeypatch):
    project.echoes(1)
    project.write("pyproject.toml", "[tool.vf.taskset]\nsize = 2")
    project.write("own.toml", "[taskset]\nsize = 3")
    assert len(project.collect().ids) == 2
    assert len(project.collect("--vf-config=own.toml").ids) == 3
    monkeypatch.setenv("VF_TASKSET__SIZE", "4")
    assert len(project.collect("--vf-config=own.toml").ids) == 4
    assert len(project.collect("--vf-config=own.toml", "--vf-set=taskset.size=5").ids) == 5


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--vf-set=taskset.sise=1", "Did you mean 'size'?"),
        ("--vf-set=tasksets.Echos.size=1", "Did you mean 'Echoes'?"),
        ("--vf-harness=nul", "Did you mean 'null'?"),
        ("-m subproces", "Did you mean 'subprocess'?"),
        ("--vf-variant=x", "No variant 'x'"),
        ("--vf-tasks=0", "greater than or equal to 1"),
    ],
)
def test_a_mistake_is_a_usage_error(project, flag, message):
    project.echoes()
    assert message in project.collect(flag, code=4).out


def test_an_endless_taskset_gives_its_default_count(project):
    project.write(
        "taskset.py",
        """
        import itertools, pytest_vf as vf
        class Any(vf.Task):
            @vf.reward
            def one(self): return 1
        class Endless(vf.Taskset):
            endless = 3
            def load(self): return (Any(prompt=str(n)) for n in itertools.count())
        """,
    )
    assert [len(project.collect(*flags).ids) for flags in ((), ("--vf-tasks=7",))] == [3, 7]


def test_without_a_model(project):
    project.echoes(2)
    assert "--vf-model=openai:NAME" in project.run(code=4).out
    project.write("test_plain.py", "def test_plain(): pass")
    run = project.run("-rs")
    assert "no model is named" in run.out
    assert "1 passed, 2 skipped" in run.out
    assert run.folder is None


def test_a_default_recording_is_replayed_and_says_so(project):
    project.echoes(2, taskset="default_recording: str = 'said.jsonl'", name="sub/taskset.py")
    project.write_rows(
        "sub/said.jsonl", [{"task": "t0", "replies": ["0"]}, {"task": "t1", "replies": ["no"]}]
    )
    run = project.run()
    assert "a replay: no model is called" in run.out
    assert (run.cell["model"], run.cell["mean"]) == ("replay:said.jsonl", 0.5)
