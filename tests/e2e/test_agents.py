import asyncio
import re
import shutil
import sys
from xml.etree import ElementTree

import pytest

from pytest_vf.tasks.benchmarks import installed_benchmarks
from support import sandboxes
from support.model_server import Reply, error
from support.project import REPO

THREE_ROLES = """
import pytest_vf as vf

class Talk(vf.Task):
    async def run(self, agent: vf.Agent, user: vf.Agent):
        await vf.simulate_user(self, agent, user, "Curious.", max_turns=2)

    @vf.reward
    async def helpful(self, trace, judge: vf.Agent):
        return await vf.judges.reference(judge, self.prompt, trace.last_reply, "{answer}")

class Talks(vf.Taskset):
    def load(self):
        return [Talk(id=n, prompt=f"Question {{n}}") for n in range(3)]
"""
ROLES = ("--vf-set=agents.user.model=user", "--vf-set=agents.judge.model=judge")


def speak(call):
    return (
        "<verdict>yes</verdict>" if call.body["model"].startswith("judge") else f"{call.body['model']} speaks"
    )


def called(model):
    names, model.calls = sorted(call.body["model"] for call in model.calls), []
    return names


def test_three_roles_are_resumed_replayed_and_rescored(project, model):
    project.write("taskset.py", THREE_ROLES.format(answer="a"))
    assert "agents.judge.model" in project.run(*model.flags, code=4).out
    assert "Did you mean 'judge'" in project.run(*model.flags, "--vf-set=agents.jduge.model=j", code=4).out
    model.script = lambda call: (
        error(400) if call.body["model"] == "judge" and "n 1" in call.prompt else speak(call)
    )
    run = project.run(*model.flags, *ROLES, "--vf-out=run", code=1)
    assert run.by_task["1"]["error"]["kind"] == "judge"

    model.script, model.calls = speak, []
    assert project.run("--vf-rescore=run").cell["solved"] == 3
    assert called(model) == ["judge"]
    assert (
        "agents.judge.model was 'judge'"
        in project.run("--vf-resume=run", "--vf-set=agents.judge.model=j", code=4).out
    )
    project.run("--vf-resume=run")
    assert called(model) == ["judge", "scripted", "scripted", "user"]
    assert (run.cell["usage"]["input_tokens"], run.cell["role_usage"]["judge"]["input_tokens"]) == (60, 30)

    for flags in ((), (*ROLES, model.flags[1])):
        replayed = project.run("--vf-model=replay:run", "--vf-baseline=run", *flags)
        assert (replayed.cell["scores"], called(model)) == (run.cell["scores"], [])
    other = project.run("--vf-rescore=run", "--vf-set=agents.judge.model=judge2")
    assert called(model) == ["judge2"] * 3
    assert other.cell["scorer"] != run.cell["scorer"]

    project.write("taskset.py", THREE_ROLES.format(answer="b"))
    assert "No reply to this request is recorded" in project.run("--vf-model=replay:run", code=1).out
    project.run("--vf-rescore=run")
    assert called(model) == ["judge"] * 3


def test_no_state_crosses_between_200_episodes_in_flight(project, model):
    task = """
        total: int = 0

        @vf.tool
        def add(self, n: int):
            self.total += n
            return self.total
    """
    project.echoes(200, task=task)
    project.write(
        "agent.py",
        """
        import json, aiohttp

        async def over_mcp(prompt, client, mcp_url):
            for _ in range(2):
                await client.responses.create(model="m", input=prompt)
                params = {"name": "add", "arguments": {"n": int(prompt)}}
                body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
                async with aiohttp.request("POST", mcp_url, json=body) as reply:
                    total = (await reply.json())["result"]["content"][0]["text"]
            return int(total) // 2
        """,
    )
    everyone = asyncio.Barrier(200)

    async def script(call):
        await everyone.wait()
        if call.turn < 2:
            return Reply(calls=[("add", {"n": int(call.prompt)})])
        return str(int(call.messages[-1]["content"]) // 2)

    model.script = script
    for harness in ("null", "agent.py:over_mcp"):
        run = project.run(*model.flags, "--vf-concurrency=200", f"--vf-harness={harness}")
        assert run.cell["solved"] == 200


OWN_AGENT = """
import sys
from openai import OpenAI

def answer(client, prompt):
    messages = [{"role": "user", "content": prompt}]
    reply = client.chat.completions.create(model="gpt-4o", messages=messages, seed=7)
    return reply.choices[0].message.content.removeprefix("So: ")

def by_address(prompt, base_url, api_key):
    return answer(OpenAI(base_url=base_url, api_key=api_key), prompt)

def broken(client):
    raise KeyError("oops")

if __name__ == "__main__":
    print(answer(OpenAI(), sys.argv[1] if sys.argv[1:] else sys.stdin.read()))
"""
COMMAND = ("-m", "command and subprocess", "--vf-set=harnesses.command.reply=stdout")


@pytest.mark.parametrize(
    "flags",
    [
        ["--vf-harness=my-agent.py:answer"],
        ["--vf-harness=my-agent.py:by_address", "-n", "2"],
        [*COMMAND, f"--vf-set=harnesses.command.command={sys.executable} my-agent.py"],
        [*COMMAND, f"--vf-set=harnesses.command.command={sys.executable} my-agent.py {{prompt}}"],
    ],
)
def test_an_agent_on_the_openai_sdk_is_evaluated_unchanged(project, model, flags):
    project.echoes(2)
    project.write("my-agent.py", OWN_AGENT)
    model.script = lambda call: f"So: {call.prompt}"
    assert project.run(*model.flags, *flags, "--vf-set=system_prompt=Be brief.").cell["solved"] == 2
    body = model.calls[0].body
    assert (body["model"], body["seed"], body["messages"][0]["content"]) == ("scripted", 7, "Be brief.")


def test_a_functions_id_can_be_pasted_and_its_crash_is_not_a_score(project, model):
    project.echoes(2)
    project.write("my-agent.py", OWN_AGENT)
    run = project.run("taskset.py::Echoes[t1-subprocess-my-agent.py:broken]", *model.flags, code=1)
    assert [episode["error"]["kind"] for episode in run.episodes] == ["harness"]
    assert "Did you mean 'answer'" in project.run(*model.flags, "--vf-harness=my-agent.py:answr", code=4).out


OWN_TYPE = """
from dataclasses import dataclass

@dataclass
class Answer:
    text: str
"""


@pytest.mark.parametrize("folder", ["src", "python-packages", "lib/site-packages"])
def test_a_functions_own_type_is_scored_wherever_its_file_is(project, model, folder):
    project.echoes(1)
    project.write(f"{folder}/answers.py", OWN_TYPE)
    project.write(
        "agent.py",
        f"""
        import sys
        sys.path.append({str(project.path / folder)!r})
        from answers import Answer

        def answer(prompt, client):
            client.responses.create(model="any", input=prompt)
            return Answer("mine")
        """,
    )
    [episode] = project.run(*model.flags, "--vf-harness=agent.py:answer").episodes
    assert episode["traces"][0]["answer"] == '{"text": "mine"}'


RETURNS_RESPONSES = """
import anthropic, openai
from google import genai

def answer(prompt, client, base_url, api_key):
    asked = {"model": "any", "messages": [{"role": "user", "content": prompt}]}
    claude = anthropic.Anthropic(base_url=base_url, api_key=api_key)
    gemini = genai.Client(api_key=api_key, http_options={"base_url": base_url.removesuffix("/v1")})

    def read_to_its_end(stream):
        list(stream)
        return stream

    def with_a_handle():
        response = client.chat.completions.create(**asked)
        response.handle = object()
        return response

    return [
        lambda: client.chat.completions.create(**asked),
        lambda: client.chat.completions.create(**asked).choices[0].message,
        lambda: client.chat.completions.parse(**asked),
        lambda: client.responses.create(model="any", input=prompt),
        lambda: read_to_its_end(client.chat.completions.create(**asked, stream=True)),
        lambda: claude.messages.create(**asked, max_tokens=9),
        lambda: claude.beta.messages.create(**asked, max_tokens=9).content[0],
        lambda: gemini.models.generate_content(model="any", contents=prompt),
        with_a_handle,
    ][int(prompt)]()

def unreadable(prompt, client):
    client.responses.create(model="any", input=prompt)
    return object()
"""


def test_only_an_sdks_response_stands_for_the_models_last_message(project, model):
    project.echoes(9)
    project.write("agent.py", RETURNS_RESPONSES)
    assert project.run(*model.flags, "--vf-harness=agent.py:answer").cell["solved"] == 9
    run = project.run(*model.flags, "--vf-harness=agent.py:unreadable", "--vf-tasks=1", code=1)
    assert "JSON cannot hold" in run.episodes[0]["error"]["message"]


@pytest.mark.parametrize("name", ["messages", "state"])
def test_a_default_for_messages_or_state_is_refused(project, name):
    project.echoes(1)
    project.write("agent.py", f"def answer(prompt, {name}=None): return prompt")
    assert f"gives `{name}` a default" in project.run("--vf-harness=agent.py:answer", code=4).out


def test_a_command_runs_in_a_container_unless_the_host_is_named(project, model):
    sandboxes.engine()
    project.echoes(1)
    project.write(
        "agent.py",
        """
        import json, os, sys, urllib.request as web
        body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": sys.stdin.read()}]}
        headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
        url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
        web.urlopen(web.Request(url, json.dumps(body).encode(), headers))
        """,
    )
    command = "--vf-set=harnesses.command.command=python3 agent.py"
    cell = project.run(*model.flags, "-m", "command", command, sandboxes.IMAGE_FLAG).cell
    assert (cell["runtime"], cell["solved"]) == ("docker", 1)


def test_a_group_is_one_item_and_is_scored_whole_or_not_at_all(project, model):
    task = """
        @vf.group_reward
        def first(self, traces):
            return [trace is traces[0] for trace in traces]
    """
    project.echoes(2, task=task)
    flags = (*model.flags, "--vf-rollouts=3", "--vf-concurrency=1")
    assert project.collect(*flags).ids == ["Echoes[t0-subprocess-null]", "Echoes[t1-subprocess-null]"]
    model.script = lambda call: error(400) if call.number == 4 else call.prompt
    run = project.run(*flags, "--vf-out=run", code=1)
    assert [episode["reward"] for episode in run.episodes] == [2, 1, 1, None, None, None]
    project.run("--vf-resume=run", "-n", "2")
    assert [episode["reward"] for episode in run.episodes] == [2, 1, 1] * 2
    rescored = project.run("--vf-rescore=run", "--vf-set=rewards.first.weight=3")
    assert (rescored.cell["scores"]["t1"]["rewards"], len(model.calls), model.peak) == ([4, 1, 1], 9, 1)


@pytest.mark.parametrize(("concurrency", "at_once"), [(8, 4), (3, 3)])
def test_a_groups_rollouts_play_side_by_side(project, model, concurrency, at_once):
    task = """
        def setup(self, tmp_path_factory): ...

        @vf.group_reward
        def first(self, traces):
            return [trace is traces[0] for trace in traces]
    """

    async def once_all_have_asked(call):
        while len(model.calls) < at_once:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        return call.prompt

    project.echoes(1, task=task)
    model.script, model.latency = once_all_have_asked, 0.1
    run = project.run(*model.flags, "--vf-rollouts=4", f"--vf-concurrency={concurrency}", "--junitxml=j.xml")
    assert (model.peak, run.cell["scores"]["t0"]["rewards"]) == (at_once, [2, 1, 1, 1])
    [item] = ElementTree.parse(project.path / "j.xml").iter("testcase")
    lengths = [episode["timing"]["total"] for episode in run.episodes]
    assert max(lengths) - 0.01 <= float(item.get("time")) < sum(lengths)


def test_config_adds_and_reweights_rewards(project, model):
    project.echoes(2)
    project.write("more.py", "def odd(task, trace):\n    return int(task.prompt) % 2")
    project.write(
        "r.toml", '[rewards]\ncorrect.weight = 0.5\nodd = {function = "more.py:odd", weight = -0.25}'
    )
    plain, run = project.run(*model.flags), project.run(*model.flags, "--vf-config=r.toml")
    assert [run.by_task[task]["reward"] for task in ("t0", "t1")] == [0.5, 0.25]
    assert (run.cell["reward_range"], run.cell["solved"]) == ([-0.25, 0.5], 1)
    assert run.cell["scorer"] != plain.cell["scorer"]
    assert (
        "Did you mean 'correct'" in project.run(*model.flags, "--vf-set=rewards.corect.weight=2", code=4).out
    )


def test_validation_fails_each_task_that_cannot_be_trusted(project):
    project.write(
        "taskset.py",
        """
        import pytest_vf as vf

        class Sum(vf.Task):
            answer: int
            def solve(self): return sum(map(int, self.prompt.split("+")))
            @vf.reward
            def correct(self, trace): return vf.scoring.same_number(trace.last_reply, self.answer)

        class Generous(Sum):
            def correct(self, trace): return 1

        class Brittle(Sum):
            def correct(self, trace): return int(trace.last_reply) == self.answer

        class Sums(vf.Taskset):
            def load(self):
                yield Sum(id="good", prompt="1+2", answer=3)
                yield Sum(id="typo", prompt="1+2", answer=4)
                yield Generous(id="generous", prompt="1+2", answer=3)
                yield Brittle(id="brittle", prompt="1+2", answer=3)
        """,
    )
    run = project.run("--vf-validate", code=1)
    assert "3 failed, 1 valid" in run.out
    causes = {name: e["error"]["message"][:21] for name, e in run.by_task.items() if e["error"]}
    assert causes == {
        "typo": "solve does not solve ",
        "generous": "Doing nothing solves ",
        "brittle": "When the agent does n",
    }


def test_every_example_validates_and_replays(project):
    sandboxes.engine()
    shutil.copytree(
        REPO / "environments",
        project.path / "environments",
        ignore=shutil.ignore_patterns(*installed_benchmarks(), "support_bot", "web_service"),
    )
    shutil.copytree(REPO / "environments/gsm8k", project.path / "gsm8k")
    validated = project.run("--vf-validate", "--vf-set=tasksets.Gsm8k.split=sample", sandboxes.IMAGE_FLAG)
    assert not re.search("skipped|has no `solve`", validated.out)
    run = project.run("environments", sandboxes.IMAGE_FLAG)
    means = {cell["taskset"]: round(cell["mean"], 2) for cell in run.summary["cells"]}
    assert len(means) == len(list(project.path.glob("environments/*/taskset.py")))
    assert {name: mean for name, mean in means.items() if mean < 1} == {"ReverseText": 0.66, "Wordle": 0.62}
    assert "Compaction: branches 2" in run.out
    golf = project.run("environments/code_golf", "--vf-rollouts=3", sandboxes.IMAGE_FLAG)
    assert golf.cell["scores"]["double"]["rewards"] == [1, 0.75, 0]


def test_one_recording_gives_one_reward_under_every_harness(project):
    sandboxes.engine()
    shutil.copytree(REPO / "environments/scratchpad", project.path / "scratchpad")
    run = project.run("-m", "null or bash or codex or claude_code", sandboxes.IMAGE_FLAG)
    assert [cell["solved"] for cell in run.summary["cells"]] == [2] * 4
