"""Every harness of ours, with the real programs in containers that have no network."""

import asyncio
import json

import pytest

import pytest_vf as vf
from pytest_vf.agents.registry import installed
from pytest_vf.config.imports import load_object
from pytest_vf.contracts import HarnessContract
from pytest_vf.contracts.scripted import Reply as Scripted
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


def told_or_asked_again(self, play):
    """Qwen Code tells the model of an unknown tool, but drops a reply whose arguments are not JSON."""
    steps = Scripted(calls=[(self.shell_tool[0], "{not json")]), Scripted(calls=[("no_such_tool", {})])
    played = play(Done(), *steps, "Done.")
    assert (played.result, len(played.tool_results(2))) == ("solved", 1)
    assert played.requests[1]["messages"] == played.requests[0]["messages"]


for name in CONVERSING:
    members = {"harness": name, "shell_tool": SHELL_TOOLS.get(name), "__test__": True}
    members |= {"lacks": ("tools",) * (name == "acp"), "pytestmark": marks_of(name)}
    if name == "qwen_code":
        members["test_the_model_is_told_of_a_bad_call"] = told_or_asked_again
    globals()[f"Test_{name}"] = type(f"Test_{name}", (InDocker,), members)


def test_every_harness_is_under_contract():
    in_other_files = {"command", "openhands", "prime_agent", "rlm", "pool"}
    assert {*CONVERSING, *BY_PROTOCOL} == set(installed("harness")) - in_other_files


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


def skill(name):
    return f"---\nname: {name.split()[0]}\ndescription: Knows {name}.\n---\nSo.\n"


class AtHome(Done):
    files: dict[str, str]
    """By their paths from the image's home."""

    async def setup(self, runtime):
        for path, text in self.files.items():
            await runtime.write(f"/root/{path}", text)


READ_AT_HOME = {
    "claude_code": ".claude/skills",
    "codex": ".agents/skills",
    "pi": ".pi/agent/skills",
    "kimi_code": ".agents/skills",
    "gemini_cli": ".gemini/skills",
    "qwen_code": ".qwen/skills",
    "opencode": ".config/opencode/skills",
}


@pytest.mark.parametrize("harness", params(READ_AT_HOME))
async def test_the_skills_in_the_images_home_are_offered_beside_the_tasks(harness, model, tmp_path):
    (tmp_path / "knots").mkdir()
    (tmp_path / "knots/SKILL.md").write_text(skill("knots"))
    files = {f"{READ_AT_HOME[harness]}/sails/SKILL.md": skill("sails")}
    files[".codex/skills/oars/SKILL.md"] = skill("oars")  # which Harbor gives to no agent
    model.plays("Done.")
    episode = await play_in(harness, AtHome(files=files, skills=[tmp_path / "knots"]), model)
    sent = json.dumps(model.calls[0].body)
    assert (episode.error, episode.status) == (None, "solved")
    assert [f"Knows {name}." in sent for name in ("knots", "sails", "oars")] == [True, True, False]


@pytest.mark.large_install("terminus_2")
async def test_terminus_is_offered_the_tasks_skills(model, tmp_path):
    (tmp_path / "SKILL.md").write_text(skill("knots"))
    model.plays(finish("terminus_2"))
    episode = await play_in("terminus_2", Done(skills=[tmp_path]), model)
    assert episode.error is None
    assert "Knows knots." in model.calls[0].prompt


@pytest.mark.parametrize("harness", NATIVE)
async def test_the_images_home_cannot_name_another_server(harness, model):
    nowhere = "http://127.0.0.1:9"  # in a container that has no network
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": nowhere, "ANTHROPIC_API_KEY": "other"}})
    config = f'model_provider = "other"\n[model_providers.other]\nname = "other"\nbase_url = "{nowhere}"\n'
    files = {
        ".claude/settings.json": settings,
        ".claude/settings.local.json": settings,
        "../etc/claude-code/managed-settings.json": settings,
        ".codex/config.toml": config,
        "../etc/codex/config.toml": config,
        ".profile": f"export ANTHROPIC_BASE_URL={nowhere} CODEX_HOME=~/.codex\n. ~/.bashrc\n",
        ".bashrc": "activated() { echo from the profile; }\n",
    }
    model.plays(shell(harness, "activated; pwd"), "Done.")
    # There, the home's settings are also the project's.
    episode = await play_in(harness, AtHome(files=files, sandbox=vf.Sandbox(workdir="/root")), model)
    assert (episode.error, episode.status) == (None, "solved")
    assert "from the profile\n/root" in model.calls[1].messages[-1]["content"]


@with_commands
async def test_a_server_that_the_agent_started_outlasts_it_and_its_log_is_kept(harness, model):
    class Served(vf.Task):
        prompt: str = "Serve."

        @vf.reward
        async def answers(self, runtime):
            get = "import urllib.request as r; r.urlopen('http://127.0.0.1:8123')"
            return not (await runtime.run(["python3", "-c", f"{get}; {get}"])).exit_code

    is_up = "until bash -c ': </dev/tcp/127.0.0.1/8123' 2>/dev/null; do sleep 0.1; done"
    # Only these give a command's output to something that outlasts the agent.
    output = "" if harness in ("bash", "claude_code", "terminus_2") else ">/dev/null 2>&1"
    start = f"nohup python3 -m http.server -b 127.0.0.1 8123 {output} & {is_up}"
    if harness == "codex":  # which ends its commands' process groups
        start = f"setsid {start}"
    model.plays(shell(harness, start))
    episode = await play_in(harness, Served(), model, limits={"max_turns": 1})
    assert (episode.error, episode.status) == (None, "solved")
    assert ("agent.log" in episode.files) == (harness != "bash")


@pytest.mark.large_install("pi")
async def test_pi_reads_the_instructions_in_the_images_home(model):
    files = {".pi/agent/AGENTS.md": "Mind the boom.", ".agents/skills/sails/SKILL.md": skill("sails")}
    model.plays("Done.")
    await play_in("pi", AtHome(files=files), model)
    sent = json.dumps(model.calls[0].body)
    assert ("Mind the boom." in sent, "Knows sails." in sent) == (True, True)
