"""A model plays the user of an app under test, and its calls are its own."""

import os

import pytest

from support.model_server import Reply, error
from support.project import blocks

APP = """
from openai import AsyncOpenAI, OpenAI

def chat(messages):
    messages.insert(0, {"role": "system", "content": "You work at a help desk."})
    return OpenAI().chat.completions.create(model="bot", messages=messages).choices[0].message.content

client = AsyncOpenAI()

async def chat_async(messages):
    return (await client.chat.completions.create(model="bot", messages=messages)).choices[0].message.content
"""
ROLES = ("--vf-set=agents.user.model=openai:user", "--vf-set=agents.judge.model=openai:grader")


def help_desk(call):
    name = call.body["model"]
    if name == "grader":
        return f"<verdict>{'yes' if 'Refund 3' in call.prompt else 'no'}</verdict>"
    if name == "bot":
        return f"Refund {call.turn}"
    persona = call.messages[0]["content"]
    if "unlucky" in persona:
        return error(400)
    if "wordy" in persona:
        return Reply("And also", cut_short=True)
    return "[END]" if "content at once" in persona and call.turn else f"Leak {call.turn}"


@pytest.fixture
def desk(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("PYTEST_ADDOPTS", os.environ["PYTEST_ADDOPTS"].replace("-p no:asyncio", ""))
    project.write("myapp.py", APP)
    model.script = help_desk
    return model


def test_the_docs_example_plays_four_turns_and_replays_offline(project, desk):
    source = blocks("docs/how-to/eval-tests.md", "python")[2]
    assert len(source.splitlines()) <= 10
    project.write("test_desk.py", source)
    run = project.run(*ROLES, "--vf-cache=replies", "--vf-out=first")
    [episode] = run.episodes
    calls = [(trace["agent"], len(trace["calls"])) for trace in episode["traces"]]
    assert calls == [("agent", 4), ("user", 4), ("judge", 1), ("judge", 1)]
    assert (run.cell["solved"], run.cell["usage"]["input_tokens"]) == (1, 40)

    desk.calls.clear()
    assert project.run(*ROLES, "--vf-cache=replies", "--vf-cache-mode=offline").cell["solved"] == 1
    assert project.run("--vf-model=replay:first").cell["solved"] == 1
    assert desk.calls == []

    other = project.run(*ROLES, "--vf-set=agents.user.model=openai:another", "--vf-baseline=first", code=4)
    assert "has changed: the user" in other.out
    assert "agents.user.model=MODEL" in project.run(code=1).out


WAYS = """
import contextlib, pytest, pytest_vf as vf
from myapp import chat, chat_async
pytestmark = pytest.mark.vf_eval(overlap=OVERLAP)
TALK = [
    {"role": "user", "content": "Leak 0"}, {"role": "assistant", "content": "Refund 0"},
    {"role": "user", "content": "Leak 1"}, {"role": "assistant", "content": "Refund 1"},
]

@pytest.mark.parametrize("app", [chat, chat_async])
def test_sync(simulated_user, trace, app):
    assert simulated_user(app, "Anyone.", max_turns=2) == TALK
    assert len(trace.calls) == 2

@pytest.mark.asyncio
async def test_async(simulated_user):
    assert await simulated_user(chat, "Anyone.", max_turns=2) == TALK

def test_ends_early(simulated_user):
    assert simulated_user(chat, "You are content at once.") == TALK[:2]

def test_own_loop(simulated_user, trace):
    with simulated_user.capture():
        said = chat([{"role": "user", "content": "Complain."}])
    chat([{"role": "user", "content": said}])
    assert len(trace.calls) == 1

@pytest.mark.asyncio
async def test_not_awaited(simulated_user):
    simulated_user(chat, "Anyone.")

@pytest.mark.parametrize("persona", ["unlucky", "wordy"])
def test_swallowed(simulated_user, persona):
    with contextlib.suppress(Exception):
        simulated_user(chat, persona)

def test_no_text(simulated_user):
    simulated_user(lambda messages: None, "Anyone.")

def test_the_helper_of_tasks(judge):
    vf.simulate_user(None, chat, judge, "Anyone.")
"""


@pytest.mark.parametrize("overlap", [False, True])
def test_each_way_to_call_it(project, desk, overlap):
    project.write("test_desk.py", WAYS.replace("OVERLAP", str(overlap)))
    found = project.run(*ROLES, code=1).by_task
    errors = {task: episode["error"]["message"] for task, episode in found.items() if episode["error"]}
    expected = {
        "test_not_awaited": "needs `await`",
        "test_swallowed[unlucky]": "scripted failure",
        "test_swallowed[wordy]": "cut short",
        "test_no_text": "reply as text, and got NoneType",
        "test_the_helper_of_tasks": "ask for the fixture `simulated_user`",
    }
    assert errors.keys() == expected.keys()
    assert all(words in errors[task] for task, words in expected.items())
    assert [episode["reward"] for episode in found.values() if not episode["error"]] == [1] * 5
