import genai_prices.data
import openai
import pytest

from pytest_vf.config.providers import PROVIDERS
from pytest_vf.config.settings import Config, Price, Provider
from pytest_vf.errors import ConfigError
from pytest_vf.models.endpoints import Endpoint, find_endpoint
from pytest_vf.models.remote import Remote
from support.episodes import Echo, play


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for known in PROVIDERS.values():
        for name in filter(None, (*known.key_variables, known.token_variable, known.url_variable)):
            monkeypatch.delenv(name, raising=False)


def test_a_bare_name_may_hold_a_colon():
    assert find_endpoint("llama3:8b", Config(base_url="http://here/v1")).model == "llama3:8b"


def test_a_providers_key_does_not_go_to_a_bare_models_server(monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-or-secret")
    config = Config(model=["mine", "openrouter:a/b"], base_url="http://here/v1")
    assert find_endpoint("openrouter:a/b", config).base_url == "https://openrouter.ai/api/v1"
    assert find_endpoint("mine", config).key is None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("openai:x", "set the variable OPENAI_API_KEY"),
        ("opnai:x", "'openai:x'"),
        ("openai/x", "'openai:x'"),
        ("x", "--vf-base-url"),
    ],
)
def test_a_model_that_cannot_be_reached_is_refused(name, message):
    with pytest.raises(ConfigError, match=message):
        find_endpoint(name, Config())


@pytest.mark.parametrize(
    ("name", "variable", "address"),
    [
        ("azure", "AZURE_OPENAI_API_KEY", "https://mine.openai.azure.com/openai/v1"),
        ("gemini", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta"),
        ("groq", "GROQ_API_KEY", "https://api.groq.com/openai/v1"),
        ("mistral", "MISTRAL_API_KEY", "https://api.mistral.ai/v1"),
        ("deepseek", "DEEPSEEK_API_KEY", "https://api.deepseek.com"),
        ("xai", "XAI_API_KEY", "https://api.x.ai/v1"),
        ("together", "TOGETHER_API_KEY", "https://api.together.xyz/v1"),
    ],
)
def test_each_provider_has_its_address_and_its_key(monkeypatch, name, variable, address):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/")
    with pytest.raises(ConfigError, match=variable):
        find_endpoint(f"{name}:m", Config())
    monkeypatch.setenv(variable, "dummy")
    endpoint = find_endpoint(f"{name}:m", Config())
    assert (endpoint.model, endpoint.base_url, endpoint.key) == ("m", address, "dummy")
    assert endpoint.provider in {provider.id for provider in genai_prices.data.providers}
    beside_a_server = find_endpoint(f"{name}:7b", Config(model=f"{name}:7b", base_url="http://here/v1"))
    assert (beside_a_server.model, beside_a_server.base_url, beside_a_server.key) == (
        f"{name}:7b",
        "http://here/v1",
        None,
    )
    assert find_endpoint(f"{name}:m", Config(base_url="http://here/v1", providers={name: {}})) == endpoint


@pytest.mark.parametrize("address", [None, "http://gateway/v1"])
def test_a_dialect_is_not_forced_on_another_providers_model(monkeypatch, address):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, "dummy")
    config = Config(model=["openai:a", "anthropic:b"], dialect="responses", base_url=address)
    assert [find_endpoint(model, config).dialects for model in config.model] == [
        ("responses",),
        ("messages",),
    ]


def test_one_key_is_not_sent_to_two_providers():
    with pytest.raises(ConfigError, match=r"providers\.groq\.api_key_env"):
        find_endpoint("groq:b", Config(model=["openai:a", "groq:b"], api_key_env="MINE"))


async def test_each_provider_is_called_in_its_own_way(model, monkeypatch):
    origin = model.url.removesuffix("/v1")
    for name in ("azure", "gemini", "mistral"):
        monkeypatch.setenv(PROVIDERS[name].url_variable, origin)
        monkeypatch.setenv(PROVIDERS[name].key_variables[-1], name)
        sampling = {"extra": {"seed": 7}} if name == "mistral" else {}
        episode = await play(Echo(prompt="ok"), f"{name}:m", sampling=sampling, provider={"stream": True})
        assert episode.status == "solved"
    azure, gemini, mistral = model.calls
    assert (azure.http.path, azure.http.headers["api-key"]) == ("/openai/v1/chat/completions", "azure")
    assert gemini.http.path_qs == "/v1beta/models/m:streamGenerateContent?alt=sse"
    assert (gemini.http.headers["x-goog-api-key"], list(gemini.body)) == ("gemini", ["contents"])
    assert set(mistral.body) == {"model", "messages", "stream", "random_seed"}


ENTRA = "eyJhbGciOiJub25lIn0.eyJhdWQiOiJkdW1teSJ9.ZHVtbXk"


def credentials_of(headers):
    sent = {name.lower(): value for name, value in headers.items()}
    return {name: sent[name] for name in ("authorization", "api-key", "x-api-key") if name in sent}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kinds", [["API_KEY"], ["AD_TOKEN"], ["AD_TOKEN", "API_KEY"]])
async def test_azures_key_or_token_is_sent_as_its_sdk_sends_it(model, monkeypatch, kinds, stream):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", model.url.removesuffix("/v1"))
    for kind in kinds:
        monkeypatch.setenv(f"AZURE_OPENAI_{kind}", f"dummy-{kind}")
    with openai.AzureOpenAI(api_version="v1", base_url=model.url) as client:
        client.responses.create(model="m", input="ok")
    episode = await play(Echo(prompt="ok"), "azure:m", provider={"stream": stream})
    theirs, ours = (credentials_of(call.http.headers) for call in model.calls)
    assert (episode.status, ours, len(ours)) == ("solved", theirs, 1)


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (["AUTH_TOKEN"], {"authorization": "Bearer dummy-AUTH_TOKEN"}),
        (["AUTH_TOKEN", "API_KEY"], {"x-api-key": "dummy-API_KEY"}),
    ],
)
async def test_anthropics_token_is_used_if_there_is_no_key(model, monkeypatch, kinds, expected):
    for kind in kinds:
        monkeypatch.setenv(f"ANTHROPIC_{kind}", f"dummy-{kind}")
    await play(Echo(prompt="ok"), "anthropic:m", base_url=model.url)
    headers = model.calls[0].http.headers
    assert (credentials_of(headers), "anthropic-version" in headers) == (expected, True)


@pytest.mark.parametrize("dialect", ["chat", "responses"])
@pytest.mark.parametrize("variable", ["AZURE_OPENAI_API_KEY", "MINE"])
async def test_an_entra_token_is_a_bearer_token_in_any_variable(model, monkeypatch, variable, dialect):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", model.url.removesuffix("/v1"))
    monkeypatch.setenv(variable, ENTRA)
    await play(Echo(prompt="ok"), "azure:m", api_key_env=variable, dialect=dialect)
    assert credentials_of(model.calls[0].http.headers) == {"authorization": f"Bearer {ENTRA}"}


@pytest.mark.parametrize(
    ("host", "key", "is_bearer"),
    [
        ("mine.services.ai.azure.com", ENTRA, True),
        ("mine.services.ai.azure.com", "0123abcd", False),
        ("gateway.example", ENTRA, False),
    ],
)
def test_claude_on_azure_takes_an_entra_token_too(host, key, is_bearer):
    endpoint = Endpoint("m", f"https://{host}/anthropic", ("messages",), key=key, scheme="anthropic")
    assert endpoint.has_a_bearer_token == is_bearer


@pytest.mark.parametrize(
    ("url", "is_openai"),
    [
        ("https://api.openai.com/v1", True),
        ("https://api.openai.com.proxy.example/v1", False),
        ("https://proxy.example/https://api.openai.com/v1", False),
    ],
)
def test_only_openais_own_host_starts_with_the_new_name_of_max_tokens(url, is_openai):
    remote = Remote(Endpoint("m", url, ("chat",)), Provider(), Price())
    assert remote._adaptation.wants_completion_tokens == is_openai
