import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pytest_vf.config.providers import PROVIDERS
from pytest_vf.config.settings import Config, Server
from pytest_vf.interception.gateway.children import changes_to
from pytest_vf.interception.gateway.provider_routes import routes_of


@pytest.fixture(autouse=True)
def no_addresses(monkeypatch):
    for route in routes_of({}).values():
        for name in route.variables:
            monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("name", "address", "path", "expected"),
    [
        ("openai", None, "/responses", "https://api.openai.com/v1/responses"),
        ("openai", None, "/v1/responses", "https://api.openai.com/v1/responses"),
        ("openai", "http://proxy:4000", "/responses", "http://proxy:4000/responses"),
        ("openai", "http://proxy/a/v1/?team=x", "/files/a%2Fb", "http://proxy/a/v1/files/a%2Fb?team=x"),
        ("anthropic", None, "/v1/messages", "https://api.anthropic.com/v1/messages"),
        ("anthropic", None, "/messages", "https://api.anthropic.com/v1/messages"),
        ("anthropic", "http://proxy/v1", "/v1/messages", "http://proxy/v1/messages"),
        ("gemini", None, "/upload/v1beta/files", f"{PROVIDERS['gemini'].origin}/upload/v1beta/files"),
        ("groq", None, "/openai/v1/models", "https://api.groq.com/openai/v1/models"),
        ("groq", None, "/models", "https://api.groq.com/openai/v1/models"),
        ("together", None, "/embeddings", "https://api.together.xyz/v1/embeddings"),
        ("own", "http://[::1]:8000/v1", "/embeddings", "http://[::1]:8000/v1/embeddings"),
    ],
)
def test_where_a_path_leads(name, address, path, expected):
    assert str(routes_of({name: Server(base_url=address)})[name].url_of(path, "")) == expected


@given(st.text("/@:.%\\av1?#["), st.text("&=@/a"))
def test_no_path_leads_to_another_server(path, query):
    url = routes_of({})["anthropic"].url_of(f"/{path}", query)
    assert str(url).startswith("https://api.anthropic.com/")


def test_each_variable_of_a_provider_keeps_its_own_address(monkeypatch):
    routes = routes_of({})
    monkeypatch.setenv("OPENAI_API_BASE", "http://old")
    assert (routes["openai"].address, routes["openai_api_base"].address) == ("http://old", "http://old")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://new")
    assert (routes["openai"].address, routes["openai_api_base"].address) == ("http://new", "http://old")


def test_a_child_with_a_proxy_reaches_the_gateway_directly():
    ours = {"OPENAI_BASE_URL": "http://10.0.0.1:1/secret/openai"}
    assert changes_to({"HTTP_PROXY": "p", "NO_PROXY": "a"}, ours)["no_proxy"] == "a,10.0.0.1"
    assert changes_to({"HTTP_PROXY": "p", "NO_PROXY": "*"}, ours) == ours
    assert changes_to({"HTTP_PROXY": "p", "OPENAI_BASE_URL": ""}, ours) == {}


@pytest.mark.parametrize("address", ["8000", "https://a", "http://a:70000", "http://a/short", "http://u:p@a"])
def test_a_wrong_address_for_the_gateway(address):
    with pytest.raises(ValidationError, match="must be http://HOST"):
        Config(gateway=address)
