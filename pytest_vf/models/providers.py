"""From a model's name to the endpoint that serves it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from string import Template

from yarl import URL

from pytest_vf.config import secrets
from pytest_vf.config.providers import PROVIDERS, KnownProvider
from pytest_vf.config.settings import Config, Server
from pytest_vf.errors import ConfigError, Fault, nearest

HOW_TO_NAME = """\
  --vf-model=openai:NAME       (also anthropic:, gemini:, azure:, openrouter:, ollama: and others)
  --vf-model=NAME --vf-base-url=http://localhost:8000/v1
  --vf-model=local:HuggingFaceTB/SmolLM2-360M-Instruct
  --vf-model=replay:RUN_FOLDER"""
LITELLM = "litellm"
_ALWAYS_SCHEMES = ("openai", "anthropic", "openrouter", "ollama", "local", "replay")
"""Beside a `base_url`, any other prefix is part of the name, as in Ollama's `mistral:7b`."""
_SCHEMES = (*PROVIDERS, LITELLM, "local", "replay")
_BARE = KnownProvider(None, ("OPENAI_API_KEY",))
_UNKNOWN = KnownProvider(None, ())


@dataclass(frozen=True)
class Endpoint:
    model: str
    base_url: str
    """It may be empty for LiteLLM, which knows its providers' addresses."""
    dialects: tuple[str, ...]
    """The first is the default. An agent that speaks another of them is relayed in its own."""
    key_variable: str | None = None
    key: str | None = field(default=None, repr=False)
    provider: str | None = None
    """Its id in genai-prices. Set if this is the provider's own address, where its list prices hold."""
    full_name: str = ""
    lacks_key: str | None = None
    """What to say if it is called. Until then, a cache may have every reply."""
    scheme: str | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    may_change_dialect: bool = False
    """Whether we may follow the server's advice to use Responses."""

    @property
    def known(self) -> KnownProvider:
        return PROVIDERS.get(self.scheme or "", _UNKNOWN)

    def require_key(self) -> None:
        if self.lacks_key:
            raise Fault("provider", f"A reply is not in the cache, and {self.lacks_key}", fatal=True)


def split_name(model: str, config: Config | None = None) -> tuple[str | None, str]:
    """The scheme and the rest. Without `config`, it knows only the schemes that need none."""
    scheme, colon, rest = model.partition(":")
    others = config and (*config.providers, *(() if config.base_url else _SCHEMES))
    return (scheme, rest) if colon and scheme in (*_ALWAYS_SCHEMES, *(others or ())) else (None, model)


def find_endpoint(model: str, config: Config) -> Endpoint:
    scheme, name = split_name(model, config)
    if not name:
        raise ConfigError(f"The model {model!r} has no name. Name one like this:\n{HOW_TO_NAME}")
    known = PROVIDERS.get(scheme, _UNKNOWN) if scheme else _BARE
    given = _given_for(scheme, known, config)
    url = given.base_url or os.environ.get(known.url_variable or "", "").strip()
    if not (url or known.origin or scheme == LITELLM):
        raise ConfigError(_without_an_address(model, scheme, config))
    is_a_stand_in = bool(url and known.origin)
    # A stand-in for a provider may speak only its first dialect.
    dialects = (given.dialect,) if given.dialect else known.dialects[: 1 if is_a_stand_in else None]
    variables = [given.api_key_env] if given.api_key_env else known.key_variables
    variable = next(filter(_secret, variables), (None, *variables)[-1])
    needs_key = given.api_key_env or (scheme and not is_a_stand_in and not given.headers)
    needed = [*([variable] if variable and needs_key else []), *secrets.variables_in(given.headers.values())]
    lacks_key = _lacking(model, needed)
    if lacks_key and (not config.cache or config.cache_mode == "refresh"):
        raise ConfigError(lacks_key)
    return Endpoint(
        name,
        _with_version(url or known.origin or "", known, dialects[0]),
        dialects,
        variable,
        _secret(variable),
        provider=known.priced_as or scheme if scheme in PROVIDERS and not is_a_stand_in else None,
        full_name=model,
        lacks_key=lacks_key,
        scheme=scheme,
        headers=tuple(_headers_of(given)),
        may_change_dialect=not given.dialect and scheme != LITELLM,
    )


def _given_for(scheme: str | None, known: KnownProvider, config: Config) -> Server:
    """Its entry of `[providers]`, over those of the run's settings that can be meant for it."""
    of_the_run = Server(base_url=config.base_url, dialect=config.dialect, api_key_env=config.api_key_env)
    if scheme is None:
        return of_the_run
    own = config.providers.get(scheme, Server())
    schemes = {split_name(m, config)[0] for m in config.model}
    if None in schemes or own.base_url or (config.base_url and scheme not in _ALWAYS_SCHEMES):
        return own  # the run's settings describe another server
    others = schemes - {scheme, "local", "replay", *config.providers}
    shared = of_the_run.model_dump()
    if others and config.dialect not in known.dialects:
        del shared["dialect"]
    has_a_stand_in = config.base_url or os.environ.get(known.url_variable or "")
    if others and config.api_key_env and not (has_a_stand_in or own.api_key_env):
        advice = f"Name each one's variable with providers.{scheme}.api_key_env."
        raise ConfigError(f"--vf-api-key-env would send one key to several providers. {advice}")
    return Server(**shared | own.model_dump(exclude_none=True))


def _lacking(model: str, variables: list[str]) -> str | None:
    for variable in (variable for variable in variables if not _secret(variable)):
        if not variable.isidentifier() or len(variable) >= 40:
            raise ConfigError("--vf-api-key-env takes the name of a variable, not the key.")
        return f"{model} needs a key: set the variable {variable}."
    return None


def _secret(variable: str | None) -> str | None:
    if value := os.environ.get(variable or "", "").strip():
        secrets.remember(value)
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"{variable} holds a character that no key has. Copy the key again.")
    return value or None


def _headers_of(server: Server) -> Iterator[tuple[str, str]]:
    for name, text in server.headers.items():
        value = Template(text).safe_substitute({one: _secret(one) for one in secrets.variables_in([text])})
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(f"The header {name} holds a character that HTTP does not allow there.")
        if secrets.is_named_as_secret(name):
            secrets.remember(value.rpartition(" ")[2])
        yield name.lower(), value


def _with_version(address: str, known: KnownProvider, dialect: str) -> str:
    """The makers' SDKs take an address without the path, and people often give the whole one."""
    if not known.path:
        return address
    if not address.startswith(("http://", "https://")):
        raise ConfigError(f"{known.url_variable} must start with http:// or https://")
    url = URL(address)
    path = url.path.rstrip("/")
    if not re.search(r"/v\d|/deployments/", path):
        path = path.removesuffix("/openai") + known.path
    if known.dialects == ("gemini",) and dialect == "chat":
        path = path.removesuffix("/openai") + "/openai"
    return str(url.with_path(path).with_query(url.query))


def _without_an_address(model: str, scheme: str | None, config: Config) -> str:
    if scheme:
        variable = PROVIDERS[scheme].url_variable if scheme in PROVIDERS else None
        places = " or ".join(filter(None, (variable, f"providers.{scheme}.base_url")))
        return f"{model} needs an address: set {places}."
    prefix, colon, rest = model.replace("/", ":", 0 if ":" in model else 1).partition(":")
    if colon and (near := nearest(prefix, (*_SCHEMES, *config.providers), cutoff=0.7)):
        return f"No provider serves {model!r}. Did you mean '{near}:{rest}'?"
    return f"No provider serves {model!r}. Name a model like this:\n{HOW_TO_NAME}"
