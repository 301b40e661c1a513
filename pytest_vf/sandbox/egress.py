"""An HTTP proxy on the host, which is the only way out of a sandbox that has a list of allowed hosts."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from pytest_vf.sandbox.settings import Network

_WEB_PORTS = ("80", "443")
_CHUNK = 1 << 16
_CONNECT_SECONDS = 30
_DROPPED_HEADERS = ("host:", "connection:", "proxy-")


class Egress:
    def __init__(self, policy: Network, on_attempt: Callable[[str, bool], None]) -> None:
        self._policy, self._on_attempt = policy, on_attempt
        self._connections: set[asyncio.Task[None]] = set()
        self._server: asyncio.Server | None = None

    async def listen(self) -> int:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return int(self._server.sockets[0].getsockname()[1])

    def switch(self, policy: Network) -> None:
        """What was opened under the old policy is cut."""
        before, self._policy = self._policy, policy
        for connection in self._connections if policy != before else ():
            connection.cancel()

    def close(self) -> None:
        self.switch("none")
        if self._server:
            self._server.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.add(task := asyncio.create_task(self._serve(reader, writer)))
        task.add_done_callback(self._connections.discard)
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            host, port, opening = _read_request(await reader.readuntil(b"\r\n\r\n"))
            addresses = await self._allowed_addresses(host, port)
            if not addresses:
                writer.write(_refusal("403 Forbidden", "The network policy does not allow this host."))
                return
            their_reader, their_writer = await _connect(addresses, port)
        except (ValueError, EOFError, asyncio.LimitOverrunError):
            writer.write(_refusal("400 Bad Request", "This is an HTTP proxy."))
            return
        except OSError:
            writer.write(_refusal("502 Bad Gateway", "The host cannot be reached."))
            return
        if opening:
            their_writer.write(opening)
        else:
            writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
        upload = asyncio.create_task(_pipe(reader, their_writer))
        try:
            await _pipe(their_reader, writer)
        finally:
            upload.cancel()
            their_writer.close()

    async def _allowed_addresses(self, host: str, port: int) -> list[str]:
        """A refused name is not even looked up, since a lookup can carry data out."""
        listed = [] if isinstance(self._policy, str) else self._policy
        addresses: list[str] = []
        allowed = self._policy == "open" or is_listed(host, port, listed)
        try:
            if allowed:
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
                # This machine and its metadata service are reached only if they are named outright.
                outright = is_listed(host, port, [entry for entry in listed if "*" not in entry])
                addresses = [str(info[4][0]) for info in found if outright or not _is_own(str(info[4][0]))]
                allowed = bool(addresses)
        finally:
            self._on_attempt(f"{host}:{port}", allowed)
        return addresses


def is_listed(host: str, port: int, entries: Sequence[str]) -> bool:
    for name, _, own_port in (entry.partition(":") for entry in entries):
        if fnmatchcase(host, name) and str(port) in ([own_port] if own_port else _WEB_PORTS):
            return True
    return False


def _is_own(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


def _read_request(head: bytes) -> tuple[str, int, bytes | None]:
    """The host, the port, and what to send there first unless it is a tunnel."""
    first, *headers = head.decode("latin-1").rstrip("\r\n").split("\r\n")
    method, target, version = first.split(" ")
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    if not url.hostname or url.scheme != ("" if method == "CONNECT" else "http"):
        raise ValueError(target)
    host = url.hostname.rstrip(".")[:253]
    port = url.port or (443 if method == "CONNECT" else 80)
    if method == "CONNECT":
        return host, port, None
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    kept = [header for header in headers if not header.lower().startswith(_DROPPED_HEADERS)]
    lines = [
        f"{method} {path} {version}",
        f"Host: {url.netloc.rpartition('@')[2]}",
        "Connection: close",
        *kept,
    ]
    return host, port, "\r\n".join([*lines, "", ""]).encode("latin-1")


async def _connect(addresses: list[str], port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    for address in addresses:
        with suppress(OSError):
            return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS)
    raise ConnectionError


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(_CHUNK):
            writer.write(data)
            await writer.drain()
        writer.write_eof()


def _refusal(status: str, text: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nContent-Length: {len(text)}\r\nConnection: close\r\n\r\n{text}".encode()
