"""Episodes are plain pytest items, with and without xdist."""

import asyncio
import os
import signal
import subprocess
import xml.etree.ElementTree as ET

import pytest

from support.model_server import error, never
from support.project import wait_until


@pytest.fixture(params=[(), ("-n", "2")], ids=["alone", "xdist"])
def flags(request, model):
    return (*request.param, *model.flags)


def test_wrong_answers_pass_and_errors_fail(project, model, flags):
    project.echoes(4)
    model.script = lambda call: {"1": "wrong", "2": error(400, "no such \x1b[31m parameter")}.get(
        call.prompt, call.prompt
    )
    run = project.run(*flags, "--junitxml=junit.xml", code=1)
    statuses = {task: episode["status"] for task, episode in run.by_task.items()}
    assert statuses == {"t0": "solved", "t1": "unsolved", "t2": "error", "t3": "solved"}
    assert all(part in run.out.splitlines()[-1] for part in ("1 failed", "2 solved", "1 unsolved"))
    assert "2 solved, 1 unsolved, 1 error. With the errors, the mean could be 0.500 to 0.750." in run.out
    assert "Transcript of agent:\n  user      2" in run.out
    assert "pytest_vf/" not in run.out
    assert "\x1b" not in run.out
    cases = {case.get("name"): case for case in ET.parse(project.path / "junit.xml").iter("testcase")}
    assert sorted(cases) == [f"Echoes[t{n}-subprocess-null]" for n in range(4)]
    assert [name for name, case in cases.items() if len(case)] == ["Echoes[t2-subprocess-null]"]

    model.script = lambda call: call.prompt
    again = project.run(*flags, "--lf")
    assert list(again.by_task) == ["t2"]
    assert "only a part of the taskset" in again.out


def test_keywords_and_markers_select(project, flags):
    project.write(
        "taskset.py",
        """
        import pytest, pytest_vf as vf
        class Any(vf.Task):
            @vf.reward
            def one(self): return 1
        @pytest.mark.slow
        class Tagged(vf.Taskset):
            def load(self):
                return [Any(id=name, prompt="x", tags=tags) for name, tags in
                        {"ab": ["Very hard"], "ac": [], "zz": ["Very hard"]}.items()]
        """,
    )
    project.write("pytest.ini", "[pytest]\nmarkers = slow")
    run = project.run(*flags, "--strict-markers", "-m", "slow and tag_very_hard and null", "-k", "not zz")
    assert list(run.by_task) == ["ab"]
    assert run.cell["partial"]
    assert project.run(*flags, "-m", "not vf", code=5).folder is None


def test_a_printed_id_can_be_pasted(project, flags):
    project.echoes(9)
    project.write(
        "pyproject.toml", "[tool.vf]\ntasks = 2\n[tool.vf.variants.terse]\nsystem_prompt = 'Be brief.'"
    )
    run = project.run(*flags, "taskset.py::Echoes[t7-subprocess-null+terse-r3]")
    [episode] = run.episodes
    assert (episode["task"]["id"], episode["variant"], episode["rollout"]) == ("t7", "terse", 3)
    assert episode["traces"][0]["nodes"][0]["message"]["content"] == "Be brief."


def test_exitfirst_ends_episodes_in_flight_before_their_fixtures(project, model, flags):
    project.echoes(
        40,
        task="""
        async def run(self, agent, ledger):
            ledger.add(self.id)
            open(f"began-{self.id}", "w").close()
            try:
                await agent.run(self)
            finally:
                ledger.discard(self.id)
        """,
    )
    project.write(
        "conftest.py",
        """
        import pathlib, pytest, time
        def pytest_runtest_setup(item):
            # Or the other worker may fill every slot with calls that never end, before t1 has one.
            while "t0-" not in item.name and "t1-" not in item.name and not pathlib.Path("began-t1").exists():
                time.sleep(0.01)
        @pytest.fixture(scope="session")
        def ledger():
            playing = set()
            yield playing
            if playing:
                pathlib.Path("torn-down-early").touch()
        """,
    )

    async def script(call):
        while len(model.calls) < 8:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return error(400) if call.prompt == "1" else await never(call)

    model.script = script
    run = project.run(*flags, "-x", "--vf-concurrency=8", code=None)
    assert run.code in (1, 2)  # xdist calls -x an interruption
    assert list(run.by_task) == ["t1"]
    assert (run.cell["missing"], run.summary["complete"]) == (39, False)
    assert "only a part: 39 of 40" in run.out
    assert not (project.path / "torn-down-early").exists()


def test_ctrl_c_keeps_what_finished(project, model, flags):
    project.echoes(10)
    model.script = lambda call: call.prompt if int(call.prompt) < 4 else never(call)
    process = project.start(*flags, "--vf-out=run")
    records = project.path / "run/episodes.jsonl"
    wait_until(lambda: model.in_flight == 6 and records.read_text().count("\n") == 4)
    os.killpg(process.pid, signal.SIGINT)
    run = project.finish(process)
    assert run.code == 2
    assert (run.cell["solved"], run.cell["missing"], run.summary["complete"]) == (4, 6, False)
    assert "vf summary" in run.out
    assert "Traceback" not in run.out


@pytest.mark.parametrize("options", [(), ("-o", "timeout_func_only=true", "--timeout-method=thread")])
def test_pytest_timeout_hits_only_the_slow_episode(project, model, flags, options):
    project.echoes(8)
    model.latency = 0.5
    model.script = lambda call: never(call) if call.prompt == "0" else call.prompt
    run = project.run(*flags, "--timeout=3", "--vf-concurrency=2", *options, code=1)
    assert (run.cell["solved"], run.cell["errors"]) == (7, 1)
    assert "pytest-timeout" in run.by_task["t0"]["error"]["message"]


def test_ordinary_tests_run_beside_episodes(project, flags):
    source = project.echoes(6, name="test_mixed.py")
    source.write_text(source.read_text() + "\ndef test_before(tmp_path): assert tmp_path.is_dir()\n")
    project.write("test_plain.py", "def test_fails(): assert 1 == 2")
    run = project.run(*flags, code=1)
    assert all(part in run.out.splitlines()[-1] for part in ("1 failed", "1 passed", "6 solved"))
    assert run.summary["complete"]


def test_collect_only_plays_and_writes_nothing(project, model, flags):
    project.echoes(2)
    listed = project.collect(*flags, "--vf-model=other-r1", "--vf-rollouts=2")
    assert listed.ids[:2] == [
        "Echoes[t0-subprocess-null-scripted-r0]",
        "Echoes[t0-subprocess-null-scripted-r1]",
    ]
    assert listed.ids[-1] == "Echoes[t1-subprocess-null-other-r1-r1]"
    assert not model.calls
    assert not (project.path / "vf-runs").exists()


def test_a_usage_error_is_shown_once(project, flags):
    project.echoes()
    run = project.run(*flags, "--vf-set=sampling.temprature=0", code=4)
    assert run.out.count("Did you mean 'temperature'?") == 1
    assert run.folder is None


def test_a_wrong_key_stops_the_run_with_one_message(project, model, flags):
    project.echoes(1000)
    model.script = lambda call: error(401, "Incorrect API key")
    run = project.run(*flags, "-rN", code=1)
    assert run.out.count("Check OPENAI_API_KEY") == 1
    assert "The run was stopped." in run.out
    assert len(model.calls) < 500
    assert run.cell["mean"] is None


def test_a_rerun_plugin_replays_only_errors(project, model):
    project.echoes(2)
    seen = set()

    def script(call):
        first_time = call.prompt not in seen
        seen.add(call.prompt)
        return {"0": error(400), "1": "wrong"}[call.prompt] if first_time else call.prompt

    model.script = script
    run = project.run(*model.flags, "--reruns=2")
    assert sorted((e["task"]["id"], e["status"]) for e in run.episodes) == [
        ("t0", "solved"),
        ("t1", "unsolved"),
    ]


SKIPS_OF_THE_THIRD = {
    "hook": """
        def pytest_runtest_setup(item):
            if "t2" in item.name:
                pytest.skip()
    """,
    "fixture": """
        @pytest.fixture(autouse=True)
        def guard(request):
            if "t2" in request.node.name:
                pytest.skip()
    """,
    "mark": """
        def pytest_collection_modifyitems(items):
            items[2].add_marker(pytest.mark.skipif(True, reason="no"))
    """,
}


@pytest.mark.parametrize("way", SKIPS_OF_THE_THIRD)
def test_a_skipped_episode_costs_no_call(project, model, way):
    project.echoes(4)
    project.write("conftest.py", f"        import pytest{SKIPS_OF_THE_THIRD[way]}")
    assert project.run(*model.flags).cell["missing"] == 1
    assert sorted(call.prompt for call in model.calls) == ["0", "1", "3"]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_rerun_plugin_counts_each_episode_once(project, model, workers):
    project.echoes(6)
    model.script = lambda call: {"0": error(400), "1": "wrong", "2": "wrong"}.get(call.prompt, call.prompt)
    run = project.run(*model.flags, "--vf-strict", "--reruns=8", "-n", workers, code=1)
    assert run.out.splitlines()[-1].strip("= ").startswith("3 failed, 3 solved, 8 rerun in")
    assert (len(model.calls), len(run.episodes)) == (14, 6)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_pdb_lands_in_the_reward_that_failed(project, model, kind):
    project.echoes(1, task=f"@vf.reward\n{kind} broken(self):\n    clue = 6 * 7\n    return 1 / 0")
    process = project.start(*model.flags, "--pdb", stdin=subprocess.PIPE)
    out, _ = process.communicate("p f'clue={clue}'\nc\n", timeout=120)
    assert (process.returncode, "clue=42" in out) == (1, True)


def test_an_internal_error_keeps_its_traceback_in_the_runs_folder(project, flags):
    project.echoes(2)
    project.write("conftest.py", "def pytest_runtest_logfinish(): raise ValueError('a bug')")
    run = project.run(*flags, code=None)
    assert run.code != 0
    assert "ValueError: a bug" in (run.folder / "internal-errors.log").read_text()
    assert "Its traceback is in" in run.out


def test_a_bug_of_ours_in_an_episode_keeps_its_traceback_too(project, flags):
    project.echoes(1)
    project.write("conftest.py", "from pytest_vf.episode import play\nplay.sum_up = None")
    run = project.run(*flags, "-q", code=1)
    assert (run.episodes[0]["error"]["kind"], "Its traceback is in" in run.out) == ("runner", True)
    assert "in score\n" in (run.folder / "internal-errors.log").read_text()
