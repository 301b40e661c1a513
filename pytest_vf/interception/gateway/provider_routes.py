"""The gateway's routes: the variables that lead to each, and the provider's address that it leads to.

A route is one part of a path, and stands for an address as an SDK would read it from its variable:

    the child has      OPENAI_BASE_URL=http://127.0.0.1:4567/SECRET/openai
    and so it calls    http://127.0.0.1:4567/SECRET/openai/chat/completions
    which goes on to   https://api.openai.com/v1/chat/completions
"""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from yarl import URL

from pytest_vf.config.providers import PROVIDERS, KnownProvider
from pytest_vf.config.settings import Server
from pytest_vf.interception.capture.destinations import GATEWAY_ROUTES

_VERSION = re.compile(r"/v\d\w*(?=/|$)")


class Route(NamedTuple):
    """One address of one provider."""

    provider: str
    known: KnownProvider
    variables: tuple[str, ...]
    """The variables that may hold its address. The first is the one that a child gets."""
    configured: str | None
    """Its address under `providers`."""

    @property
    def given(self) -> str | None:
        """The address that the user gave. It is read for each call, since a fixture may set a variable."""
        values = (os.environ.get(name, "").strip() for name in self.variables)
        return self.configured or next(filter(None, values), None)

    @property
    def address(self) -> str | None:
        return self.given or self.known.origin

    def url_of(self, path: str, query: str) -> URL:
        """Give the URL for a request's path below this route. Both parts are percent-encoded."""
        address = URL(self.address or "")
        base = address.raw_path.rstrip("/")
        # SDKs disagree on whether the version is part of the address, and a child cannot know which we have.
        version = _VERSION.match(path)
        if version:
            base = base.removesuffix(version[0])
        elif not (self.given or _VERSION.search(base + path)):
            base += self.known.version
        query = "&".join(filter(None, (address.raw_query_string, query)))
        return URL.build(
            scheme=address.scheme,
            authority=address.raw_authority,
            path=base + path,
            query_string=query,
            encoded=True,
        )


def routes_of(providers: Mapping[str, Server]) -> dict[str, Route]:
    """Give every route by its name, which is that of its provider or of a further variable."""
    routes = {}
    for name in {**PROVIDERS, **providers}:
        known = PROVIDERS.get(name, KnownProvider(None, ()))
        configured = providers.get(name, Server()).base_url
        variables = tuple(filter(None, (known.url_variable, *known.other_url_variables)))
        routes[name] = Route(name, known, variables, configured)
        for variable in known.other_url_variables:  # it may hold another address than the first does
            routes[variable.lower()] = Route(name, known, (variable, *variables), configured)
    return routes


def announce(gateway: str, routes: Mapping[str, Route]) -> dict[str, str]:
    """Tell `capture/` what the gateway with this URL stands for, and give the variables that lead there."""
    GATEWAY_ROUTES.update(
        {f"{gateway}/{name}": route.address for name, route in routes.items() if route.address}
    )
    usable = {name: route for name, route in routes.items() if route.variables and route.address}
    return {route.variables[0]: f"{gateway}/{name}" for name, route in usable.items()}
