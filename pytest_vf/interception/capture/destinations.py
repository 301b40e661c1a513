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
_ENCODED_VARIABLES = tuple(map(os.environ.encodekey, _VARIABLES))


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

    configured: tuple[str, ...] = ()
    """The base URLs that the config gives to providers."""
    cache_hosts: tuple[str, ...] = ()

    def is_provider(self, address: Address) -> bool:
        return any(provider.covers(address) for provider in self._providers_on(address.host))

    def is_providers_server(self, address: Address) -> bool:
        """Whether a provider is at this host and port, under any path."""
        return any(provider.has_server_of(address) for provider in self._providers_on(address.host))

    def in_cache_hosts(self, address: Address) -> Address | None:
        """Give the entry of `cache_hosts` that covers an address most closely."""
        if not self.cache_hosts:
            return None
        entries = [entry for entry in map(address_of, self.cache_hosts) if entry.covers(address)]
        return max(entries, key=lambda entry: len(entry.path), default=None)

    def _providers_on(self, host: str) -> list[Address]:
        return _providers_on(host, (*self.configured, *GATEWAY_ROUTES.values(), *_in_variables()))


def _in_variables() -> Iterable[str]:
    """Give the providers' variables as they are now, since a fixture or a `.env` file may set them late."""
    encoded = getattr(os.environ, "_data", None)  # every request comes here, and `os.environ.get` is slow
    if encoded is None:
        return filter(None, map(os.environ.get, _VARIABLES))
    return map(os.fsdecode, filter(None, map(encoded.get, _ENCODED_VARIABLES)))


@lru_cache(maxsize=256)
def _providers_on(host: str, urls: tuple[str, ...]) -> list[Address]:
    if _OTHER_HOSTS.fullmatch(host):
        return [Address(host, None)]
    addresses = [*_BUILT_IN, *(address_of(url.strip()) for url in urls)]
    return [address for address in addresses if address.host == host]


def is_gateway(address: Address) -> bool:
    route = next(iter(GATEWAY_ROUTES), None)  # they are all on one server
    return route is not None and address_of(route).has_server_of(address)


def through_gateway(url: str) -> str | None:
    """Give the gateway's URL for a provider's, if the gateway forwards there."""
    for route, provider in tuple(GATEWAY_ROUTES.items()):
        base = address_of(provider)
        if base.covers(address_of(url)):
            parts = urlsplit(url)
            rest = parts._replace(scheme="", netloc="", path=parts.path.removeprefix(base.path))
            return route.rstrip("/") + rest.geturl()
    return None
