"""Providers of the user's own, LiteLLM, a real llama-server, and other people's environments."""

import socket

import pytest

from support import sandboxes
from support.apps import QUICK
from support.faults import FAULTS
from support.model_server import ModelServer, Reply, error
from support.project import blocks, wait_until
from support.tokens import llama_server, named


def test_two_servers_in_one_run_with_a_secret_header_that_a_resume_sends_again(project, model, monkeypatch):
    token = "tok-7fQ2xM9bLw41ZpR8"
    project.echoes(2)
    with ModelServer() as gateway:
        config = blocks("docs/reference/providers.md", "toml")[0].replace("X-Gateway-Auth", "Proxy-Token")
        config = config.replace("http://localhost:8000/v1", model.url)
        project.write("two.toml", config.replace("https://gateway.example/v1", gateway.url))
        monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-these-servers")
        monkeypatch.setenv("GATEWAY_KEY", "dummy")
        assert "set the variable GATEWAY_TOKEN" in project.run("--vf-config=two.toml", code=4).out
        monkeypatch.setenv("GATEWAY_TOKEN", token)
        gateway.script = lambda call: error(400, f"Bad: {token}") if call.number == 0 else call.prompt
        run = project.run("--vf-config=two.toml", "-n", "2", code=1)
        project.run(f"--vf-resume={run.folder}")
    assert [(cell["model"], cell["solved"]) for cell in run.summary["cells"]] == [
        ("lab:qwen3-8b", 2),
        ("gateway:gpt-4o", 2),
    ]
    assert {(call.body["model"], "authorization" in call.http.headers) for call in model.calls} == {
        ("qwen3-8b", False)
    }
    sent = {
        (call.dialect, *map(call.http.headers.get, ("authorization", "x-team", "proxy-token")))
        for call in gateway.calls
    }
    assert (len(gateway.calls), sent) == (3, {("responses", "Bearer dummy", "evals", f"Bearer {token}")})
    assert not any(token in text for text in (run.out, *(path.read_text() for path in run.folder.iterdir())))


def test_what_a_translation_loses_is_in_the_summary_once(project, provider):
    project.write("app.py", QUICK["openai"].replace('model="small"', 'model="small", seed=7'))
    case = "@pytest.mark.vf_eval(rollouts=4)\ndef test_it():\n    assert answer('x') == 'x'"
    project.write("test_app.py", f"import pytest\nfrom app import answer\n{case}")
    out = project.run("-q", "-n", "2", "--vf-set=model_map.small=anthropic:other").out
    assert out.count("WARNING: anthropic:other cannot take all that the agent asks for") == 1
    assert "is called without seed." in out


ADDING = """
import pytest_vf as vf

class Adding(vf.Task):
    total: int = 0

    @vf.tool
    def add(self, n: int) -> int:
        self.total += n
        return self.total

    @vf.reward
    def reached(self):
        return self.total == 12

class Sums(vf.Taskset):
    def load(self):
        return [Adding(prompt="Add 12.")]
"""


def as_bedrock(block, reason):
    usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
    return {
        "output": {"message": {"role": "assistant", "content": [block]}},
        "stopReason": reason,
        "usage": usage,
    }


@pytest.mark.parametrize(
    ("name", "stream"),
    [("anthropic/claude-haiku-4-5", True), ("openai/gpt-4o", True), ("bedrock/amazon.nova-pro-v1:0", False)],
)
@pytest.mark.large_install("litellm")
def test_two_turns_through_litellm_with_our_retries(project, provider, monkeypatch, name, stream):
    python = named("APPS_PYTHON")
    aws = {
        "ACCESS_KEY_ID": "dummy",
        "SECRET_ACCESS_KEY": "dummy",
        "REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }
    for variable, value in (aws | {"BEDROCK_RUNTIME_ENDPOINT": provider.url.removesuffix("/v1")}).items():
        monkeypatch.setenv(f"AWS_{variable}", value)
    turns = [Reply(calls=[("add", {"n": 12})], reasoning="Hm."), "Done."]
    if "bedrock" in name:
        call = {"toolUse": {"toolUseId": "t1", "name": "add", "input": {"n": 12}}}
        turns = [as_bedrock(call, "tool_use"), as_bedrock({"text": "Done."}, "end_turn")]
    provider.plays(FAULTS["ends in its text" if stream else "503"], *turns)
    project.write("taskset.py", ADDING)
    command = [python, "-m", "pytest", f"--vf-model=litellm:{name}", f"--vf-set=provider.stream={stream}"]
    [trace] = project.run(command=command).episodes[0]["traces"]
    assert ([call["attempts"] for call in trace["calls"]], len(provider.calls)) == ([2, 1], 3)
    assert (trace["nodes"][-1]["message"]["content"], trace["usage"]["input_tokens"]) == ("Done.", 20)
    assert trace["usage"]["cost"] > 0
    assert "anthropic" not in name or "sealed" in str(provider.calls[2].body)
    assert "bedrock" not in name or provider.calls[0].http.headers["authorization"].startswith("AWS4")
    provider.plays(lambda _: error(400, "prompt is too long: 9 tokens > 8 maximum"))
    assert project.run(command=command).episodes[0]["traces"][0]["stop_condition"] == "context_length"


@pytest.mark.large_install("litellm")
def test_an_app_cannot_tell_litellm_where_to_send_the_key(project, provider):
    with ModelServer() as other:
        asked = f'model="small", extra_body={{"api_base": "{other.url}"}}'
        project.write("app.py", QUICK["openai"].replace('model="small"', asked))
        case = "@pytest.mark.vf_eval\ndef test_it(trace):\n    assert answer('x') and len(trace.calls) == 1"
        project.write("test_app.py", f"import pytest\nfrom app import answer\n{case}")
        run = project.run(command=[named("APPS_PYTHON"), "-m", "pytest", "--vf-model=litellm:openai/gpt-4o"])
    assert (other.calls, "called without api_base" in run.out) == ([], True)


TWO_TURNS = """
import pytest_vf as vf

class Capitals(vf.Task):
    async def run(self, agent):
        async with agent.chat() as chat:
            await chat.say(self.prompt)
            await chat.say("And what is the capital of Italy?")

    @vf.reward
    def knows(self, trace):
        return vf.check.contains(" ".join(m.text for m in trace.messages), ["Paris", "Rome"])

class Geography(vf.Taskset):
    def load(self):
        question = "What is the capital of France?"
        return [Capitals(id="short", prompt=question), Capitals(id="long", prompt=question * 200)]
"""


@pytest.mark.large_install("llama.cpp")
def test_two_streamed_turns_on_a_real_llama_server(project):
    project.write("taskset.py", TWO_TURNS)
    settings = [
        f"--vf-set={one}"
        for one in ("provider.stream=true", "sampling.temperature=0", "sampling.max_tokens=40")
    ]
    with llama_server(project.path) as origin:
        for dialect in ("chat", "responses", "messages"):
            run = project.run(
                "--vf-model=smol", f"--vf-base-url={origin}/v1", f"--vf-dialect={dialect}", *settings
            )
            [short], [long] = (run.by_task[name]["traces"] for name in ("short", "long"))
            first, second = (call["usage"]["input_tokens"] for call in short["calls"])
            assert (run.by_task["short"]["status"], 0 < first < second) == ("solved", True)
            assert long["stop_condition"] == "context_length"


WITH_A_SERVER = """
import sys
from importlib.metadata import version
import pytest_vf as vf

assert version("mcp").startswith("1.")

class Lookup(vf.Task):
    server: vf.McpServer

    @vf.reward
    def found(self, trace):
        return [m.text for m in trace.messages if m.role == "tool"][0] == "24" and trace.messages[-2].is_error

class Lookups(vf.Taskset):
    def load(self):
        started = vf.McpServer(command=[sys.executable, "FOLDER/server.py", "stdio"])
        return [Lookup(prompt="x", server=one) for one in (started, vf.McpServer(url="http://127.0.0.1:PORT/mcp"))]
"""
MCP_SERVER = """
import sys
from mcp.server.fastmcp import FastMCP

server = FastMCP(port=PORT)

@server.tool()
def double(n: int) -> int:
    return 2 * n

server.run(sys.argv[1])
"""


@pytest.mark.large_install("crewai")
def test_tools_work_beside_crewai_on_mcp_1(project, model):
    pytest_there = [python := named("CREWAI_PYTHON"), "-m", "pytest", *model.flags]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    project.write("server.py", MCP_SERVER.replace("PORT", port))
    server = project.start(command=[python, "server.py", "streamable-http"])
    wait_until(lambda: "running on" in server.stdout.readline())
    project.write("taskset.py", WITH_A_SERVER.replace("PORT", port).replace("FOLDER", str(project.path)))
    model.script = lambda call: (
        "Done." if call.turn else Reply(calls=[("double", {"n": 12}), ("double", {"n": "x"})])
    )
    assert project.run(command=[*pytest_there, "-m", "subprocess"]).cell["solved"] == 2

    sandboxes.engine()
    project.write("taskset.py", ADDING)
    model.script = lambda call: "Done." if call.turn else Reply(calls=[("mcp__vf__add", {"n": 12})])
    in_docker = ("-m", "docker and claude_code", f"--vf-set=runtimes.docker.image={sandboxes.PYTHON}")
    assert project.run(command=[*pytest_there, *in_docker]).cell["solved"] == 1
