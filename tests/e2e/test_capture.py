"""An unchanged app's model calls land in their own episodes."""

import asyncio
import json
import os
import re
import shutil

import pytest
from aiohttp import web

from support import apps, wire
from support.model_server import ModelServer, Reply, error
from support.project import REPO, blocks

EVERY_CASE = """
import pytest
from app import answer

@pytest.mark.vf_eval(overlap={overlap})
@pytest.mark.parametrize("number", range({size}))
{kind} test_it(number, trace):
    assert ({wait}answer(f"q{{number}}")) == f"q{{number}}"
    assert [call.requested_model for call in trace.calls] == ["small"]
    assert (trace.last_reply, trace.messages[-2].text) == (f"q{{number}}",) * 2
"""
APPS = [
    pytest.param(name, marks=[pytest.mark.large_install(name)] * (name in apps.FRAMEWORKS))
    for name in apps.QUICK | apps.FRAMEWORKS
]


def with_frameworks(*args):
    python = os.environ.get("APPS_PYTHON") or pytest.skip("APPS_PYTHON names no Python with the frameworks")
    return [python, "-m", "pytest", *args]


def write_app(project, name, size, overlap=True):
    source = (apps.QUICK | apps.FRAMEWORKS)[name]
    kind, wait = ("async def", "await ") if "async def answer" in source else ("def", "")
    project.write("app.py", source)
    project.write("test_app.py", EVERY_CASE.format(size=size, overlap=overlap, kind=kind, wait=wait))


def run_app(project, name, *flags):
    project.may_fork = "pool" not in name  # that app imports its SDK during an episode
    return project.run(*flags) if name in apps.QUICK else project.run(command=with_frameworks(*flags))


@pytest.mark.parametrize("name", APPS)
def test_200_overlapped_episodes_each_get_their_own_call(project, provider, name):
    write_app(project, name, 200)
    provider.latency = 0.3
    run = run_app(project, name, "-q", "--vf-concurrency=200")
    assert (run.cell["solved"], run.cell["model"], len(provider.calls)) == (200, "app", 200)
    assert provider.peak > 5
    assert {call.http.headers.get("x-api-key", "dummy") for call in provider.calls} == {"dummy"}


@pytest.mark.parametrize("name", APPS)
def test_another_model_answers_in_another_dialect_and_never_gets_the_apps_key(
    project, provider, name, monkeypatch
):
    write_app(project, name, 3)
    monkeypatch.setenv("OTHER_KEY", "other")
    dialect = "chat" if "anthropic" in (apps.QUICK | apps.FRAMEWORKS)[name] else "messages"
    with ModelServer() as other:
        run = run_app(project, name, *other.flags, f"--vf-dialect={dialect}", "--vf-api-key-env=OTHER_KEY")
    assert (run.cell["solved"], provider.calls, len(other.calls)) == (3, [], 3)
    assert not any("dummy" in str(call.http.headers) for call in other.calls)
    assert ("vf: scripted replaces small" in run.out, "scripted replaced small." in run.out) == (True, True)


def eval_test(project, body, marker="", app="openai"):
    project.write("app.py", apps.QUICK[app])
    head = "import json, pytest, openai, requests, os\nfrom app import *\n"
    lines = "".join(f"    {line}\n" for line in project.write("body.txt", body).read_text().splitlines())
    project.write("test_app.py", f"{head}@pytest.mark.vf_eval({marker})\ndef test_it(trace):\n{lines}")


def test_the_app_gets_what_the_provider_sent_and_a_stream_as_it_comes(project, provider):
    first_read = project.path / "first"

    async def script(call):
        whole, stream = wire.chat(Reply("ab", calls=[("find", {"n": 1})]), 0)
        if not call.body.get("stream"):
            reply = web.json_response(whole | {"vendor": 7}, headers={"x-request-id": "r1"})
            reply.enable_compression()
            return reply
        await (reply := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(call.http)
        for event in stream:
            await reply.write(f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode())
            while not first_read.exists():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return reply

    provider.script = script
    eval_test(
        project,
        """
        asked = dict(model="small", messages=[{"role": "user", "content": "x"}])
        reply = client.chat.completions.create(**asked)
        assert (reply.vendor, reply._request_id) == (7, "r1")
        for _ in client.chat.completions.create(**asked, stream=True):
            open("first", "w").close()
        assert [(call.name, call.arguments) for call in trace.tool_calls] == [("find", '{"n": 1}')] * 2
        os.remove("first")
        with client.chat.completions.create(**asked, stream=True) as left:
            next(left)
        """,
    )
    [episode] = project.run().episodes
    assert [call["finish_reason"] for call in episode["traces"][0]["calls"]] == ["tool_calls"] * 2 + [
        "abandoned"
    ]


@pytest.mark.parametrize(
    ("replies", "status"),
    [
        ([lambda _: error(500, retry_after_ms=1), "x"], "solved"),
        ([lambda _: error(500, retry_after_ms=1)], "error"),
        ([lambda _: web.Response(text="<html>")], "error"),
        ([lambda _: error(400, "This model's maximum context length is 9 tokens.")], "solved"),
    ],
    ids=["retried", "swallowed", "no reply", "too long"],
)
def test_a_providers_fault_is_an_error_unless_a_retry_succeeds(project, provider, replies, status):
    provider.plays(*replies)
    eval_test(project, "try:\n    answer('x')\nexcept Exception:\n    pass", "min_reward=0")
    run = project.run(code=int(status == "error"))
    assert run.episodes[0]["status"] == status
    assert ("provider error: small at 127.0.0.1" in run.out) == (status == "error")


def test_an_unknown_model_api_is_counted_and_other_traffic_is_not_mentioned(project, provider):
    with ModelServer() as elsewhere:
        eval_test(
            project,
            f"""
            base = "{elsewhere.url}"
            assert requests.post(base + "/other/gemini:generateContent?key=k", json=dict(contents=[])).ok
            assert requests.post(base + "/other/channels/1/messages", json=dict(text="hello")).json()["echo"]
            answer("x")
            """,
        )
        run = project.run("--vf-set=gate.max_mean_tokens=99", code=1)
    assert re.search(r"1 call to [\d.:]+/v1/other/gemini:generateContent was not recorded", run.out)
    assert (run.cell["solved"], "channels" in run.out, run.gate["verdict"]) == (1, False, "incomplete")


def test_the_apps_key_reaches_no_record_or_output(project, provider, monkeypatch):
    monkeypatch.setenv("OWN_KEY", key := "sk-proj-4fQ9xT2LmZ8vB1nK")
    provider.plays(f"\x1b[2J {key}")
    eval_test(
        project, "client.api_key = os.environ['OWN_KEY']\ntrace.output = reply = answer('x')\nassert 0, reply"
    )
    run = project.run("-l", "--junitxml=junit.xml", code=1)
    written = [path.read_text() for path in (*run.folder.iterdir(), project.path / "junit.xml")]
    assert not any(key in text or "\x1b" in text for text in (run.out, *written))


WORKER = """
import queue, threading
work = queue.Queue()
def serve():
    while True:
        question, replies = work.get()
        try:
            replies.put(answer(question))
        except Exception:
            replies.put(None)
direct, thread = answer, threading.Thread(target=serve, daemon=True)
def through_a_worker(question):
    with lock:
        thread.ident or thread.start()
    work.put((question, replies := queue.Queue()))
    return replies.get()
lock = threading.Lock()
"""


@pytest.mark.parametrize("started", ["at import", "in an episode"])
def test_a_call_that_cannot_be_attributed_is_an_error_when_overlapped(project, provider, started):
    source = apps.QUICK["openai"].replace("OpenAI()", "OpenAI(max_retries=0)") + WORKER
    project.write("app.py", source + "thread.start()" * (started == "at import"))
    test = "import pytest, app\n@pytest.mark.vf_eval(overlap={})\n@pytest.mark.parametrize('n', range(4))\n"
    test += "def test_it(n, trace): app.through_a_worker(str(n))"
    project.write("test_app.py", test.format(True))
    run = project.run(code=1)
    assert (run.cell["errors"] > 0, "overlap=False" in run.out) == (True, True)
    project.write("test_app.py", test.format(False))
    replies = [episode["traces"][0]["nodes"][-1]["message"]["content"] for episode in project.run().episodes]
    assert replies == list("0123")


def test_plain_tests_see_no_patch_and_a_plain_run_no_import(project, provider):
    eval_test(project, "answer('x')")
    plain = """
        import threading, httpx2, requests
        before = httpx2.Client.send, requests.Session.send, threading.Thread.start
        def test_plain(): assert before == (httpx2.Client.send, requests.Session.send, threading.Thread.start)
    """
    for name in ("test_a.py", "test_z.py"):
        project.write(name, plain)
    assert "3 passed" in project.run().out
    project.write(
        "test_bare.py",
        "import sys\ndef test_it(): assert not {'httpx2', 'requests', 'aiohttp'} & {*sys.modules}",
    )
    project.may_fork = False
    project.run("test_bare.py")


@pytest.mark.large_install("the apps' frameworks")
def test_respx_vcrpy_and_autoevals(project, provider):
    provider.script = lambda call: (
        Reply(calls=[("select_choice", {"reasons": "", "choice": "C"})]) if "tools" in call.body else "x"
    )
    project.write("app.py", apps.FRAMEWORKS["httpx"])
    project.write(
        "test_app.py",
        """
        import autoevals, httpx, pytest, respx, vcr
        from app import answer
        MOCKED = {"choices": [{"message": {"content": "mocked"}, "finish_reason": "stop"}]}

        @pytest.mark.vf_eval
        def test_metric(judge, score):
            reply = answer("x")
            with judge.capture():
                score("factual", autoevals.Factuality(model="grader").eval(reply, "x", input="q").score)

        @pytest.mark.parametrize("_", [0, pytest.param(1, marks=pytest.mark.vf_eval), 2])
        @respx.mock
        def test_respx(_):
            respx.post().mock(httpx.Response(200, json=MOCKED))
            assert answer("x") == "mocked"

        @pytest.mark.parametrize("_", [0, pytest.param(1, marks=pytest.mark.vf_eval), 2])
        def test_vcr(_):
            with vcr.use_cassette("cassette.yaml"):
                assert answer("x") == "x"
        """,
    )
    run = project.run(command=with_frameworks())
    assert ("7 passed" in run.out, len(provider.calls)) == (True, 3)
    app, judge = run.by_task["test_metric"]["traces"]
    assert (
        len(app["calls"]),
        judge["calls"][0]["model"],
        run.cell["role_usage"]["judge"]["input_tokens"],
    ) == (1, "grader", 10)
    assert run.by_task["test_respx[1]"]["traces"][0]["nodes"][-1]["message"]["content"] == "mocked"


def test_the_support_bot_and_two_models_for_its_writer(project, provider):
    shutil.copytree(REPO / "environments/support_bot", project.path / "bot")
    provider.script = apps.support_agent
    run = project.run("bot", "--vf-out=old")
    assert (run.cell["taskset"], run.cell["solved"], "8 passed" in run.out) == ("support_bot", 8, True)
    calls = run.by_task["test_policy[refund]"]["traces"][0]["calls"]
    assert [(call["model"], call["node"] is None) for call in calls] == [
        ("gpt-4o-mini", False),
        ("text-embedding-3-small", True),
        ("claude-haiku-4-5", False),
    ]
    assert "support_bot" in project.vf("show")
    project.vf("view", "--out=page.html")
    assert project.vf("export", "--as=recording").count("\n") == 8
    project.write("maps.toml", blocks("docs/how-to/eval-tests.md", "toml")[0])
    more = ("--vf-set=variants.other.model_map.claude-haiku-4-5=openai:weak", "--vf-min-reward=0.2")
    run = project.run("bot", "--vf-config=maps.toml", *more, "--vf-set=model_map.gpt-4.1=openai:x")
    assert [(cell["variant"], cell["solved"]) for cell in run.summary["cells"]] == [
        ("as_written", 8),
        ("other", 2),
    ]
    assert ("weak replaced claude-haiku-4-5." in run.out, "model_map names 'gpt-4.1'" in run.out) == (
        True,
        True,
    )
    provider.calls.clear()
    assert (
        project.run(
            "bot", "--vf-model=replay:old", "--vf-set=model_map.text-embedding-3-small=openai:e"
        ).cell["solved"]
        == 8
    )
    assert (provider.calls, provider.embeddings[-1]["model"]) == ([], "e")


def test_the_starter_runs_with_no_key(project):
    assert "pytest my-app" in project.vf("init", "my-app", "--app")
    assert project.run("my-app").cell["solved"] == 2
    assert "--vf-model=app" in project.run("my-app", "--vf-min-reward=1", code=4).out


def harness(project, source, *flags, code=0):
    project.write("agent.py", source)
    return project.run("--vf-harness=agent.py:agent", *flags, code=code)


@pytest.mark.parametrize("app", ["openai", "anthropic async"])
def test_a_function_harness_needs_no_client(project, provider, app):
    project.echoes(100)
    project.write("app.py", apps.QUICK[app])
    provider.latency = 0.1
    kind, wait = ("async def", "await") if "async" in app else ("def", "")
    source = f"from app import answer\n{kind} agent(prompt): {wait} answer(prompt)"
    assert (harness(project, source).cell["solved"], provider.calls[0].body["model"]) == (100, "small")
    run = harness(
        project, source, "--vf-tasks=2", "--vf-set=sampling.temperature=0.5", "--vf-set=system_prompt=Hi."
    )
    sent = provider.calls[-1]
    assert (run.cell["solved"], sent.body["temperature"], sent.body["model"]) == (2, 0.5, "small")
    assert ("Hi." in str(sent.body), "dummy" in str(sent.http.headers)) == (True, True)


def test_what_a_function_returns_is_kept_and_scored(project, provider):
    project.echoes(4, task="@vf.metric\ndef refund(self, trace): return trace.output == {'intent': 'refund'}")
    source = """
        import pydantic
        class Intent(pydantic.BaseModel):
            intent: str
        def agent(prompt, client):
            if prompt == "3":
                return prompt
            messages = [{"role": "user", "content": prompt}]
            reply = client.chat.completions.create(model="any", messages=messages)
            return [{"intent": "refund"}, Intent(intent="refund"), reply][int(prompt)]
    """
    found = harness(project, source, *provider.flags).by_task
    assert [(found[f"t{n}"]["reward"], found[f"t{n}"]["metrics"]["refund"]) for n in range(4)] == [
        (0, 1),
        (0, 1),
        (1, 0),
        (1, 0),
    ]
    assert "JSON cannot hold" in harness(project, "def agent(prompt): return object()", code=1).out
    assert (
        "no model call was seen in 4 episodes"
        in harness(project, "def agent(prompt): return prompt", *provider.flags).out
    )


def test_a_function_plays_several_turns(project):
    task = """
    async def run(self, agent):
        async with agent.chat() as chat:
            await chat.say("a")
            await chat.say("b")
    """
    project.echoes(1, task=task)
    [episode] = harness(project, "def agent(prompt): return prompt").episodes
    assert [message["content"] for message in episode["traces"][0]["output"]] == ["a", "a", "b"]
    source = "def agent(prompt, messages, state): return [state.setdefault(0, prompt), prompt, len(messages)]"
    assert harness(project, source).episodes[0]["traces"][0]["output"] == ["a", "b", 3]


def test_a_shared_client_on_our_base_url_serves_each_episode_and_embeddings(project, provider):
    project.echoes(30)
    provider.latency = 0.1
    source = """
        import anthropic, openai
        shared = {}
        async def agent(prompt, base_url, api_key):
            if not shared:
                shared["claude"] = anthropic.AsyncAnthropic(base_url=base_url, api_key=api_key)
                shared["gpt"] = openai.AsyncOpenAI(base_url=base_url, api_key=api_key)
            await shared["gpt"].embeddings.create(model="small", input=prompt)
            messages = [{"role": "user", "content": prompt}]
            await shared["claude"].messages.create(model="any", max_tokens=9, messages=messages)
    """
    run = harness(project, source, *provider.flags, "--vf-concurrency=10")
    assert (run.cell["solved"], {len(episode["traces"][0]["calls"]) for episode in run.episodes}) == (30, {2})


def test_a_blocking_call_on_the_event_loop_is_refused_where_it_would_hang(project, provider):
    project.echoes(1)
    project.write("app.py", apps.QUICK["openai"])
    source = "from app import answer\nasync def agent(prompt): return answer(prompt)"
    assert harness(project, source).cell["solved"] == 1
    assert "Use a plain def" in harness(project, source, *provider.flags, code=1).out
