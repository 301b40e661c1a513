"""A suite in which no call of the app was seen cannot pass where a call was needed."""

import pytest

from support import apps

UNSEEN = "No model call of the app was seen"
READS = {
    "calls": "assert len(trace.calls) < 3",
    "tool_calls": "assert not trace.tool_calls",
    "messages": "assert not trace.messages",
    "last_reply": "assert 'secret' not in trace.last_reply",
    "check": "assert vf.check.tools(trace, forbidden='refund')",
}


def write(project, body="pass", marker="", fixtures="trace"):
    head = f"import pytest, pytest_vf as vf\n@pytest.mark.vf_eval({marker})"
    project.write("test_it.py", f"{head}\ndef test_it({fixtures}):\n    {body}")


@pytest.mark.parametrize("overlap", [False, True])
def test_reading_the_calls_is_noticed_and_setting_the_output_is_not(project, overlap):
    bodies = READS | {
        "output": "trace.output = 'x'; assert trace.output == 'x' and isinstance(trace, vf.Trace)",
        "failure": "trace.output = 'y'; assert False",
    }
    tests = "".join(f"def test_{name}(trace): {body}\n" for name, body in bodies.items())
    mark = f"pytestmark = pytest.mark.vf_eval(overlap={overlap})"
    project.write("test_it.py", f"import pytest, pytest_vf as vf\n{mark}\n{tests}")
    run = project.run(code=1)
    assert {task for task, e in run.by_task.items() if e["reads_calls"]} == {f"test_{n}" for n in READS}
    assert run.by_task["test_output"]["traces"][0]["output"] == "x"
    assert "although a test read the trace's calls" in run.gate["reason"]
    project.run("-k", "test_output")


def test_a_named_model_needs_a_call_unless_the_test_is_marked(project, model):
    write(project, marker="min_reward=1")
    run = project.run(*model.flags, "--junitxml=out.xml", code=1)
    assert run.verdict == "FAIL  The run is incomplete, since no model call of the app was seen."
    assert "the run names the model scripted" in (project.path / "out.xml").read_text()
    assert UNSEEN in project.vf("accept", code=4)
    assert "Nothing was accepted" in project.run(*model.flags, "--vf-accept", code=1).out
    write(project, READS["calls"], marker="min_reward=1, calls=False")
    project.run(*model.flags)


def test_a_mapped_model_needs_a_call_too(project, provider):
    write(project)
    run = project.run("--vf-set=model_map.old=openai:new", code=1)
    assert "the run names the model openai:new" in run.gate["reason"]


def test_a_judges_call_does_not_count(project, model):
    write(project, "judge.run('hi')", fixtures="judge")
    run = project.run(*model.flags, "--vf-set=agents.judge.self_play=true", code=1)
    assert len(model.calls) == 1
    assert UNSEEN in run.gate["reason"]


def test_an_app_that_goes_out_of_sight_is_red_live_and_in_vf_compare(project, provider):
    project.write("app.py", apps.QUICK["requests"])
    tests = """
        import pytest
        from app import answer
        pytestmark = pytest.mark.vf_eval
        def test_bot(): assert answer("a") == "a"
        def test_pure(): pass
    """
    project.write("test_it.py", tests)
    project.run("--vf-accept")
    offline = ("--vf-baseline=baseline.json", "--vf-cache=cache", "--vf-cache-mode=offline")
    project.run(*offline, "-k", "test_pure")
    project.write("app.py", "def answer(question): return question")
    run = project.run(*offline, code=1)
    reason = run.gates["calls"]["reason"]
    assert "in 1 case (test_bot), although the cache is offline and the baseline had calls" in reason
    assert reason in project.vf("compare", "baseline.json", run.folder, code=1)
