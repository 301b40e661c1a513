import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.interception.capture import destinations, recognition, unread
from pytest_vf.interception.capture.destinations import Destinations
from pytest_vf.interception.capture.recognition import Outbound

CHAT = {"model": "m", "messages": [{"role": "user", "content": "x"}]}
GEMINI = {"contents": [{"parts": [{"text": "x"}]}]}
CLAUDE = {"anthropic_version": "v", "max_tokens": 9, "messages": CHAT["messages"]}
KNOWN = Destinations(
    ("http://proxy:81/llm",), ("search", "docs:82/find", "api.openai.com", "proxy:81/llm/draw")
)


def recognize(url, body, method="POST", headers=None):
    raw = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    return recognition.recognize(Outbound(method, url, headers or {}, lambda: raw), KNOWN)


def kind_of(call):
    if call is None:
        return None
    if call.is_unread:
        return call.purpose.name
    return call.dialect.name if call.dialect else "embedding"


@pytest.mark.parametrize(
    ("path", "body", "kind"),
    [
        ("/v1/chat/completions", CHAT, "chat"),
        ("/v1/chat/completions", {"messages": CHAT["messages"]}, "chat"),
        ("/v1/chat/completions", CHAT | {"top_p": -1}, "chat"),
        ("/openai/deployments/d/chat/completions?api-version=1", {"messages": CHAT["messages"]}, "chat"),
        ("/v1/messages?beta=true", CHAT, "messages"),
        ("/v1/responses", {"model": "m", "input": "x"}, "responses"),
        ("/v1/responses", {"prompt": {"id": "p"}, "input": "x"}, "responses"),
        ("/v1/embeddings", {"model": "m", "input": "x"}, "embedding"),
        ("/v1beta/models/g:streamGenerateContent?alt=sse", GEMINI, "gemini"),
        ("/model/claude/invoke-with-response-stream", CLAUDE, "messages"),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/c@1:rawPredict", CLAUDE, "messages"),
        (
            "/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict",
            CLAUDE,
            "HOUSEKEEPING",
        ),
        ("/model/nova/invoke", {"messages": CHAT["messages"]}, "REPLY"),
        ("/v1beta/models/g:streamGenerateContent", GEMINI, "REPLY"),
        ("/v1beta/models/g:generateContent", {"contents": []}, "REPLY"),
        ("/v1beta/models/g:batchEmbedContents", {"requests": []}, "VECTORS"),
        ("/model/claude/converse-stream", {}, "REPLY"),
        ("/v1/chat/completions", CHAT | {"n": 3}, "REPLY"),
        ("/v1/chat/completions", {"model": "m", "messages": 7}, "REPLY"),
        ("/v1/responses", {"prompt": {"id": "p"}}, "REPLY"),
        ("/api/chat", CHAT, None),
        ("/v1/messages/count_tokens", CHAT, None),
        ("/channels/1/messages", {"content": "hello"}, None),
        ("/cars", {"model": "Golf"}, None),
    ],
)
def test_what_is_a_model_call_on_any_host(path, body, kind):
    assert kind_of(recognize(f"https://host{path}", body)) == kind


@pytest.mark.parametrize(
    ("method", "url", "kind"),
    [
        ("POST", "https://api.openai.com/v1/anything", "REPLY"),
        ("POST", "https://API.openai.com.:443/v1/anything", "REPLY"),
        ("POST", "https://api.openai.com/v1/moderations", "HOUSEKEEPING"),
        ("POST", "https://api.openai.com/v1/vector_stores/vs/search", "HOUSEKEEPING"),
        ("POST", "https://api.openai.com/v1/traces/ingest", None),
        ("GET", "https://api.openai.com/v1/responses/r1", "HOUSEKEEPING"),
        ("POST", "https://api.anthropic.com/v1/messages/count_tokens", "HOUSEKEEPING"),
        ("POST", "https://generativelanguage.googleapis.com/v1beta/interactions", "REPLY"),
        ("POST", "https://bedrock-agent-runtime.eu-west-1.amazonaws.com/retrieveAndGenerate", "REPLY"),
        ("POST", "https://us-east5-aiplatform.googleapis.com/v1/endpoints/1:predict", "REPLY"),
        ("POST", "https://bedrock-docs.s3.eu-west-1.amazonaws.com/", None),
        ("POST", "https://bedrock-docs.s3.amazonaws.com/", None),
        ("POST", "https://api.openai.com.example/v1/anything", None),
        ("POST", "https://api.cohere.com/v2/rerank", "VECTORS"),
        ("POST", "http://127.0.0.1:11434/api/chat", "REPLY"),
        ("POST", "http://127.0.0.1:8000/api/chat", None),
        ("POST", "http://proxy:81/llm/ask", "REPLY"),
        ("POST", "http://proxy:81/llm/draw", "VECTORS"),
        ("POST", "http://proxy:81/llm2/ask", None),
        ("POST", "http://from-a-variable/ask", "REPLY"),
        ("GET", "https://search:9/?q=x", "TOOL"),
        ("POST", "https://search/messages", "TOOL"),
        ("POST", "https://search/chat/completions", "REPLY"),
        ("GET", "http://docs:82/find/x", "TOOL"),
        ("GET", "http://docs:82/other", None),
    ],
)
def test_a_call_is_known_by_where_it_goes(method, url, kind, monkeypatch):
    monkeypatch.setenv("GROQ_BASE_URL", "http://from-a-variable/")
    assert kind_of(recognize(url, {}, method)) == kind


def test_a_place_holds_no_secret():
    assert recognize("https://me:pw@host/m:generateContent?key=k1", b"").place == "host/m:generateContent"


def test_a_cloud_names_the_model_in_its_path_and_the_betas_in_its_body():
    call = recognize("https://host/model/arn:aws:x%2Fclaude/invoke", CLAUDE | {"anthropic_beta": ["a", "b"]})
    assert (call.model, call.headers) == ("arn:aws:x/claude", {"anthropic-beta": "a,b"})
    assert call.request.native.body.keys() == {"model", "max_tokens", "messages"}


@pytest.mark.parametrize("path", ["chat/completions", "messages"])
@pytest.mark.parametrize("depth", [101, 100_000])
def test_a_request_past_a_limit_is_known_as_such(path, depth, monkeypatch):
    deep = b'{"model": "m", "messages": ' + b"[" * depth + b"]" * depth + b"}"
    assert "100 levels" in recognize(f"https://host/{path}", deep).past_limit
    monkeypatch.setattr(recognition, "MAX_REQUEST_BYTES", 10)
    assert "64 MiB" in recognize(f"https://host/{path}", CHAT).past_limit


def test_the_cache_tells_unread_requests_apart_by_all_but_a_random_boundary():
    def key(url="https://search/a", body=b"", method="POST", media_type=""):
        return json.dumps(unread.as_sent(recognize(url, body, method, {"content-type": media_type})).body)

    def upload(boundary, data):
        return key(body=b"--%b\r\n%b" % (boundary, data), media_type=f"a/b; boundary={boundary.decode()}")

    keys = [key(), key(method="GET"), key("https://search/b"), key("https://search/a?q=1")]
    keys += [key("https://search/a?q=1&q=2"), key(body=b"x"), key(body=b"\xff"), key(body={"q": 1})]
    keys += [upload(b"b1", b"one"), upload(b"b1", b"two")]
    assert len(set(keys)) == len(keys)
    assert upload(b"b1", b"one") == upload(b"b2", b"one")
    assert unread.as_sent(recognize("https://search/a", None)) is None


@given(st.binary())
def test_any_reply_comes_back_from_the_cache_as_it_was(body):
    entry = unread.to_entry(unread.Reply(404, {"content-type": "a/b", "set-cookie": "c"}, body))
    assert unread.from_entry(json.loads(json.dumps(entry))) == (404, {"content-type": "a/b"}, body)


def test_a_fork_finds_the_gateways_route_to_a_provider(monkeypatch):
    monkeypatch.setitem(destinations.GATEWAY_ROUTES, "http://127.0.0.1:9/s/openai", "https://host/v1/")
    assert destinations.through_gateway("https://host/v1/a?b=c") == "http://127.0.0.1:9/s/openai/a?b=c"
    assert destinations.through_gateway("https://host/v2/a") is None


VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "text", "x"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["role", "content", "type"]), inner),
)


@given(
    st.sampled_from(["chat/completions", "responses", "messages"]),
    st.sampled_from(["messages", "input"]),
    VALUES,
)
def test_no_body_breaks_the_apps_request(route, key, value):
    assert recognize(f"https://host/{route}", {"model": "m", key: value}).model == "m"
