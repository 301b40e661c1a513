"""A hook that hangs or blocks is named, and costs no other episode its score."""

import os
import signal

import pytest

from support.model_server import Reply, error
from support.project import wait_until

HANGING = {
    "sync": "def stuck(self):\n    __import__('time').sleep(600 * (self.id == 't1'))",
    "async": "async def stuck(self):\n    await __import__('asyncio').sleep(600 * (self.id == 't1'))",
}


@pytest.mark.parametrize("kind", HANGING)
def test_a_reward_that_never_returns_is_an_error_of_its_episode(project, model, kind):
    project.echoes(3, task=f"@vf.reward\n{HANGING[kind]}\n    return 1")
    run = project.run(*model.flags, "--vf-set=hook_timeout=1", code=1)
    assert (run.cell["solved"], run.cell["errors"]) == (2, 1)
    assert "The reward 'stuck' did not return in 1 s" in run.by_task["t1"]["error"]["message"]


def test_a_hook_is_not_charged_for_the_models_time(project, model):
    project.echoes(1, task="async def run(self, agent): await agent.run(self)")
    model.latency = 1.5
    assert project.run(*model.flags, "--vf-set=hook_timeout=1").cell["solved"] == 1


@pytest.mark.parametrize(("kind", "workers"), [("def", "0"), ("def", "2"), ("async def", "0")])
def test_ctrl_c_names_the_hook_that_was_running(project, model, kind, workers):
    task = f"""
    @vf.reward
    {kind} stuck(self):
        import time
        time.sleep(1.5)
        open("stuck", "w").close()
        time.sleep(600)
    """
    project.echoes(1, task=task)
    process = project.start(*model.flags, "-n", workers)
    wait_until((project.path / "stuck").exists)
    os.killpg(process.pid, signal.SIGINT)
    run = project.finish(process)
    assert (run.code, "Still running when the run ended: Echo.stuck" in run.out) == (2, True)


def test_a_reward_that_blocks_the_loop_is_named_and_runs_out_no_clock(project, model):
    task = """
    @vf.tool
    async def wait(self) -> str:
        '''Wait a moment.'''
        await __import__("asyncio").sleep(0.2 * (self.id != "t0"))
        return "done"

    @vf.metric
    async def blocking(self):
        __import__("time").sleep(3 * (self.id == "t0"))
        return 1
    """
    project.echoes(30, task=task)
    model.script = lambda call: call.prompt if call.turn else Reply(calls=[("wait", {})])
    run = project.run(*model.flags, "--vf-set=limits.timeout=2", "-q")
    assert (run.cell["mean"], run.cell["truncated"]) == (1, 0)
    assert "WARNING: Echo.blocking (taskset.py:" in run.out


def test_a_wait_for_a_rate_limit_does_not_count_against_pytest_timeout(project, model):
    project.echoes(1)
    model.plays(lambda _: error(429, Retry_After=3), "0")
    assert project.run(*model.flags, "--timeout=2").cell["solved"] == 1
