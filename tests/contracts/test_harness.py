"""What every harness promises, checked on the real programs in containers with no network."""

import asyncio
import json

import pytest

import pytest_vf as vf
from pytest_vf.agents.registry import harness_class, installed
from pytest_vf.config.imports import load_object
from pytest_vf.interception import server
from pytest_vf_harnesses import acp_client
from support import sandboxes
from support.agents import BY_PROTOCOL, CONVERSING, SHELL_TOOLS, finish, params, play_in, shell
from support.episodes import Echo
from support.model_server import Reply, error
from support.project import REPO

NATIVE = ("codex", "claude_code")


class Done(vf.Task):
    prompt: str | list = "Do the thing."

    @vf.reward
    def said_done(self, trace):
        return trace.last_reply == "Done."


class Touch(vf.Task):
    prompt: str = "Make the file."

    @vf.reward
    async def made(self, runtime):
        return (await runtime.run("cat made")).stdout == "a\nb\n"


every = pytest.mark.parametrize("harness", params(CONVERSING))
with_shell = pytest.mark.parametrize("harness", params(SHELL_TOOLS))
with_direct_tools = pytest.mark.parametrize("harness", params(n for n in CONVERSING if n != "acp"))
with_commands = pytest.mark.parametrize("harness", params([*SHELL_TOOLS, *BY_PROTOCOL]))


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


@every
async def test_system_prompt_image_and_long_prompt_arrive(harness, model):
    text = "Begin \"'$(x)`\\ \xe9\U0001f600 " + "word " * 60_000 + "end."
    content = [
        {"type": "text", "text": text},
        {"type": "image_url", "image_url": {"url": sandboxes.IMAGE_URL}},
    ]
    system = 'Speak "plainly".\n\\ \x7f \U0001f600'
    model.plays("Done.")
    episode = await play_in(
        harness, Done(prompt=[{"role": "user", "content": content}], system_prompt=system), model
    )
    assert (episode.error, episode.status, len(model.calls)) == (None, "solved", 1)
    first, *_ = messages = model.calls[0].messages
    assert first["role"] == "system"
    assert system in first["content"]
    assert json.dumps(text)[1:-1] in json.dumps(messages)
    assert "data:image/png;base64," in json.dumps(messages)


@every
@pytest.mark.parametrize("prompt", ["/cost", "--help", "!ls"])
async def test_a_prompt_is_never_a_command(harness, model, prompt):
    model.plays("Done.")
    episode = await play_in(harness, Done(prompt=prompt), model)
    assert (episode.error, episode.status) == (None, "solved")
    assert prompt in json.dumps(model.calls[0].messages[1:] or model.calls[0].messages)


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


@every
async def test_a_chat_is_one_branch(harness, model):
    class Twice(Done):
        async def run(self, agent):
            async with agent.chat() as chat:
                assert await chat.say("First question.") == "First answer."
                await chat.say("Second question.")

    model.plays("First answer.", "Done.")
    episode = await play_in(harness, Twice(system_prompt="Be brief."), model)
    assert (episode.error, episode.status) == (None, "solved")
    [branch] = episode.traces[0].branches
    assert [message.text for message in branch if message.role == "assistant"] == ["First answer.", "Done."]


@with_shell
@pytest.mark.parametrize(
    ("limit", "value"),
    [("max_turns", 2), ("max_tokens", 30), pytest.param("timeout", 8, marks=pytest.mark.slow)],
)
async def test_a_limit_binds_and_the_work_so_far_is_scored(harness, model, limit, value):
    wait = shell(harness, "sleep 1000") if limit == "timeout" else shell(harness, "true")
    model.plays(shell(harness, "printf 'a\\nb\\n' > made"), wait)
    episode = await play_in(harness, Touch(), model, limits={limit: value})
    [trace] = episode.traces
    assert (episode.error, episode.status, trace.stop_condition) == (None, "solved", limit)
    assert len(trace.calls) == len(model.calls) == 2


@with_shell
async def test_the_model_is_told_of_a_bad_call(harness, model):
    model.plays(Reply(calls=[("no_such_tool", {}), (SHELL_TOOLS[harness][0], "{not json")]), "Done.")
    episode = await play_in(harness, Done(), model)
    assert (episode.error, episode.status) == (None, "solved")
    assert sum(message["role"] == "tool" for message in model.calls[1].messages) == 2


@every
@pytest.mark.parametrize("reply", [Reply("Half an ans", cut_short=True), Reply("")], ids=["cut", "empty"])
async def test_a_poor_reply_is_scored(harness, model, reply):
    model.plays(reply)
    episode = await play_in(harness, Done(), model)
    assert (episode.error, episode.status, episode.traces[0].truncated) == (None, "unsolved", reply.cut_short)


@every
async def test_a_providers_fault_is_never_scored(harness, model):
    model.plays(lambda call: error(400, "bad parameter"))
    episode = await play_in(harness, Done(), model)
    assert (episode.error.kind, episode.reward, len(model.calls)) == ("provider", None, 1)


@pytest.mark.parametrize("harness", NATIVE)
async def test_a_slow_reply_is_awaited_through_keep_alives(harness, model, monkeypatch):
    monkeypatch.setattr(server, "KEEP_ALIVE_SECONDS", 0.1)
    model.latency = 0.5
    episode = await play_in(harness, Echo(prompt="hello"), model)
    assert (episode.error, len(model.calls)) == (None, 1)


@with_shell
async def test_the_agent_sees_no_key(harness, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-provider-key")
    model.plays(shell(harness, "cat /proc/[0-9]*/environ /.vf/*/* | grep -a sk-provider; env"), "Done.")
    await play_in(harness, Done(), model)
    assert "PATH=" in json.dumps(model.calls[1].body)
    assert "sk-provider-key" not in json.dumps(model.calls[1].body)


class Counter(vf.Task):
    prompt: str = "Count."
    total: int = 0

    @vf.tool
    def add(self, n: int) -> int:
        """Add to the total."""
        self.total += 10 // n
        return self.total

    @vf.tool
    def look(self):
        return ["A square.", {"type": "image_url", "image_url": {"url": sandboxes.IMAGE_URL}}]

    @vf.tool
    def sink(self):
        raise vf.Fault("runtime", "gone")

    @vf.reward
    def seven(self, trace):
        return self.total == 7 and trace.tool_calls[0].name == "add"


def calling(*calls):
    """Calls the task's tools by whatever names the harness has given them."""

    def script(call):
        names = [tool["function"]["name"] for tool in call.body["tools"]]
        return Reply(
            calls=[(next(n for n in names if n.split("__")[-1] == name), args) for name, args in calls]
        )

    return script


@with_direct_tools
async def test_a_tasks_tools_keep_state_give_images_and_may_raise(harness, model):
    model.plays(
        calling(("add", {"n": 2}), ("add", {"n": 5})), calling(("add", {"n": 0}), ("look", {})), "Done."
    )
    episode = await play_in(harness, Counter(), model)
    assert (episode.error, episode.status, episode.state) == (None, "solved", {"total": 7})
    [trace] = episode.traces
    assert (len(trace.branches), trace.tool_errors) == (1, 1)
    assert "Add to the total." in json.dumps(model.calls[0].body["tools"])
    assert "ZeroDivisionError" in json.dumps(model.calls[2].messages)
    assert "data:image/png;base64," in json.dumps(model.calls[2].messages)


@with_direct_tools
async def test_a_fault_in_a_tool_is_never_scored(harness, model):
    model.plays(calling(("sink", {})), "Done.")
    episode = await play_in(harness, Counter(), model)
    assert (episode.error.kind, episode.reward) == ("runtime", None)


@with_direct_tools
async def test_intercepts_rewrite_both_ways_and_keep_one_branch(harness, model):
    class Censored(Counter):
        @vf.intercept
        def hide(self, request):
            for message in request.messages:
                message.content = "[hidden]" if message.role == "tool" else message.content

        @vf.intercept
        def shout(self, response):
            response.message.content = response.message.text.upper() or None

    model.plays(calling(("add", {"n": 2}), ("add", {"n": 5})), "Done.")
    episode = await play_in(harness, Censored(), model, dialect="chat")
    [trace] = episode.traces
    assert (episode.error, trace.last_reply, trace.calls[-1].original.text) == (None, "DONE.", "Done.")
    assert [m["content"] for m in model.calls[1].messages if m["role"] == "tool"] == ["[hidden]"] * 2
    assert len(trace.branches) == 1


@pytest.mark.parametrize("harness", params(n for n in CONVERSING if "skills" in harness_class(n).supports))
async def test_a_skill_is_offered_without_its_evals(harness, model, tmp_path):
    skill = tmp_path / "knots"
    (skill / "evals").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: knots\ndescription: Ties a bowline.\n---\nMake a loop.\n")
    (skill / "evals/evals.json").write_text("{}")
    model.plays(shell(harness, "find /.vf -path '*knots*' -type f"), "Done.")
    await play_in(harness, Done(skills=[skill]), model)
    assert "Ties a bowline." in json.dumps(model.calls[0].body)
    [found] = [message["content"] for message in model.calls[1].messages if message["role"] == "tool"]
    assert ("knots/SKILL.md" in found, "evals" in found) == (True, False)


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


@pytest.mark.slow
@pytest.mark.parametrize("fetched_early", [False, True])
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
