"""Finds the endpoint that serves a model, from the model's name and the config."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from string import Template

from yarl import URL

from pytest_vf.config import credentials, secrets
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
"""With a `base_url`, any other prefix is part of the name, as in Ollama's `mistral:7b`."""
_SCHEMES = (*PROVIDERS, LITELLM, "local", "replay")
_BARE = KnownProvider(None, ("OPENAI_API_KEY",))
_UNKNOWN = KnownProvider(None, ())
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]+")


@dataclass(frozen=True)
class Endpoint:
    """Where a model is called, in which dialects, and with what key."""

    model: str
    base_url: str
    """Its address, which may be empty for LiteLLM, since that knows its providers' addresses."""
    dialects: tuple[str, ...]
    """The first is the default. An agent that speaks another of them is relayed in its own."""
    key_variable: str | None = None
    key: str | None = field(default=None, repr=False)
    provider: str | None = None
    """Its id in genai-prices. Set if this is the provider's own address, where its list prices hold."""
    full_name: str = ""
    lacks_key: str | None = None
    """The complaint about a missing key. It is raised only on a call, since a cache may have every reply."""
    scheme: str | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    may_change_dialect: bool = False
    """Whether we may follow the server's advice to use Responses."""

    @property
    def known(self) -> KnownProvider:
        return PROVIDERS.get(self.scheme or "", _UNKNOWN)

    @property
    def has_a_bearer_token(self) -> bool:
        """Whether `key` goes in the header `Authorization`, whichever header the API has for its keys.

        An Entra token is a JWT, which none of Azure's keys is, so it is known in any variable.
        """
        if not self.key:
            return False
        if self.key_variable and self.key_variable == self.known.token_variable:
            return True
        is_azure = self.scheme == "azure" or (URL(self.base_url).host or "").endswith(".azure.com")
        return is_azure and bool(_JWT.fullmatch(self.key))

    def require_key(self) -> None:
        if self.lacks_key:
            raise Fault("provider", f"A reply is not in the cache, and {self.lacks_key}", fatal=True)


def split_name(model: str, config: Config | None = None) -> tuple[str | None, str]:
    """Return a model's scheme, if it has one, and the rest of its name.

    Without `config`, only the schemes that hold under any config are known.
    """
    schemes = list(_ALWAYS_SCHEMES)
    if config:
        schemes += config.providers
        if not config.base_url:
            schemes += _SCHEMES
    scheme, colon, rest = model.partition(":")
    if colon and scheme in schemes:
        return scheme, rest
    return None, model


def find_endpoint(model: str, config: Config) -> Endpoint:
    scheme, name = split_name(model, config)
    if not name:
        raise ConfigError(f"The model {model!r} has no name. Name one like this:\n{HOW_TO_NAME}")
    known = PROVIDERS.get(scheme, _UNKNOWN) if scheme else _BARE
    given = _server_settings(scheme, known, config)
    url = given.base_url or os.environ.get(known.url_variable or "", "").strip()
    if not (url or known.origin or scheme == LITELLM):
        raise ConfigError(_without_an_address(model, scheme, config))
    is_a_proxy = bool(url and known.origin)  # the provider's name, at another address than its own
    dialects: tuple[str, ...] = known.dialects
    if given.dialect:
        dialects = (given.dialect,)
    elif is_a_proxy:  # it may speak only the provider's first dialect
        dialects = known.dialects[:1]
    variable = given.api_key_env or _key_variable_of(known)
    needs_key = given.api_key_env or (scheme and not is_a_proxy and not given.headers)
    needed = [variable] if variable and needs_key else []
    needed += secrets.variables_in(given.headers.values())
    lacks_key = _lacking(model, needed)
    if lacks_key and (not config.cache or config.cache_mode == "refresh"):
        raise ConfigError(lacks_key)
    has_list_prices = scheme in PROVIDERS and not is_a_proxy
    return Endpoint(
        name,
        _with_version(url or known.origin or "", known, dialects[0]),
        dialects,
        variable,
        _secret(variable),
        provider=(known.priced_as or scheme) if has_list_prices else None,
        full_name=model,
        lacks_key=lacks_key,
        scheme=scheme,
        headers=tuple(_headers_of(given)),
        may_change_dialect=not given.dialect and scheme != LITELLM,
    )


def _server_settings(scheme: str | None, known: KnownProvider, config: Config) -> Server:
    """Return a provider's entry of `[providers]`, filled in with the run-wide settings meant for it."""
    run_wide = Server(base_url=config.base_url, dialect=config.dialect, api_key_env=config.api_key_env)
    if scheme is None:
        return run_wide
    own = config.providers.get(scheme, Server())
    schemes = {split_name(m, config)[0] for m in config.model}
    if None in schemes or own.base_url or (config.base_url and scheme not in _ALWAYS_SCHEMES):
        return own  # the run's settings describe another server
    others = schemes - {scheme, "local", "replay", *config.providers}
    shared = run_wide.model_dump()
    if others and config.dialect not in known.dialects:
        del shared["dialect"]
    has_a_proxy = config.base_url or os.environ.get(known.url_variable or "")
    if others and config.api_key_env and not (has_a_proxy or own.api_key_env):
        advice = f"Name each one's variable with providers.{scheme}.api_key_env."
        raise ConfigError(f"--vf-api-key-env would send one key to several providers. {advice}")
    return Server(**shared | own.model_dump(exclude_none=True))


def _key_variable_of(known: KnownProvider) -> str | None:
    """Return the first of a provider's variables that is set, or else its key's, to name in an error."""
    for variable in (*known.key_variables, known.token_variable):
        if _secret(variable):
            return variable
    return known.key_variables[-1] if known.key_variables else None


def _lacking(model: str, variables: list[str]) -> str | None:
    """Return the complaint about the first of these variables that is not set."""
    for variable in variables:
        if _secret(variable):
            continue
        if not variable.isidentifier() or len(variable) >= 40:  # it may be a key, which must not be shown
            raise ConfigError("--vf-api-key-env takes the name of a variable, not the key.")
        return f"{model} needs a key: set the variable {variable}."
    return None


def _secret(variable: str | None) -> str | None:
    """Return the key that a variable holds, and have it hidden from now on."""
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
        for credential in credentials.in_headers({name: value}):
            secrets.remember(credential)
        yield name.lower(), value


def _with_version(address: str, known: KnownProvider, dialect: str) -> str:
    """Return an address with its API's path, such as `/v1`. People give it with or without that."""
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
    """Return the complaint about a model for which no address is known."""
    if scheme:
        variable = PROVIDERS[scheme].url_variable if scheme in PROVIDERS else None
        places = " or ".join(filter(None, (variable, f"providers.{scheme}.base_url")))
        return f"{model} needs an address: set {places}."
    prefix, separator, rest = model.partition(":" if ":" in model else "/")
    near = nearest(prefix, (*_SCHEMES, *config.providers), cutoff=0.7)
    if separator and near:
        return f"No provider serves {model!r}. Did you mean '{near}:{rest}'?"
    return f"No provider serves {model!r}. Name a model like this:\n{HOW_TO_NAME}"
