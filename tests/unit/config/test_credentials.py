"""Each place for a credential in the makers' APIs, and the look-alikes that are an app's data."""

import json
from base64 import b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.config import secrets

CANARY = "canary-0123456789"


def azure(**parameters):
    return {"data_sources": [{"type": "azure_search", "parameters": parameters}]}


def bodies(key):
    network = {"network_policy": {"domain_secrets": [{"domain": "a.test", "name": "A", "value": key}]}}
    kinds = ("key", "key_id", "encoded_api_key", "access_token", "password", "connection_string")
    return [
        {"tools": [{"type": "mcp", "authorization": key}]},
        {"tools": [{"type": "mcp", "headers": {"X-Anything": key}}]},
        {"tools": [{"type": "mcp", "server_url": f"https://me:{key or 0}@a.test/mcp"}]},
        {"tools": [{"type": "mcp", "server_url": f"https://a.test/mcp?v=1&api_key={key}"}]},
        {"tools": [{"type": "code_interpreter", "container": network}]},
        {"tools": [{"type": "shell", "environment": network}]},
        {"input": [{"type": "tool_search_output", "tools": [{"type": "mcp", "authorization": key}]}]},
        {"agent": {"tools": [{"transport": {"authorization": key, "headers": {"A": key}}}]}},
        {"environment": {"env": {"GH_TOKEN": key}}},
        {"auth": {"type": "static_bearer", "token": key}},
        {"auth": {"access_token": key, "refresh": {"refresh_token": key}}},
        {"auth": {"refresh": {"token_endpoint_auth": {"client_secret": key}}}},
        {"auth": {"secret_name": "A", "secret_value": key}},
        {"mcp_servers": [{"type": "url", "authorization_token": key}]},
        {"requests": [{"params": {"mcp_servers": [{"authorization_token": key}]}}]},
        {"resources": [{"type": "github_repository", "authorization_token": key}]},
        *(azure(authentication={kind: key}) for kind in kinds),
        azure(embedding_dependency={"authentication": {"type": "api_key", "key": key}}),
        {"dataSources": [{"parameters": {"key": key, "embeddingKey": key}}]},
        {"tools": [{"mcpServers": [{"streamableHttpTransport": {"headers": {"A": key}}}]}]},
        {"tools": [{"googleMaps": {"authConfig": {"apiKey": key}}}]},
        {"tools": [{"retrieval": {"externalApi": {"apiAuth": {"apiKeyConfig": {"apiKeyString": key}}}}}]},
        {"tools": [{"googleMaps": {"authConfig": {"oauthConfig": {"accessToken": key}}}}]},
        {"tools": [{"googleMaps": {"authConfig": {"oidcConfig": {"idToken": key}}}}]},
        {"tools": [{"parallelAiSearch": {"api_key": key}}, {"exaAiSearch": {"apiKey": key}}]},
        {"environment": {"network": {"allowlist": [{"transform": [{"Authorization": key}]}]}}},
        {"environment": {"env": {"GH_TOKEN": {"value": key}}}},
        {"type": "bearer_token", "token": key},
        {"query": "weather", "api_key": key},
        {"$query": {"q": "weather", "key": key}, "$form": {"access_token": key}},
    ]


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    monkeypatch.setattr(secrets, "_known", secrets._Known())


@pytest.mark.parametrize("body", bodies(CANARY), ids=str)
def test_a_field_is_hidden_in_the_request_and_then_in_any_text(body):
    assert CANARY not in json.dumps(secrets.redact_values(body))
    secrets.remember_credentials("", {}, body)
    assert secrets.redact(f"bad {CANARY}") == "bad [redacted]"


@pytest.mark.parametrize("dummy", ["x", "", None, "another-long-dummy"])
def test_a_request_with_dummy_keys_is_hidden_alike(dummy):
    hidden = list(map(secrets.redact_values, bodies(CANARY)))
    assert list(map(secrets.redact_values, bodies(dummy))) == hidden
    assert list(map(secrets.redact_values, hidden)) == hidden


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": f"Bearer {CANARY}"},
        {"proxy-authorization": "Basic " + b64encode(f"me:{CANARY}".encode()).decode()},
        {"authorization": f"AWS4-HMAC-SHA256 Credential={CANARY}/20260101/us-east-1/bedrock, Signature=ab"},
        {"cookie": f"theme=dark; session={CANARY}"},
        {"helicone-auth": f"Bearer {CANARY}"},
        *({name: CANARY} for name in ("x-api-key", "api-key", "x-goog-api-key", "x-amz-security-token")),
        *({name: CANARY} for name in ("ocp-apim-subscription-key", "cf-access-client-secret", "apikey")),
    ],
    ids=str,
)
def test_a_header_is_hidden(headers):
    secrets.remember_credentials("https://a.test", headers, {})
    assert secrets.redact(f"bad {CANARY}") == "bad [redacted]"


@pytest.mark.parametrize("url", ["me:{}@a.test", "a.test?alt=sse&key={}", "a.test?access_token={}#top"])
def test_a_credential_in_the_address_is_hidden(url):
    secrets.remember_credentials("https://" + url.format(CANARY), {}, {})
    assert secrets.redact(f"bad {CANARY}") == "bad [redacted]"


@pytest.mark.parametrize("text", ["mongodb+srv://me:{}@a.test/?tls=true", "Endpoint=a.test;AccountKey={};"])
def test_the_secret_in_a_connection_string_is_hidden_by_itself(text):
    secrets.remember_credentials("", {}, azure(authentication={"connection_string": text.format(CANARY)}))
    assert secrets.redact(f"bad {CANARY}") == "bad [redacted]"


def test_an_apps_data_is_no_credential():
    data = {"authorization": CANARY, "api_key": CANARY, "tools": {"headers": {"a": CANARY}}}
    schema = {"properties": {"headers": {"description": CANARY}, "password": {"default": CANARY}}}
    body = {
        "messages": [{"content": [{"type": "tool_use", "input": data}]}],
        "contents": [{"parts": [{"functionCall": {"args": data}}]}],
        "input": [{"type": "function_call", "arguments": data}, {"type": "function_result", "result": data}],
        "prompt": {"variables": data},
        "prompt_cache_key": CANARY,
        "$query": {"sort_key": CANARY, "pageToken": CANARY},
        "tools": [
            {"input_schema": schema, "input_examples": [data]},
            {"type": "mcp", "server_url": f"https://a.test?shop={CANARY}", "headers": {"Accept": CANARY}},
        ],
    } | azure(index_name=CANARY, authentication={"type": CANARY})
    headers = dict.fromkeys(("idempotency-key", "x-title", "anthropic-beta", "user-agent"), CANARY)
    secrets.remember_credentials(f"https://a.test?sort_key={CANARY}&pageToken={CANARY}", headers, body)
    assert secrets.redact_values(body) == body


def test_signed_requests_add_no_secret_after_the_first():
    counts = set()
    for number in range(3):
        signed = f"AWS4-HMAC-SHA256 Credential={CANARY}/2026/x, SignedHeaders=host, Signature={number:064}"
        secrets.remember_credentials("", {"authorization": signed}, {})
        counts.add(len(secrets._known.now()))
    assert len(counts) == 1


pieces = st.sampled_from(
    ["://", ":", "@", "?", "key=", "&", "Basic ", "AWS4-", " ", "%", "é", "\ud800", CANARY]
)
texts = st.lists(pieces, max_size=8).map("".join)
names = st.sampled_from(["tools", "headers", "url", "authorization", "messages", "a"])
values = st.recursive(texts | st.none(), lambda inner: st.lists(inner) | st.dictionaries(names, inner))


@given(texts, texts, st.dictionaries(names, values))
def test_no_request_makes_it_raise(url, header, body):
    secrets._known = secrets._Known()
    secrets.remember_credentials(url, {"authorization": header, "cookie": header}, body)
    assert secrets.redact_values(body).keys() == body.keys()
