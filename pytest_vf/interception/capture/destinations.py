"""The addresses at which models are served, and those that `cache_hosts` adds."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from pytest_vf.config.providers import PROVIDERS

GATEWAY_ROUTES: dict[str, str] = {}
"""While the gateway is up: each address that it serves, and the provider's address that this stands for."""
LOOPBACK = "localhost"
_LOOPBACK_NAMES = ("127.0.0.1", "::1", "0.0.0.0")
_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_OTHER_HOSTS = re.compile(
    r"(.+\.)?(bedrock[\w-]*|runtime(-fips)?\.sagemaker|aws-external-anthropic)\.[a-z]{2}(-[a-z]+)+-\d+"
    r"\.((vpce\.)?amazonaws\.com|api\.aws)"
    r"|([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com|claude\.googleapis\.com"
    r"|.+\.(openai|services\.ai|models\.ai)\.azure\.com|\w+\.api\.openai\.com|router\.huggingface\.co"
    r"|api\.(cohere\.(com|ai)|voyageai\.com|replicate\.com|(cerebras|fireworks|perplexity|together)\.ai)"
)
"""The hosts of providers that a model's name cannot start with."""
_VARIABLES = (
    *(provider.url_variable for provider in PROVIDERS.values() if provider.url_variable),
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    "GOOGLE_VERTEX_BASE_URL",
    "OPENAI_API_BASE",
)


class Address(NamedTuple):
    """A URL without its scheme and query. Every name for loopback is the same host."""

    host: str
    port: int | None
    """None stands for any port."""
    path: str = ""

    @property
    def server(self) -> str:
        return f"{self.host}:{self.port}"

    def has_server_of(self, other: "Address") -> bool:
        return self.host == other.host and self.port in (None, other.port)

    def covers(self, other: "Address") -> bool:
        """Whether `other` is this address or lies below it."""
        return self.has_server_of(other) and f"{other.path}/".startswith(f"{self.path}/")


def host_name(host: str) -> str:
    host = host.lower().removesuffix(".")
    return LOOPBACK if host in _LOOPBACK_NAMES else host


@lru_cache(maxsize=1024)
def address_of(text: str) -> Address:
    """Read a URL, or a host with an optional port and path. A text that is neither covers nothing."""
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return Address("", 0)
    return Address(host_name(parts.hostname or ""), port, parts.path.rstrip("/"))


_BUILT_IN = [address_of(one.origin)._replace(path="") for one in PROVIDERS.values() if one.origin]


class Destinations(NamedTuple):
    """Tells from an address whether a request to it is ours to see."""

    configured: Iterable[str] = ()
    """The base URLs that the config gives to providers."""
    cache_hosts: Iterable[str] = ()

    def is_provider(self, address: Address) -> bool:
        if _OTHER_HOSTS.fullmatch(address.host):
            return True
        return any(provider.covers(address) for provider in self._providers())

    def is_providers_server(self, address: Address) -> bool:
        """Whether a provider is at this host and port, under any path."""
        if _OTHER_HOSTS.fullmatch(address.host):
            return True
        return any(provider.has_server_of(address) for provider in self._providers())

    def in_cache_hosts(self, address: Address) -> Address | None:
        """Give the entry of `cache_hosts` that covers an address most closely."""
        entries = [entry for entry in map(address_of, self.cache_hosts) if entry.covers(address)]
        return max(entries, key=lambda entry: len(entry.path), default=None)

    def _providers(self) -> list[Address]:
        # The variables are read each time, since a fixture or a `.env` file may set them late.
        texts = [os.environ.get(name, "").strip() for name in _VARIABLES]
        texts += [*self.configured, *GATEWAY_ROUTES.values()]
        return _BUILT_IN + [address_of(text) for text in texts if text]


def is_gateway(address: Address) -> bool:
    return any(address_of(route).has_server_of(address) for route in tuple(GATEWAY_ROUTES))


def through_gateway(url: str) -> str | None:
    """Give the gateway's URL for a provider's, if the gateway forwards there."""
    for route, provider in tuple(GATEWAY_ROUTES.items()):
        base = address_of(provider)
        if base.covers(address_of(url)):
            parts = urlsplit(url)
            rest = parts._replace(scheme="", netloc="", path=parts.path.removeprefix(base.path))
            return route.rstrip("/") + rest.geturl()
    return None
