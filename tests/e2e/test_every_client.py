"""Whatever client an app uses, its calls are recorded, cached as bytes or refused, and never just lost."""

import json
import os

import pytest
from aiohttp import web

from support import wire
from support.model_server import ModelServer, Reply, aws_events, error, events, never

APP = """
import asyncio, json, os
import anthropic, boto3, openai
from google import genai

ORIGIN = os.environ["ANTHROPIC_BASE_URL"]
USER = [{"role": "user", "content": "hello"}]
ASKED = dict(model="small", max_tokens=9, messages=USER)
CONVERSE = dict(modelId="small", messages=[{"role": "user", "content": [{"text": "hello"}]}])
CLAUDE = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": USER})
client = openai.OpenAI(max_retries=0)
claude = anthropic.Anthropic(max_retries=0)
aws = boto3.client("bedrock-runtime", endpoint_url=ORIGIN)
bedrock = anthropic.AnthropicBedrock(base_url=ORIGIN)
vertex = anthropic.AnthropicVertex(base_url=ORIGIN + "/v1", region="r", project_id="p", access_token="dummy")
gemini = genai.Client()

def streamed(sdk):
    with sdk.messages.stream(**ASKED) as stream:
        return "".join(stream.text_stream)

def bedrock_whole(): return bedrock.beta.messages.create(**ASKED, betas=["b1"]).content[0].text
def bedrock_stream(): return streamed(bedrock)
def vertex_whole(): return vertex.messages.create(**ASKED).content[0].text
def vertex_stream(): return streamed(vertex)
def boto3_claude():
    return json.load(aws.invoke_model(modelId="small", body=CLAUDE)["body"])["content"][0]["text"]
def boto3_claude_stream():
    stream = aws.invoke_model_with_response_stream(modelId="small", body=CLAUDE)["body"]
    return "".join(json.loads(event["chunk"]["bytes"]).get("delta", {}).get("text", "") for event in stream)
def no_model():
    reply = client.post("/chat/completions", cast_to=object, body={"messages": USER})
    return reply["choices"][0]["message"]["content"]

def boto3_converse(): return aws.converse(**CONVERSE)["output"]["message"]["content"][0]["text"]
def boto3_converse_stream():
    stream = aws.converse_stream(**CONVERSE)["stream"]
    return "".join(one["contentBlockDelta"]["delta"]["text"] for one in stream if "contentBlockDelta" in one)
def boto3_invoke():
    return json.load(aws.invoke_model(modelId="llama", body='{"prompt": "hello"}')["body"])["generation"]
def interactions(): return gemini.interactions.create(model="small", input="hello").id
def stored_prompt(): return client.responses.create(prompt={"id": "p1"}).output_text
def three_choices(): return client.chat.completions.create(**ASKED, n=3).choices[0].message.content
def three_streamed():
    stream = client.chat.completions.create(**ASKED, n=3, stream=True)
    return "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
def upload(): return client.audio.transcriptions.create(model="small", file=("a.wav", b"\\xff\\x00")).text

def websocket():
    with client.responses.connect() as connection:
        connection.send({"type": "response.create", "model": "small", "input": "hello"})
        return connection.recv().delta
def websocket_async():
    async def talk():
        async with openai.AsyncOpenAI().responses.connect() as connection:
            await connection.send({"type": "response.create", "model": "small", "input": "hello"})
            return (await connection.recv()).delta
    return asyncio.run(talk())
def websocket_aiohttp():
    import aiohttp
    async def talk():
        async with aiohttp.ClientSession() as http, http.ws_connect(ORIGIN + "/v1/responses") as connection:
            await connection.send_json({})
            return (await connection.receive_json())["delta"]
    return asyncio.run(talk())
"""
READ = [
    "bedrock_whole",
    "bedrock_stream",
    "vertex_whole",
    "vertex_stream",
    "boto3_claude",
    "boto3_claude_stream",
]
READ += ["no_model"]
UNREAD = ["boto3_converse", "boto3_converse_stream", "boto3_invoke", "interactions", "stored_prompt"]
UNREAD += ["three_choices", "three_streamed", "upload"]
AROUND = ["websocket", "websocket_async", "websocket_aiohttp"]
EACH_CLIENT = """
import pytest, app, pytest_vf as vf

@pytest.mark.vf_eval(min_reward=0)
@pytest.mark.parametrize("name", {names})
def test_it(name, trace):
    try:
        reply = getattr(app, name)()
    except Exception as error:
        reply = repr(error)
    assert reply == "hello"
    {more}
"""
CONVERSE_EVENTS = [
    ("contentBlockDelta", {"delta": {"text": "hello"}}),
    ("messageStop", {"stopReason": "end_turn"}),
]


def say_hello(call):
    if call.dialect == "converse":
        return {"output": {"message": {"role": "assistant", "content": [{"text": "hello"}]}}}
    return {"generation": "hello"} if "llama" in call.http.path else "hello"


async def other_routes(http):
    if http.path.endswith("/converse-stream"):
        return aws_events(*CONVERSE_EVENTS)
    if http.method == "POST":
        return web.json_response({"id": "hello", "text": "hello", "status": "completed"})
    await (connection := web.WebSocketResponse()).prepare(http)
    async for _ in connection:
        await connection.send_json({"type": "response.output_text.delta", "delta": "hello"})
    return connection


@pytest.fixture
def clients(project, provider, monkeypatch, one_authority):
    """Gives a function that writes an eval test for each of these clients. The test swallows any error."""
    dummies = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_MAX_ATTEMPTS": "1"}
    dummies |= {"AWS_REGION": "us-east-1", "AWS_DEFAULT_REGION": "us-east-1"}
    dummies |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    for name, value in (dummies | {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}).items():
        monkeypatch.setenv(name, value)
    provider.script = say_hello
    provider.other = other_routes
    project.write("app.py", APP)
    return lambda names, more="": project.write("test_app.py", EACH_CLIENT.format(names=names, more=more))


def statuses(run):
    return {task.removeprefix("test_it[")[:-1]: episode["status"] for task, episode in run.by_task.items()}


def expected(solved=(), errors=()):
    return dict.fromkeys(solved, "solved") | dict.fromkeys(errors, "error")


def sent_to(server):
    return len(server.calls) + len(server.others)


def test_an_offline_run_sends_nothing_and_replays_what_a_live_one_cached(project, provider, clients):
    clients(READ + UNREAD + AROUND)
    offline = ("--vf-cache=cache", "--vf-cache-mode=offline")
    (project.path / "cache").mkdir()
    assert statuses(project.run(*offline, code=1)) == expected(errors=READ + UNREAD + AROUND)
    assert sent_to(provider) == 0

    live = project.run("--vf-cache=cache")
    assert statuses(live) == expected(READ + UNREAD + AROUND)
    for name in READ + UNREAD + AROUND:
        [trace] = live.by_task[f"test_it[{name}]"]["traces"]
        assert (len(trace["calls"]), len(trace["unrecorded_calls"])) == (name in READ, name not in READ)

    replayed = project.run(*offline, code=1)
    assert statuses(replayed) == expected(READ + UNREAD, errors=AROUND)
    assert (
        "goes around pytest-vf, as a websocket does. It was refused, since the run is offline" in replayed.out
    )
    assert sent_to(provider) == len(READ + UNREAD + AROUND)
    assert replayed.cell["cache"]["episodes_all_hits"] == len(READ + UNREAD)


@pytest.mark.parametrize("dialect", ["chat", "messages"])
def test_a_named_model_answers_or_the_episode_is_an_error(project, provider, clients, dialect):
    clients(READ + UNREAD + AROUND)
    with ModelServer() as candidate:
        run = project.run(*candidate.flags, f"--vf-dialect={dialect}", code=1)
    assert statuses(run) == expected(READ, errors=UNREAD + AROUND)
    assert (sent_to(provider), len(candidate.calls)) == (0, len(READ))
    for call in candidate.calls:
        assert call.body["model"] == "scripted"
        assert not {"anthropic_version", "anthropic_beta"} & call.body.keys()
        assert "AWS4" not in str(call.http.headers)


def test_model_map_is_an_error_for_a_call_that_it_may_mean_and_cannot_replace(project, provider, clients):
    may_be_meant = ["boto3_converse", "stored_prompt", "no_model", "websocket"]
    clients(["boto3_invoke", "vertex_whole", *may_be_meant])
    run = project.run("--vf-set=model_map.small=openai:large", code=1)
    assert statuses(run) == expected(["boto3_invoke", "vertex_whole"], errors=may_be_meant)
    assert [call.body.get("model") for call in provider.calls] == [None, "large"]


def test_check_tools_is_an_error_after_a_reply_that_was_not_read(project, clients):
    clients(
        ["bedrock_stream", "boto3_converse", "websocket"], 'assert vf.check.tools(trace, forbidden="refund")'
    )
    run = project.run(code=1)
    assert statuses(run) == expected(["bedrock_stream"], errors=["boto3_converse", "websocket"])
    assert "check.tools cannot tell which tools were called" in run.out


def test_sampling_reaches_a_cloud_unless_the_request_is_signed(project, provider, clients):
    clients(["bedrock_whole", "with_a_key", "vertex_stream", "no_model"])
    with_a_key = 'streamed(anthropic.AnthropicBedrock(base_url=ORIGIN, api_key="dummy"))'
    project.write("app.py", f"{APP}def with_a_key(): return {with_a_key}\n")
    run = project.run("--vf-set=sampling.temperature=0.5", code=1)
    assert statuses(run) == expected(["with_a_key", "vertex_stream", "no_model"], errors=["bedrock_whole"])
    assert "is signed, so sampling" in run.out
    sent = [(call.http.path.rpartition("/")[2], "anthropic_version" in call.body) for call in provider.calls]
    assert sent == [("invoke", True), ("small:rawPredict", True), ("completions", False)]
    assert {(call.body["temperature"], "model" in call.body) for call in provider.calls} == {(0.5, False)}


def test_an_error_in_the_middle_of_a_stream_is_a_fault_and_is_not_cached(project, provider, clients):
    async def break_off(call):
        if "bedrock" in call.body.get("anthropic_version", ""):
            return aws_events(("modelStreamErrorException", {"message": "overloaded"}))
        _, stream = wire.WRITERS[call.dialect](Reply("hello"), 0)
        failure = {"error": {"code": 503, "message": "overloaded"}}
        if call.dialect == "gemini":
            start = {"candidates": [{"content": {"parts": [{"text": "h"}]}}]}
            text = f"{events(start).text}{json.dumps(failure)}\n"
        else:
            text = events(stream[0], failure if call.dialect == "chat" else failure | {"type": "error"}).text
        await (reply := web.StreamResponse(headers={"content-type": "text/event-stream"})).prepare(call.http)
        await reply.write(text.encode())
        return await never(call)

    provider.script = break_off
    provider.other = lambda _: aws_events(
        CONVERSE_EVENTS[0], ("throttlingException", {"message": "overloaded"})
    )
    streams = {
        "chat": "list(client.chat.completions.create(**ASKED, stream=True))",
        "responses": 'list(client.responses.create(model="small", input="x", stream=True))',
        "messages": "streamed(claude)",
        "google": 'list(gemini.models.generate_content_stream(model="small", contents="x"))',
    }
    names = [*streams, "three_streamed", "bedrock_stream", "boto3_converse_stream"]
    clients(names)
    project.write("app.py", APP + "".join(f"def {name}(): {call}\n" for name, call in streams.items()))
    run = project.run("--vf-cache=cache", code=1)
    assert statuses(run) == expected(errors=names)
    assert all("overloaded" in episode["error"]["message"] for episode in run.episodes)
    assert not list(project.path.glob("cache/*/*.json"))


SEARCHING = """
import asyncio, os, aiohttp, httpx, openai, pytest, requests, pytest_vf as vf

async def with_aiohttp(url):
    async with aiohttp.ClientSession() as http, http.get(url, params={"q": "c"}) as reply:
        return await reply.text()

@pytest.mark.vf_eval
def test_it(trace):
    search = os.environ["SEARCH"]
    key = os.environ["SEARCH_API_KEY"]
    client = openai.OpenAI()
    assert requests.get(search, params={"q": "a", "api_key": key}).text == "a"
    assert httpx.post(search + "?q=b", json={"api_key": key}).text == "b"
    assert asyncio.run(with_aiohttp(search)) == "c"
    assert requests.get(search).status_code == 404
    assert client.moderations.create(input="x").id == "fine"
    client.chat.completions.create(model="small", messages=[{"role": "user", "content": "x"}])
    assert vf.check.tools(trace, forbidden="refund")
"""


def test_a_search_tool_and_moderation_are_cached_and_generate_no_reply(project, provider, monkeypatch):
    def find(http):
        reply = web.Response(text=http.query.get("q", ""), status=200 if "q" in http.query else 404)
        reply.enable_compression()
        return reply

    project.write("test_app.py", SEARCHING)
    provider.other = lambda _: web.json_response({"id": "fine"})
    with ModelServer() as search:
        search.other = find
        monkeypatch.setenv("SEARCH", search.url)
        monkeypatch.setenv("SEARCH_API_KEY", key := "tvly-4fQ9xT2LmZ8vB1nK")
        flags = (*provider.flags, "--vf-cache=cache", f"--vf-set=cache_hosts={search.url.split('/')[2]}")
        [trace] = project.run(*flags).episodes[0]["traces"]
        assert (len(trace["unrecorded_calls"]), trace["usage"]["input_tokens"]) == (5, 10)
        assert not any(key in path.read_text() for path in project.path.glob("cache/*/*.json"))

        monkeypatch.setenv("SEARCH_API_KEY", "a-dummy-of-a-fork")
        [trace] = project.run(*flags, "--vf-cache-mode=offline").episodes[0]["traces"]
        assert (trace["unrecorded_hits"], sent_to(search), sent_to(provider)) == (5, 4, 2)

        search.other = lambda _: error(503)
        run = project.run(*flags, "--vf-cache-mode=refresh", code=1)
        assert "provider error: The server at 127.0.0.1" in run.out


def test_a_health_check_is_no_sign_that_the_named_model_was_called(project, provider):
    project.write(
        "test_app.py",
        """
        import os, pytest, requests

        def look():
            requests.get(os.environ["OPENAI_BASE_URL"] + "/models")

        look()

        @pytest.mark.vf_eval
        def test_it():
            look()
        """,
    )
    assert "No model call of the app was seen" in project.run(*provider.flags, code=1).out


FORKING = """
import multiprocessing, os, openai, pytest
from concurrent.futures import ProcessPoolExecutor

FORK = multiprocessing.get_context("fork")
POOLS = {"pool": lambda: FORK.Pool(2), "executor": lambda: ProcessPoolExecutor(2, FORK)}
POOLS["of an ordinary test"] = None
client = openai.OpenAI(base_url=os.environ["ELSEWHERE"])

def ask(text):
    reply = client.chat.completions.create(model="small", messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content

@pytest.mark.vf_eval
def test_first():
    pass

def test_ordinary():
    POOLS["of an ordinary test"] = lambda pool=FORK.Pool(1): pool

@pytest.mark.vf_eval
@pytest.mark.parametrize("name", POOLS)
def test_it(name):
    with POOLS[name]() as pool:
        try:
            list(pool.map(ask, "ab"))
        except Exception:
            pass

@pytest.mark.vf_eval
def test_later():
    with FORK.Pool(1) as pool:
        assert ask(pool.apply(str, "a")) == "a"
"""


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_forked_call_that_cannot_be_recorded_is_an_error_and_no_hang(
    project, provider, monkeypatch, is_replaced
):
    project.write("test_app.py", FORKING)
    with ModelServer() as elsewhere:
        monkeypatch.setenv("ELSEWHERE", elsewhere.url)
        run = project.run(*provider.flags * is_replaced, code=1)
    assert [episode["status"] for episode in run.episodes] == ["solved", *["error"] * 3, "solved"]
    assert "was made in a forked process" in run.out
    assert sent_to(elsewhere) + sent_to(provider) == 1


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_forked_call_to_a_provider_goes_through_the_gateway(project, provider, monkeypatch, is_replaced):
    project.write("test_app.py", FORKING)
    monkeypatch.setenv("ELSEWHERE", provider.url)
    flags = (*provider.flags * is_replaced, "--vf-cache=cache", "-k", "test_it and not ordinary")
    for mode in ("auto", "offline"):
        run = project.run(*flags, f"--vf-cache-mode={mode}")
        models = [call["model"] for episode in run.episodes for call in episode["traces"][0]["calls"]]
        assert (models, sent_to(provider)) == (["scripted" if is_replaced else "small"] * 4, 4)


def test_a_provider_that_is_down_is_an_answer_to_a_health_check(project, provider):
    provider.other = lambda _: error(503)
    project.write(
        "test_app.py",
        """
        import os, pytest, requests

        @pytest.mark.vf_eval
        @pytest.mark.parametrize("name", ["models", "responses/r1"])
        def test_it(name):
            assert not requests.get(os.environ["OPENAI_BASE_URL"] + "/" + name).ok
        """,
    )
    assert statuses(project.run(code=1)) == expected(["models"], errors=["responses/r1"])


ODD_REQUESTS = """
import json, os, pytest, requests

FIELDS = {
    "top_p": lambda: {"top_p": -1},
    "deep": lambda: {"metadata": json.loads("[" * 101 + "]" * 101)},
    "large": lambda: {"user": "x" * (64 << 20)},
}

@pytest.mark.vf_eval
@pytest.mark.parametrize("name", FIELDS)
def test_it(name, trace):
    body = {"model": "small", "messages": [{"role": "user", "content": "x"}], **FIELDS[name]()}
    if requests.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body).ok:
        assert trace.last_reply == "x"
"""


def test_a_request_is_refused_only_past_a_limit(project, provider):
    project.write("test_app.py", ODD_REQUESTS)
    for flags in ((), provider.flags):
        run = project.run(*flags, code=1)
        assert statuses(run) == expected(["top_p"], errors=["deep", "large"])
        assert ("limit of 100 levels" in run.out, "limit of 64 MiB" in run.out) == (True, True)
    assert [call.body["top_p"] for call in provider.calls] == [-1, -1]
