"""The gateway's socket and secret. The server behind them is loaded only when a connection comes.

Most children call no model, as the `uname` that an SDK runs does not, and aiohttp is slow to import.
"""

import asyncio
import socket
from collections.abc import Callable, Mapping
from secrets import token_urlsafe

from yarl import URL

from pytest_vf.config import secrets
from pytest_vf.errors import ConfigError, Fault
from pytest_vf.interception.gateway.provider_routes import Route


class Listener:
    """Accepts connections from the moment that it is made. They wait until `serve` runs."""

    def __init__(self, address: str | None) -> None:
        """`address` is the config key `gateway`."""
        wanted = URL(address or "http://127.0.0.1")
        self._secret = wanted.path.strip("/") or token_urlsafe(24)
        secrets.remember(self._secret)
        self._socket = _listen(wanted)
        self.url = str(wanted.with_port(self._socket.getsockname()[1]).with_path(self._secret))

    async def serve(self, routes: Mapping[str, Route], stray_call: Callable[[], Fault | None]) -> None:
        """Answer requests until this is cancelled."""
        with self._socket:
            self._socket.setblocking(False)
            first, _ = await asyncio.get_running_loop().sock_accept(self._socket)
            from pytest_vf.interception.gateway.gateway import Gateway

            await Gateway(self._secret, routes, stray_call).serve(self._socket, first)


def _listen(address: URL) -> socket.socket:
    host = address.host or ""
    port = address.explicit_port or 0
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        raise ConfigError(f"The gateway cannot listen at {address.origin()}: {error.strerror}") from None
