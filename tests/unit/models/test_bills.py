"""What a call costs on each path. The replies are built with their makers' SDKs."""

import json
import re
import struct
from contextvars import copy_context
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlsplit

import genai_prices
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from anthropic.types.beta import BetaMessage, BetaMessageDeltaUsage
from google.genai.types import GenerateContentResponse
from openai.types import CreateEmbeddingResponse, ImagesResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response

from pytest_vf.config.settings import Price, Provider
from pytest_vf.dialects import DIALECTS, aws_events, sse
from pytest_vf.interception.cache.episode_cache import EpisodeCache, TraceCache
from pytest_vf.interception.capture.capture import Capture
from pytest_vf.interception.capture.destinations import Destinations
from pytest_vf.interception.capture.observed import Observed
from pytest_vf.interception.capture.recognition import Outbound, recognize
from pytest_vf.interception.capture.served import from_cache
from pytest_vf.models.endpoints import Endpoint
from pytest_vf.models.normalizing import Normalizer
from pytest_vf.models.remote import Remote
from pytest_vf.records.episode import Cell
from support.pipelines import pipeline_to

READ, WROTE = 1000, 100
USER = [{"role": "user", "content": "hello"}]
OPENAI = "https://api.openai.com/v1"
AZURE = "https://mine.openai.azure.com/openai/deployments/gpt-4o-mini"
ANTHROPIC = "https://api.anthropic.com/v1/messages"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta/models/asked:generateContent"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers"
HAIKU = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
BEDROCK = f"https://bedrock-runtime.us-east-1.amazonaws.com/model/{HAIKU}"
NO_PRICE = Price()


def dumped(kind, **fields):
    return kind.model_validate(fields).model_dump(mode="json", by_alias=True, exclude_none=True)


def chat(model="gpt-5", **more):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "hi"}}
    usage = {"prompt_tokens": READ, "completion_tokens": WROTE, "total_tokens": READ + WROTE}
    fixed = {"id": "c", "created": 1, "object": "chat.completion", "choices": [choice], "usage": usage}
    return "chat", dumped(ChatCompletion, model=model, **fixed, **more)


def responses(*items, model="gpt-5", **more):
    text = {"type": "output_text", "text": "hi", "annotations": []}
    message = {"type": "message", "role": "assistant", "content": [text]}
    output = [{"id": "i", "status": "completed"} | item for item in (*items, message)]
    usage = {"input_tokens": READ, "output_tokens": WROTE, "total_tokens": READ + WROTE}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    fixed = {"id": "r", "created_at": 1, "object": "response", "status": "completed", "usage": usage}
    fixed |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return "responses", dumped(Response, model=model, output=output, **fixed, **more)


def messages(model="claude-opus-5", stop_reason="end_turn", **usage):
    fixed = {"id": "m", "type": "message", "role": "assistant", "content": [{"type": "text", "text": "hi"}]}
    usage |= {"input_tokens": READ, "output_tokens": WROTE}
    return "messages", dumped(BetaMessage, model=model, stop_reason=stop_reason, usage=usage, **fixed)


def gemini(*queries, model="gemini-3.1-pro-preview", **usage):
    candidate = {"content": {"role": "model", "parts": [{"text": "hi"}]}, "finish_reason": "STOP"}
    candidate["grounding_metadata"] = {"web_search_queries": queries}
    usage |= {"prompt_token_count": READ, "candidates_token_count": WROTE}
    fields = {"model_version": model, "candidates": [candidate], "usage_metadata": usage}
    return "gemini", dumped(GenerateContentResponse, **fields)


def events_of(dialect, body):
    """Stream a reply, with each fact only in the event where its provider puts it."""
    if dialect == "chat":
        head = body | {"object": "chat.completion.chunk", "usage": None}
        choice = {"index": 0, "delta": {"content": "hi"}, "finish_reason": "stop"}
        chunks = [head | {"choices": [choice]}, head | {"choices": [], "usage": body["usage"]}]
        return [*(sse.event(dumped(ChatCompletionChunk, **chunk)) for chunk in chunks), b"data: [DONE]\n\n"]
    events = list(DIALECTS[dialect].write_stream(body, {}))
    if dialect == "messages":
        late = BetaMessageDeltaUsage.model_fields.keys() & body["usage"].keys()
        early = {name: value for name, value in body["usage"].items() if name not in late}
        opening = body | {"content": [], "usage": early | {"input_tokens": READ, "output_tokens": 1}}
        usage = dumped(BetaMessageDeltaUsage, **{name: body["usage"][name] for name in late})
        ending = {"delta": {"stop_reason": body["stop_reason"]}, "usage": usage}
        events[0] = sse.named_event({"type": "message_start", "message": opening})
        events[-2] = sse.named_event({"type": "message_delta", **ending})
    return events


def listed(provider, model, context=None, **counts):
    usage = genai_prices.Usage(**{"input_tokens": READ, "output_tokens": WROTE} | counts)
    return float(
        genai_prices.calc_price(usage, model, provider_id=provider, price_context=context).total_price
    )


def searches(count):
    return {"server_tool_use": {"web_search_requests": count, "web_fetch_requests": 7}}


def iteration(kind, **more):
    counts = {"input_tokens": READ, "output_tokens": WROTE}
    return {"type": kind, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0} | counts | more


GPT = listed("openai", "gpt-5")
OPUS = listed("anthropic", "claude-opus-5")
PRO = listed("google", "gemini-3.1-pro-preview")
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
PAGE = {"type": "web_search_call", "action": {"type": "open_page"}}
FILES = {"type": "file_search_call", "queries": ["a"]}
HOUR = {
    "cache_creation_input_tokens": 3000,
    "cache_creation": {"ephemeral_1h_input_tokens": 2000, "ephemeral_5m_input_tokens": 1000},
}
ADVISED = [iteration("compaction"), iteration("advisor_message", model="claude-opus-5"), iteration("message")]
CHAT, RESPONSES = f"{OPENAI}/chat/completions", f"{OPENAI}/responses"
CASES = {
    "standard": (CHAT, chat(service_tier="default"), GPT),
    "priority": (CHAT, chat(service_tier="priority"), 2 * GPT),
    "flex": (CHAT, chat(service_tier="flex"), GPT / 2),
    "a surcharge that is not listed": (CHAT, chat("gpt-3.5-turbo", service_tier="priority"), None),
    "priority in Responses": (RESPONSES, responses(service_tier="priority"), 2 * GPT),
    "flex in Responses": (RESPONSES, responses(service_tier="flex"), GPT / 2),
    "searches in Responses": (RESPONSES, responses(SEARCH, PAGE, SEARCH, FILES), GPT + 0.0225),
    "an image by a tool": (RESPONSES, responses({"type": "image_generation_call"}), None),
    "a search model": (CHAT, chat("gpt-5-search-api-2025-10-14"), None),
    "an older search model": (CHAT, chat("gpt-4o-search-preview-2025-03-11"), None),
    "a search model with a listed fee": (
        CHAT,
        chat("gpt-4o-mini-search-preview-2025-03-11"),
        listed("openai", "gpt-4o-mini") + 0.01,
    ),
    "a deployment": (f"{AZURE}/chat/completions", chat(), GPT),
    "a deployment of an unknown model": (f"{AZURE}/chat/completions", chat("unheard-of"), None),
    "priority on Azure": (f"{AZURE}/chat/completions", chat(service_tier="priority"), None),
    "fast": (ANTHROPIC, messages(speed="fast"), 2 * OPUS),
    "a speed that is not listed": (ANTHROPIC, messages("claude-haiku-4-5", speed="fast"), None),
    "a cache of an hour": (ANTHROPIC, messages(**HOUR), OPUS + 0.02 + 0.00625),
    "Claude's searches": (ANTHROPIC, messages(**searches(3)), OPUS + 0.03),
    "an advisor and a compaction": (
        ANTHROPIC,
        messages("claude-haiku-4-5", iterations=ADVISED, **searches(1)),
        OPUS + 2 * listed("anthropic", "claude-haiku-4-5") + 0.01,
    ),
    "each of Gemini's queries": (GOOGLE, gemini("a", "", "b", "a"), PRO + 0.028),
    "an older Gemini's prompt": (
        GOOGLE,
        gemini("a", "b", model="gemini-2.0-flash"),
        listed("google", "gemini-2.0-flash") + 0.035,
    ),
    "priority on Vertex": (
        f"{VERTEX}/google/models/asked:generateContent",
        gemini(model="gemini-4-neon", traffic_type="ON_DEMAND_PRIORITY"),
        1.8 * listed("google", "gemini-4-neon"),
    ),
}
AT_CLOUDS = {
    "Claude on Vertex": (f"{VERTEX}/anthropic/models/asked:rawPredict", messages(**HOUR), OPUS + 0.02625),
    "searches that are not listed": (
        f"{VERTEX}/anthropic/models/a:rawPredict",
        messages(**searches(1)),
        None,
    ),
    "Claude on Bedrock": (f"{BEDROCK}/invoke", messages("claude-haiku-4-5-20251001"), listed("aws", HAIKU)),
}
REQUESTS = {
    "chat": {"model": "gpt-4o-mini", "messages": USER},
    "responses": {"model": "gpt-4o-mini", "input": "hello"},
    "messages": {"max_tokens": 9, "messages": USER, "anthropic_version": "v"},
    "gemini": {"contents": [{"parts": [{"text": "hello"}]}]},
}
either_way = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


def approx(cost):
    return cost and pytest.approx(cost)


def as_bytes(reply, streams=False):
    return b"".join(events_of(*reply)) if streams else json.dumps(reply[1]).encode()


class App:
    """Hands a capture the bytes that an app's client would, and keeps what the budget is told."""

    def __init__(self, price=NO_PRICE, cache=None):
        self.pipeline = pipeline_to(SimpleNamespace(name="app"))
        self.pipeline.routes = self.pipeline.routes._replace(price=price)
        self.pipeline._cache = cache and TraceCache(cache, "agent", Normalizer(), in_run=True)
        self.charged = []
        self.pipeline.recorder.meter.on_call = lambda *spent: self.charged.append(spent[-1])
        self.context, self.faults, self.unfinished = copy_context(), {}, set()

    def calls(self, url, request, data, status=200, media_type="application/json"):
        call = recognize(Outbound("POST", url, {}, lambda: json.dumps(request).encode()), Destinations())
        exchange = Capture._begin(self, call)
        if exchange.is_hit:
            from_cache(call, exchange)
        else:
            observed = Observed(self, call, exchange)
            observed.begin(status, {"content-type": media_type})
            observed.feed(data)
            observed.finish()
        usage = self.pipeline.trace.usage
        return usage and usage.cost


async def by_our_own_call(url, bodies, act):
    """Do something with a model on loopback, which has the prices of the provider at `url`."""

    async def answer(_):
        return web.Response(body=bodies.pop(0))

    provider = next(one for one in genai_prices.data.providers if re.match(one.api_pattern, url))
    app = web.Application()
    app.router.add_post("/{rest:.*}", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        dialect = "gemini" if ":generate" in url else urlsplit(url).path.rpartition("/")[2]
        dialects = (dialect if dialect in DIALECTS else "chat",)
        endpoint = Endpoint("gpt-4o-mini", f"http://127.0.0.1:{server.port}/v1", dialects)
        remote = Remote(replace(endpoint, provider=provider.id), Provider(retries=0), NO_PRICE)
        try:
            return await act(remote)
        finally:
            await remote.close()


async def in_chat(remote):
    """Call as an agent that speaks chat does, so that any other dialect is translated."""
    pipeline = pipeline_to(remote)
    await pipeline.call(DIALECTS["chat"].read_request(REQUESTS["chat"]))
    return pipeline.trace.usage.cost


@either_way
@pytest.mark.parametrize("case", CASES)
async def test_our_own_call(case, streams):
    url, reply, cost = CASES[case]
    assert await by_our_own_call(url, [as_bytes(reply, streams)], in_chat) == approx(cost)


@either_way
@pytest.mark.parametrize("case", CASES | AT_CLOUDS)
async def test_an_apps_call(case, streams):
    url, reply, cost = (CASES | AT_CLOUDS)[case]
    app = App()
    assert app.calls(url, REQUESTS[reply[0]], as_bytes(reply, streams)) == approx(cost)
    assert app.charged == [approx(cost)]


async def test_a_paused_turn_pays_for_the_searches_of_each_call():
    replies = [messages(stop_reason="pause_turn", **searches(2)), messages(**searches(1))]
    cost = await by_our_own_call(ANTHROPIC, list(map(as_bytes, replies)), in_chat)
    assert cost == approx(2 * OPUS + 0.03)


async def test_embeddings_are_priced_by_the_model_that_answered():
    data = [{"object": "embedding", "index": 0, "embedding": [1]}]
    fields = {"object": "list", "data": data, "usage": {"prompt_tokens": READ, "total_tokens": READ}}
    reply = json.dumps(dumped(CreateEmbeddingResponse, model="text-embedding-3-large", **fields)).encode()
    request = {"model": "text-embedding-3-small", "input": "a"}
    _, usage = await by_our_own_call(AZURE, [reply], lambda remote: remote.embed(request))
    assert usage.cost == App().calls(f"{AZURE}/embeddings", request, reply) == approx(0.00013)


@pytest.mark.parametrize(
    ("url", "reply", "more", "cost"),
    [
        (CHAT, chat(service_tier="priority"), {}, 0.003),
        (ANTHROPIC, messages(**HOUR), {}, 0.003 + 0.0025 + 0.008),
        (ANTHROPIC, messages(**HOUR), {"cache_write": 3}, 0.003 + 0.003 + 0.008),
        (ANTHROPIC, messages(**HOUR), {"cache_write": 5}, 0.003 + 0.015),
        (ANTHROPIC, messages(**searches(2)), {}, 0.023),
        ("http://proxy/v1/messages", messages(**searches(2)), {}, 0.023),
        ("http://proxy/v1/messages", messages("mine", **searches(2)), {}, None),
        ("http://proxy/v1/messages", messages("mine", **searches(2)), {"search": 5}, 0.013),
        (CHAT, chat("gpt-5-search-api"), {"search": 25}, 0.003 + 0.025),
        (RESPONSES, responses({"type": "image_generation_call"}), {}, None),
    ],
)
async def test_the_users_price(url, reply, more, cost):
    app = App(Price(input=2, output=10, **more))
    assert app.calls(url, REQUESTS[reply[0]] | {"model": "m"}, as_bytes(reply)) == approx(cost)


@pytest.mark.parametrize(
    "junk", [{"service_tier": 7}, {"model": ["a"]}, {"output": [1]}, {"candidates": "a"}], ids=str
)
async def test_a_malformed_fact_leaves_the_reply_whole_and_the_cost_unknown(junk):
    app = App()
    assert app.calls(CHAT, REQUESTS["chat"], json.dumps(chat()[1] | junk).encode()) is None
    assert app.pipeline.trace.usage.input_tokens == READ


CONVERSED = {"usage": {"inputTokens": READ, "outputTokens": WROTE, "cacheReadInputTokens": 500}}
CONVERSE_COST = listed("aws", HAIKU, input_tokens=READ + 500, cache_read_tokens=500)
DRAWN = {"input_tokens": READ, "output_tokens": WROTE, "total_tokens": READ + WROTE}
DRAWN["input_tokens_details"] = {"text_tokens": READ, "image_tokens": 0}
THREE = REQUESTS["chat"] | {"n": 3}


def frame(payload):
    headers, data = aws_events._IS_AN_EVENT, json.dumps(payload).encode()
    return struct.pack(">III", 16 + len(headers) + len(data), len(headers), 0) + headers + data + bytes(4)


UNREAD = {
    "Converse": (f"{BEDROCK}/converse", {}, json.dumps(CONVERSED).encode(), CONVERSE_COST),
    "Converse streamed": (
        f"{BEDROCK}/converse-stream",
        {},
        frame({"a": 1}) + frame(CONVERSED),
        CONVERSE_COST,
    ),
    "Converse with priority": (
        f"{BEDROCK}/converse",
        {},
        json.dumps(CONVERSED | {"serviceTier": {"type": "priority"}}).encode(),
        None,
    ),
    "three choices": (CHAT, THREE, as_bytes(chat(service_tier="flex")), GPT / 2),
    "three streamed": (CHAT, THREE, as_bytes(chat(), streams=True), GPT),
    "a stored prompt": (RESPONSES, {"prompt": {"id": "p"}}, as_bytes(responses(SEARCH), True), GPT + 0.01),
    "an image": (
        f"{OPENAI}/images/generations",
        {"model": "gpt-image-1"},
        json.dumps(dumped(ImagesResponse, created=1, usage=DRAWN)).encode(),
        0.009,
    ),
    "no usage": (CHAT, THREE, b"{}", None),
    "no JSON": (CHAT, THREE, b"data: [1]\n\n", None),
}


def cache_in(folder):
    return EpisodeCache(folder, "auto", Cell("s", "m", "h", "r", None), ["t"], 0, may_borrow=False)


@pytest.mark.parametrize("case", UNREAD)
async def test_a_call_that_only_the_library_reads_costs_the_same_live_and_cached(case, tmp_path):
    url, request, data, cost = UNREAD[case]
    media_type = aws_events.MEDIA_TYPE if url.endswith("-stream") else "application/json"
    for charged in ([approx(cost)], []):
        app = App(cache=(cache := cache_in(tmp_path)))
        assert (app.calls(url, request, data, media_type=media_type), app.charged) == (approx(cost), charged)
        cache.write()


async def test_unread_calls_add_up_with_others_and_a_refused_one_is_free():
    app = App()
    app.calls(CHAT, THREE, b"{}", status=429)
    app.calls(CHAT, THREE, as_bytes(chat()))
    assert app.calls(CHAT, REQUESTS["chat"], as_bytes(chat())) == approx(2 * GPT)
    app.calls(CHAT, THREE, b"{}")
    assert app.calls(CHAT, THREE, as_bytes(chat())) is None


@pytest.mark.parametrize(
    ("url", "reply", "in_full", "cost"),
    [
        (CHAT, chat(service_tier="priority"), True, 7),
        (CHAT, chat(service_tier="priority"), False, 2 * GPT),
        (CHAT, chat("gpt-3.5-turbo", service_tier="priority"), False, None),
        ("http://proxy/v1/chat/completions", chat(), False, 7),
    ],
)
async def test_a_hit_is_priced_anew_unless_it_was_priced_in_full(url, reply, in_full, cost, tmp_path):
    App(cache=(cache := cache_in(tmp_path))).calls(url, REQUESTS["chat"], as_bytes(reply))
    entry = cache._lookups[0].entry
    entry.cost, entry.priced_in_full = 7, entry.priced_in_full and in_full
    cache.write()
    assert App(cache=cache_in(tmp_path)).calls(url, REQUESTS["chat"], b"") == approx(cost)
