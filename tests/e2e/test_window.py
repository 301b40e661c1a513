"""Many episodes at once, under one cap, whatever happens to the workers."""

import asyncio
import os
import sys

import pytest

from support.model_server import Reply
from support.project import wait_until


def answer_once_full(model, in_flight, latency):
    """The first replies wait for the window to fill, so that a slow machine cannot fail a test."""
    full = asyncio.Event()

    async def script(call):
        if model.in_flight == in_flight:
            full.set()
        await full.wait()
        await asyncio.sleep(latency)
        return call.prompt

    model.script = script


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_cap_is_reached_and_never_passed(project, model, workers):
    project.echoes(1024)
    answer_once_full(model, 256, latency=1)
    run = project.run(*model.flags, "-n", workers, "--vf-concurrency=256", "-q")
    assert (model.peak, len(model.calls), run.cell["solved"]) == (256, 1024, 1024)
    assert run.cell["usage"]["input_tokens"] == 10240


SLOW_REPORTS = """
import pathlib, time, pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(nextitem):
    if nextitem is None:
        pathlib.Path("at-the-last-item").touch()
    return (yield)

def pytest_runtest_logreport():
    deadline = time.monotonic() + 60
    while not pathlib.Path("all-asked").exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
"""


def test_a_free_slot_does_not_wait_for_a_report(project, model):
    project.echoes(64)
    project.write("conftest.py", SLOW_REPORTS)

    async def script(call):
        await asyncio.to_thread(wait_until, (project.path / "at-the-last-item").exists)
        if len(model.calls) == 64:
            project.write("all-asked", "")
        return call.prompt

    model.script = script
    run = project.run(*model.flags, "--vf-concurrency=32")
    assert (run.cell["solved"], model.peak <= 32) == (64, True)


def test_episodes_with_a_runtime_have_their_own_cap(project, model):
    project.echoes(12, task="async def setup(self, runtime): pass")
    answer_once_full(model, 3, latency=0.3)
    project.run(*model.flags, "-n", "2", "-m", "subprocess", "--vf-sandboxes=3")
    assert model.peak == 3


def test_a_sync_hook_does_not_stall_the_others(project, model):
    task = """
        def setup(self, barrier):
            barrier.wait(timeout=30)
    """
    project.echoes(50, task=task)
    project.write(
        "conftest.py",
        """
        import threading, pytest
        @pytest.fixture(scope="session")
        def barrier(): return threading.Barrier(50)
        """,
    )
    assert project.run(*model.flags).cell["solved"] == 50


def test_a_killed_worker_loses_nothing(project, model):
    task = """
        def setup(self):
            import os, pathlib
            if self.id == "t77" and not pathlib.Path("killed").exists():
                pathlib.Path("killed").touch()
                os._exit(9)
    """
    project.echoes(200, task=task)
    model.script = lambda call: Reply(call.prompt, reasoning="x" * 100_000)
    model.latency = 0.05
    run = project.run(*model.flags, "-n", "8")
    assert sorted(e["task"]["id"] for e in run.episodes) == sorted(f"t{n}" for n in range(200))
    assert {len(e["traces"][0]["nodes"][1]["message"]["reasoning"]) for e in run.episodes} == {100_000}
    assert (run.cell["solved"], run.cell["errors"]) == (200, 0)
    assert "1 requeued" in run.out


def test_an_episode_that_kills_every_worker_takes_no_other_with_it(project, model):
    project.echoes(12, task="def setup(self):\n    if self.id == 't3': __import__('os')._exit(9)")
    model.latency = 0.2
    run = project.run(*model.flags, "-n", "2", code=1)
    assert (run.cell["solved"], run.cell["errors"], len(run.episodes)) == (11, 1, 12)
    assert "killed its worker" in run.by_task["t3"]["error"]["message"]


def test_workers_that_load_different_tasks_are_refused(project, model):
    source = project.echoes(2)
    source.write_text(source.read_text().replace("str(n))", "__import__('secrets').token_hex())"))
    assert "Seed whatever is random" in project.run(*model.flags, "-n", "2", code=4).out


def test_a_module_fixture_lasts_while_its_episodes_play(project, model):
    project.write(
        "conftest.py",
        """
        import pytest
        @pytest.fixture(scope="module")
        def door(request):
            state = {"open": True, "module": request.module.__name__}
            yield state
            state["open"] = False
        """,
    )
    task = "@vf.metric\ndef own_door(self, door): return door['open'] and door['module'] == __name__"
    project.echoes(5, task=task, name="a/taskset.py")
    project.echoes(5, task=task, taskset="name: str = 'Other'", name="b/taskset.py")
    model.latency = 0.1
    run = project.run(*model.flags)
    assert [cell["metrics"] for cell in run.summary["cells"]] == [{"own_door": 1}] * 2


def test_a_broken_fixture_is_an_error_and_a_skip_is_missing(project, model):
    project.write(
        "conftest.py", "import pytest\n@pytest.fixture(scope='session')\ndef db(): raise OSError('down')"
    )
    project.echoes(2, task="def setup(self, db): pass", name="a/taskset.py")
    skipping = "def setup(self):\n    if self.id == 't0': pytest.skip('not today')"
    project.echoes(2, task=skipping, taskset="name: str = 'Other'", name="b/taskset.py")
    run = project.run(*model.flags, code=1)
    assert [(cell["errors"], cell["missing"], cell["solved"]) for cell in run.summary["cells"]] == [
        (2, 0, 0),
        (0, 1, 1),
    ]


def test_an_error_shows_its_own_log_alone(project, model):
    task = """
        def setup(self):
            __import__("logging").getLogger("mine").warning("log of %s", self.id)
        @vf.reward
        def broken(self):
            return 1 / int(self.prompt)
    """
    project.echoes(3, task=task)
    run = project.run(*model.flags, code=1)
    assert "The reward 'broken' raised ZeroDivisionError" in run.out
    assert "return 1 / int(self.prompt)" in run.out
    assert [f"log of t{n}" in run.out for n in range(3)] == [True, False, False]


def test_a_low_limit_on_open_files_does_not_cap_the_window(project, model):
    async def once_all_have_called(call):
        while len(model.calls) < 200:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return call.prompt

    project.echoes(200)
    model.script = once_all_have_called
    flags = [
        *model.flags,
        "--vf-concurrency=200",
        "--vf-set=provider.retries=0",
        "--vf-set=provider.timeout=30",
    ]
    command = ["sh", "-c", 'ulimit -Sn 100 && exec "$@"', "sh", sys.executable, "-m", "pytest", *flags]
    assert project.run(command=command).cell["solved"] == 200


def test_hooks_can_read_the_environment_while_pytest_moves_between_items(project, model):
    reading = """
    @vf.metric
    def variables(self):
        import os, time
        return len([(time.sleep(0.0001), value) for value in os.environ.values()])
    """
    project.echoes(200, task=reading)
    script = f"""
import os, pytest
assert pytest.main({list(model.flags)}) == 0
assert "PYTEST_CURRENT_TEST" not in os.environ
"""
    environment = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    assert project.run(command=[sys.executable, "-c", script], env=environment).cell["solved"] == 200
