import sys

import pytest

import pytest_vf as vf
from pytest_vf.contracts.tasks import Done, Hurried
from support.episodes import attached, play

PROGRAM = """
import os, sys, time, urllib.request
def ask():
    body = b'{"model": "m", "messages": [{"role": "user", "content": "Hi."}]}'
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    urllib.request.urlopen(urllib.request.Request(url, body, headers))
print("to stdout")
print("to stderr", file=sys.stderr)
ask()
"""


async def played(model, ending, task, **limits):
    model.plays("Done.")
    harnesses = {"command": {"command": [sys.executable, "-S", "-c", PROGRAM + ending]}}
    return await play(task, model, "command", harnesses=harnesses, limits=limits)


@pytest.mark.parametrize(
    ("ending", "limits", "condition"),
    [
        ("", {}, "done"),
        ("sys.exit(3)", {}, "error"),
        ("time.sleep(600)", {"timeout": 600}, "timeout"),
        ("ask()", {"max_turns": 1}, "max_turns"),
    ],
)
async def test_a_programs_log_is_kept_however_it_ends(model, ending, limits, condition):
    task = Hurried(calls=1, used_by_then=599) if condition == "timeout" else Done()
    episode = await played(model, ending, task, **limits)
    assert episode.traces[0].stop_condition == condition
    log = attached(episode)["agent.log"]
    assert (b"to stdout" in log, b"to stderr" in log) == (True, True)


async def test_each_conversation_has_a_log_of_its_own(model):
    class Again(Done):
        async def run(self, agent: vf.Agent):
            await agent.run(self)
            await agent.run(self)

    assert list((await played(model, "", Again())).files) == ["agent.log", "agent-2.log"]
