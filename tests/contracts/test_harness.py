"""Every harness of ours, with the real programs in containers that have no network."""

import asyncio
import json

import pytest

import pytest_vf as vf
from pytest_vf.agents.registry import installed
from pytest_vf.config.imports import load_object
from pytest_vf.contracts import HarnessContract
from pytest_vf.contracts.tasks import Counter, Done, Touch
from pytest_vf.interception import server
from pytest_vf_harnesses import acp_client
from support.agents import (
    BY_PROTOCOL,
    CONVERSING,
    SHELL_TOOLS,
    config_for,
    finish,
    marks_of,
    params,
    play_in,
    shell,
)
from support.episodes import Echo
from support.model_server import Reply, error
from support.project import REPO

NATIVE = ("codex", "claude_code")


with_shell = pytest.mark.parametrize("harness", params(SHELL_TOOLS))
with_commands = pytest.mark.parametrize("harness", params([*SHELL_TOOLS, *BY_PROTOCOL]))


class InDocker(HarnessContract):
    __test__ = False

    @pytest.fixture
    def run_config(self):
        return config_for(self.harness)


for name in CONVERSING:
    members = {"harness": name, "shell_tool": SHELL_TOOLS.get(name), "__test__": True}
    members |= {"lacks": ("tools",) * (name == "acp"), "pytestmark": marks_of(name)}
    globals()[f"Test_{name}"] = type(f"Test_{name}", (InDocker,), members)


def test_every_harness_is_under_contract():
    assert {*CONVERSING, *BY_PROTOCOL, "command"} == set(installed("harness"))


@with_commands
async def test_a_bug_is_fixed_through_real_commands_and_a_turn_limit_binds(harness, model):
    bug = next(load_object("environments/fix_bug/taskset.py:FixBug", REPO)().load())
    model.plays(shell(harness, bug.fixing_command()), finish(harness))
    episode = await play_in(harness, bug, model)
    assert (episode.error, episode.status, episode.traces[0].stop_condition) == (None, "solved", "done")
    assert len(episode.traces[0].branches) == 1
    before = len(model.calls)
    model.plays(shell(harness, "true"))
    episode = await play_in(harness, bug, model, limits={"max_turns": 2})
    assert (episode.error, episode.status, episode.traces[0].stop_condition) == (
        None,
        "unsolved",
        "max_turns",
    )
    assert len(model.calls) == before + 2


@pytest.mark.parametrize("harness", params(BY_PROTOCOL))
async def test_prompts_arrive_and_a_fault_is_not_scored(harness, model):
    text = "Begin {{ x }} \"'$(x)` \xe9\U0001f600 " + "word " * 60_000 + "end."
    model.plays(lambda call: error(400, "bad parameter"))
    episode = await play_in(harness, Done(prompt=text, system_prompt="Speak plainly."), model)
    assert (episode.error.kind, len(model.calls)) == ("provider", 1)
    assert model.calls[0].messages[0]["content"].startswith("Speak plainly.")
    assert text in model.calls[0].prompt


@with_shell
@pytest.mark.parametrize("dialect", ["chat", "responses", "messages"])
async def test_tool_calls_make_one_branch(harness, model, dialect):
    steps = [shell(harness, "echo a > made; echo first", "echo second", reasoning="Two at once.")]
    model.plays(*steps, shell(harness, "echo b >> made", text="One more."), "Done.")
    episode = await play_in(harness, Touch(), model, dialect=dialect)
    assert (episode.error, episode.status) == (None, "solved")
    [trace] = episode.traces
    [branch] = trace.branches
    results = {message.tool_call_id: message.text for message in branch if message.role == "tool"}
    assert [call.id for call in trace.tool_calls] == ["call_0_0", "call_0_1", "call_1_0"]
    assert sorted(m.tool_call_id for m in branch if m.role == "tool") == ["call_0_0", "call_0_1", "call_1_0"]
    assert ("first" in results["call_0_0"], "second" in results["call_0_1"]) == (True, True)
    assert (trace.usage.input_tokens, trace.usage.output_tokens, trace.stop_condition) == (30, 15, "done")
    assert ("Two at once." if dialect == "chat" else "sealed") in json.dumps(model.calls[-1].body)


@pytest.mark.parametrize("harness", NATIVE)
async def test_a_slow_reply_is_awaited_through_keep_alives(harness, model, monkeypatch):
    monkeypatch.setattr(server, "KEEP_ALIVE_SECONDS", 0.1)
    model.latency = 0.5
    episode = await play_in(harness, Echo(prompt="hello"), model)
    assert (episode.error, len(model.calls)) == (None, 1)


async def test_two_programs_share_one_runtime(model):
    class Pair(Touch):
        async def run(self, agent, partner: vf.Agent):
            await agent.run(self)
            await partner.run("Add a line.")

    model.plays(shell("codex", "echo a > made"), "Done.", shell("claude_code", "echo b >> made"), "Done.")
    episode = await play_in(
        "codex", Pair(), model, agents={"partner": {"model": "other", "harness": "claude_code"}}
    )
    assert (episode.error, episode.status) == (None, "solved")
    assert [call.body["model"] for call in model.calls] == ["scripted", "scripted", "other", "other"]


@pytest.mark.parametrize("fetched_early", [False, True])
@pytest.mark.large_install("opencode")
async def test_opencode_has_the_tasks_tools_in_its_code_mode_from_the_first_request(
    model, monkeypatch, fetched_early
):
    wait_for_tools = acp_client._wait_for_tools

    async def once_they_are_fetched(session):
        while fetched_early and session.lacks_tools:  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        await wait_for_tools(session)

    monkeypatch.setattr(acp_client, "_wait_for_tools", once_they_are_fetched)
    model.plays(Reply(calls=[("execute", {"code": "return await tools.vf.add({n: 2})"})]), "Done.")
    episode = await play_in("acp", Counter(), model)
    assert "Add to the total." in json.dumps(model.calls[0].body)
    assert (episode.error, episode.state) == (None, {"total": 5})
