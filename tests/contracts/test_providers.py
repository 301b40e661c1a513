"""What a bad provider does to an episode, in every dialect."""

import asyncio
import json
import ssl

import pytest
import trustme
from yarl import URL

from pytest_vf.models import http, remote
from support import sandboxes
from support.episodes import Adding, Echo, play
from support.faults import FAULTS
from support.model_server import ModelServer, Reply, error, events, never

dialects = pytest.mark.parametrize("dialect", ["chat", "responses", "messages", "gemini"])
streamed = pytest.mark.parametrize("stream", [False, True])
ADD = Reply(calls=[("add", {"n": 1})], reasoning="Hm.")


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_DELAY", 0.001)
    monkeypatch.setattr(remote, "_LONGEST_DELAY", 0.01)


@dialects
@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_is_retried_and_is_never_a_turn(model, dialect, fault):
    model.plays(FAULTS[fault], "ok")
    episode = await play(Echo(prompt="ok"), model, dialect=dialect)
    assert (episode.status, [call.attempts for call in episode.traces[0].calls]) == ("solved", [2])
    if fault != "429":
        model.plays(FAULTS[fault])
        episode = await play(Echo(prompt="ok"), model, dialect=dialect, provider={"retries": 1})
        assert (episode.error.kind, episode.reward, episode.traces[0].calls) == ("provider", None, [])


@dialects
@pytest.mark.parametrize("harness", ["codex", "claude_code"])
async def test_a_program_sees_no_fault_and_a_full_context_is_scored(model, dialect, harness):
    sandboxes.engine()
    call = Reply(
        calls=[("exec_command", {"cmd": "true"}) if harness == "codex" else ("Bash", {"command": "true"})]
    )
    call.text = "ok"
    model.plays(*FAULTS.values(), call, lambda _: error(500, "prompt is too long"))
    settings = {"provider": {"retries": 20}, "runtimes": {"docker": {"image": sandboxes.PYTHON}}}
    episode = await play(Echo(prompt="ok"), model, harness, "docker", dialect=dialect, **settings)
    [trace] = episode.traces
    assert (episode.status, trace.stop_condition, len(trace.branches)) == ("solved", "context_length", 1)
    assert [call.attempts for call in trace.calls] == [len(FAULTS) + 1]


@pytest.mark.parametrize("headers", [{"retry_after": 2}, {"retry_after_ms": 2000}])
async def test_no_retry_comes_before_the_header_allows_and_the_wait_is_not_the_agents(model, headers):
    model.plays(lambda _: error(429, **headers), "ok")
    episode = await play(Echo(prompt="ok"), model, limits={"timeout": 1.5})
    assert (episode.status, episode.traces[0].truncated) == ("solved", False)
    assert model.calls[1].time - model.calls[0].time >= 2


@pytest.mark.parametrize(
    ("failure", "calls"),
    [
        (lambda _: error(400), 1),
        (lambda _: error(500, x_should_retry="false"), 1),
        (lambda _: error(429, retry_after=86400), 1),
        (lambda _: error(429, "insufficient_quota"), 1),
        (lambda _: error(400, x_should_retry="true"), 3),
        (never, 3),
    ],
)
async def test_what_is_retried(model, failure, calls):
    model.plays(failure)
    provider = {"retries": 2, "timeout": 1 if failure is never else 60}
    episode = await play(Echo(prompt="ok"), model, provider=provider)
    assert (episode.error.kind, len(model.calls)) == ("provider", calls)


@dialects
@pytest.mark.parametrize("status", [400, 500])
async def test_a_full_context_is_scored_without_a_retry(model, dialect, status):
    model.plays(ADD, lambda _: error(status, "This model's maximum context length is 4096 tokens."))
    episode = await play(Adding(), model, dialect=dialect)
    assert (episode.status, episode.state, len(model.calls)) == ("unsolved", {"added": [1]}, 2)
    assert episode.traces[0].truncated


@dialects
@streamed
async def test_reasoning_that_uses_up_the_reply_is_scored(model, dialect, stream):
    model.plays(Reply(reasoning="Hm, hm", cut_short=True))
    episode = await play(Echo(prompt="ok"), model, dialect=dialect, provider={"stream": stream})
    [trace] = episode.traces
    assert (episode.status, trace.truncated, trace.messages[-1].reasoning) == ("unsolved", True, "Hm, hm")
    assert len(model.calls) == 1


@dialects
@streamed
async def test_reasoning_goes_back_and_usage_adds_up(model, dialect, stream):
    model.plays(ADD, Reply("ok", usage=(20, 7)))
    [trace] = (await play(Adding(), model, dialect=dialect, provider={"stream": stream})).traces
    assert (trace.usage.input_tokens, trace.usage.output_tokens) == (30, 12)
    assert "Hm." in json.dumps(model.calls[1].messages)
    model.plays(ADD, Reply("ok", usage=None))
    assert (await play(Adding(), model, dialect=dialect, provider={"stream": stream})).traces[0].usage is None


def chunks(*deltas, **first):
    parts = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": "tool_calls"}]
    opening, *rest = [{"choices": [part]} for part in parts]
    return lambda _: events(
        opening | first, *rest, {"choices": [{"delta": {}, "finish_reason": ""}]}, "[DONE]"
    )


def fragment(arguments, index=0, id=None):
    return {
        "tool_calls": [{"index": index, "id": id, "function": {"name": id and "add", "arguments": arguments}}]
    }


@pytest.mark.parametrize(
    "deltas",
    [
        [fragment('{"n":1}', 0, "a"), fragment('{"n":2}', 1, "b")],
        [fragment("", 0, "a"), fragment('{"n"', 1, "b"), fragment('{"n":1}', 0), fragment(":2}", 1)],
        [fragment({"n": 1}, 0, "a"), fragment({"n": 2}, 1, "b")],
        [fragment('{"n":', 0, "a"), fragment("1}"), fragment('{"n":', 0, "b"), fragment("2}")],
    ],
    ids=["whole", "interleaved", "objects", "one index"],
)
async def test_however_chat_calls_arrive_they_are_the_same(model, deltas):
    usage = {"prompt_tokens": 1, "completion_tokens": 2}
    model.plays(chunks({"reasoning": "Hm."}, *deltas, usage=usage), "ok")
    episode = await play(Adding(), model)
    assert (episode.state, episode.traces[0].usage.output_tokens) == ({"added": [1, 2]}, 7)
    assert model.calls[1].messages[1]["reasoning"] == "Hm."


async def test_arguments_that_come_only_in_the_closing_event(model):
    item = {"type": "function_call", "call_id": "a", "name": "add", "arguments": ""}
    closing = {"type": "response.function_call_arguments.done", "output_index": 0, "arguments": '{"n":1}'}
    done = {"type": "response.output_item.done", "output_index": 0, "item": item}
    model.plays(lambda _: events(closing, done, {"type": "response.completed", "response": {}}), "ok")
    assert (await play(Adding(), model, dialect="responses")).state == {"added": [1]}


async def test_max_tokens_gets_its_new_name_when_the_server_asks(model):
    refusal = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    model.script = lambda call: (
        error(400, refusal) if "max_tokens" in call.body else "ok" if call.turn else ADD
    )
    assert (await play(Adding(), model, sampling={"max_tokens": 9})).status == "solved"
    assert [call.body.get("max_completion_tokens") for call in model.calls] == [None, 9, 9]


async def test_a_refused_temperature_is_named_and_not_dropped(model):
    model.plays(lambda _: error(400, "Unsupported value: 'temperature' does not support 0 with this model."))
    episode = await play(Echo(prompt="ok"), model, sampling={"temperature": 0})
    assert ("Check sampling.temperature" in episode.error.message, len(model.calls)) == (True, 1)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_a_proxy_is_used(model, monkeypatch, variable):
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv(variable, model.url.removesuffix("/v1"))
    assert (await play(Echo(prompt="ok"), model, base_url="http://model.invalid/v1")).status == "solved"
    assert model.calls[0].http.host == "model.invalid"


@pytest.mark.parametrize(
    ("listed", "is_direct"),
    [("10.0.0.0/8", True), ("a.test, 10.1.2.3:8000", True), ("*", True), ("10.1.2.3:80,10.2.0.0/16", False)],
)
def test_no_proxy_takes_ports_and_ranges(monkeypatch, listed, is_direct):
    monkeypatch.setenv("http_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", listed)
    assert http.proxy_for(URL("http://10.1.2.3:8000/v1")) == (
        None if is_direct else "http://proxy.invalid:3128"
    )


async def test_a_private_authority_is_trusted_only_if_it_is_named(monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with ModelServer(tls) as model:
        assert "SSL_CERT_FILE" in (await play(Echo(prompt="ok"), model)).error.message
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert (await play(Echo(prompt="ok"), model)).status == "solved"


async def test_a_reply_past_a_limit_is_refused(model, monkeypatch):
    deep = json.loads("[" * 300 + "]" * 300)
    model.plays({"choices": [{"message": {"content": "ok", "reasoning_details": deep}}]})
    assert "limit of 100 levels" in (await play(Echo(prompt="ok"), model)).error.message
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 1 << 20)
    model.plays("x" * (2 << 20))
    assert "limit of 1 MiB" in (await play(Echo(prompt="ok"), model)).error.message


async def test_a_tool_result_past_the_limit_is_refused(model):
    class Loud(Adding):
        def add(self, n: int):
            return "x" * (2 << 20)

    model.plays(ADD, "ok")
    assert (await play(Loud(), model)).status == "solved"
    assert "over the limit" in model.calls[1].messages[-1]["content"]


async def test_a_cancelled_call_gives_its_place_back():
    throttle = remote.Throttle()
    throttle.limit = 1

    async def hold(seconds):
        await throttle.acquire(is_retry=False)
        try:
            await asyncio.sleep(seconds)
        finally:
            throttle.release()

    running, waiting, last = (asyncio.create_task(hold(seconds)) for seconds in (60, 60, 0))
    await asyncio.sleep(0)
    waiting.cancel()
    running.cancel()
    assert await asyncio.wait_for(last, 30) is None


async def test_a_dummy_key_that_is_a_word_changes_no_reply(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "anything")
    assert (await play(Echo(prompt="anything"), model)).status == "solved"
