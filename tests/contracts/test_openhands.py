"""The real OpenHands, in containers that have no network."""

import pytest

import pytest_vf as vf
from pytest_vf.config.imports import load_object
from pytest_vf.contracts import HarnessContract
from support.agents import config_for, play_in
from support.model_server import Reply
from support.project import REPO

pytestmark = pytest.mark.large_install("openhands")


class TestOpenHands(HarnessContract):
    harness = "openhands"
    shell_tool = ("terminal", "command")

    @pytest.fixture
    def run_config(self):
        return config_for(self.harness)


async def test_a_bug_is_fixed_and_the_message_of_finish_is_the_reply(model):
    bug = next(load_object("environments/fix_bug/taskset.py:FixBug", REPO)().load())
    fix = Reply(calls=[("terminal", {"command": bug.fixing_command()})])
    model.plays(fix, Reply(calls=[("finish", {"message": "Fixed."})]))
    episode = await play_in("openhands", bug, model)
    assert (episode.error, episode.status, episode.traces[0].last_reply) == (None, "solved", "Fixed.")
    assert (len(episode.traces[0].branches), len(model.calls), "agent.log" in episode.files) == (1, 2, True)


async def test_a_server_that_it_started_outlasts_it(model):
    class Served(vf.Task):
        prompt: str = "Serve."

        @vf.reward
        async def answers(self, runtime):
            get = "import urllib.request as r; r.urlopen('http://127.0.0.1:8123')"
            return not (await runtime.run(["python3", "-c", get])).exit_code

    is_up = "until bash -c ': </dev/tcp/127.0.0.1/8123' 2>/dev/null; do sleep 0.1; done"
    start = f"python3 -m http.server -b 127.0.0.1 8123 & {is_up}"
    model.plays(Reply(calls=[("terminal", {"command": start})]), "Done.")
    episode = await play_in("openhands", Served(), model)
    assert (episode.error, episode.status) == (None, "solved")
