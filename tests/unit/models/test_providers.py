import pytest

from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError
from pytest_vf.models.providers import find_endpoint


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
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
