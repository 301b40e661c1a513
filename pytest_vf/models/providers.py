"""From a model's name to the endpoint that serves it."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_vf.config import secrets
from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError, Fault, nearest

HOW_TO_NAME = """\
  --vf-model=openai:NAME       (also anthropic:, openrouter: and ollama:)
  --vf-model=NAME --vf-base-url=http://localhost:8000/v1
  --vf-model=local:HuggingFaceTB/SmolLM2-360M-Instruct
  --vf-model=replay:RUN_FOLDER"""


class _Provider(NamedTuple):
    base_url: str
    key_variable: str | None
    dialects: tuple[str, ...]
    url_variable: str | None = None


_PROVIDERS = {
    "openai": _Provider(
        "https://api.openai.com/v1", "OPENAI_API_KEY", ("chat", "responses"), "OPENAI_BASE_URL"
    ),
    "anthropic": _Provider(
        "https://api.anthropic.com", "ANTHROPIC_API_KEY", ("messages",), "ANTHROPIC_BASE_URL"
    ),
    "openrouter": _Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", ("chat",)),
    "ollama": _Provider("http://localhost:11434/v1", None, ("chat",)),
}
_SCHEMES = (*_PROVIDERS, "local", "replay")


@dataclass(frozen=True)
class Endpoint:
    model: str
    base_url: str
    dialects: tuple[str, ...]
    """The first is the default. An agent that speaks another of them is relayed in its own."""
    key_variable: str | None = None
    key: str | None = field(default=None, repr=False)
    provider: str | None = None
    """Set if this is the provider's own address, where its list prices hold."""
    full_name: str = ""
    lacks_key: str | None = None
    """What to say if it is called. Until then, a cache may have every reply."""

    def require_key(self) -> None:
        if self.lacks_key:
            raise Fault("provider", f"A reply is not in the cache, and {self.lacks_key}", fatal=True)


def split_name(model: str) -> tuple[str | None, str]:
    """The scheme and the rest. A bare name may hold a colon too, as `llama3:8b` does."""
    scheme, colon, rest = model.partition(":")
    return (scheme, rest) if colon and scheme in _SCHEMES else (None, model)


def find_endpoint(model: str, config: Config) -> Endpoint:
    scheme, name = split_name(model)
    if not name:
        raise ConfigError(f"The model {model!r} has no name. Name one like this:\n{HOW_TO_NAME}")
    if scheme is None:
        provider = _Provider(_base_url_of_bare(model, config), "OPENAI_API_KEY", ("chat",))
    else:
        provider = _PROVIDERS[scheme]
    # Beside a bare name, these settings describe that model's server and not the provider's.
    own = scheme is None or all(split_name(other)[0] for other in config.model)
    url, dialect, variable = (config.base_url, config.dialect, config.api_key_env) if own else (None,) * 3
    url = url or os.environ.get(provider.url_variable or "")
    key_variable = variable or provider.key_variable
    key = os.environ.get(key_variable or "", "").strip() or None
    lacks_key = None
    if key is None and (variable or (key_variable and not url)):
        shown = (
            key_variable if key_variable and key_variable.isidentifier() and len(key_variable) < 40 else None
        )
        if not shown:
            raise ConfigError("--vf-api-key-env takes the name of a variable, not the key.")
        lacks_key = f"{model} needs a key: set the variable {shown}."
        if not config.cache or config.cache_mode == "refresh":
            raise ConfigError(lacks_key)
    if key is not None:
        secrets.remember(key)
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{key_variable} holds a character that no key has. Copy the key again.")
    # A stand-in for a provider may speak only its first dialect.
    dialects = (dialect,) if dialect else provider.dialects[: 1 if url else None]
    address, own_provider = url or provider.base_url, None if url else scheme
    return Endpoint(name, address, dialects, key_variable, key, own_provider, model, lacks_key)


def _base_url_of_bare(model: str, config: Config) -> str:
    if config.base_url:
        return config.base_url
    scheme, colon, rest = model.replace("/", ":", 0 if ":" in model else 1).partition(":")
    if colon and (near := nearest(scheme, _SCHEMES, cutoff=0.7)):
        raise ConfigError(f"No provider serves {model!r}. Did you mean '{near}:{rest}'?")
    raise ConfigError(f"No provider serves {model!r}. Name a model like this:\n{HOW_TO_NAME}")
