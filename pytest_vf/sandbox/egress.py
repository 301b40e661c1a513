"""An HTTP proxy on the host, which is the only way out of a sandbox that has a list of allowed hosts."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from pytest_vf.sandbox.sandbox_settings import Network

_WEB_PORTS = ("80", "443")
_CHUNK = 1 << 16
_CONNECT_SECONDS = 30
_DROPPED_HEADERS = ("host:", "connection:", "proxy-")


class Egress:
    """The proxy of one sandbox. `on_attempt` gets each `host:port` asked for, and whether it was allowed."""

    def __init__(self, policy: Network, on_attempt: Callable[[str, bool], None]) -> None:
        self._policy = policy
        self._on_attempt = on_attempt
        self._connections: set[asyncio.Task[None]] = set()
        self._server: asyncio.Server | None = None

    async def listen(self) -> int:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return int(self._server.sockets[0].getsockname()[1])

    def switch(self, policy: Network) -> None:
        """Change the policy, and cut the connections that were opened under another one."""
        if policy != self._policy:
            for connection in self._connections:
                connection.cancel()
        self._policy = policy

    def close(self) -> None:
        self.switch("none")
        if self._server:
            self._server.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(task)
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
        """Return the addresses of a host that the policy allows, and report the attempt."""
        listed = [] if isinstance(self._policy, str) else self._policy
        addresses: list[str] = []
        allowed = self._policy == "open" or is_listed(host, port, listed)
        try:
            if allowed:  # a refused name is not even looked up, since a lookup can carry data out
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
                addresses = [str(socket_address[0]) for *_, socket_address in found]
                # This machine and its metadata service are reached only if they are named outright.
                if not is_listed(host, port, [entry for entry in listed if "*" not in entry]):
                    addresses = [address for address in addresses if not _is_local(address)]
                allowed = bool(addresses)
        finally:
            self._on_attempt(f"{host}:{port}", allowed)
        return addresses


def is_listed(host: str, port: int, entries: Sequence[str]) -> bool:
    for entry in entries:
        pattern, _, listed_port = entry.partition(":")
        ports = [listed_port] if listed_port else _WEB_PORTS
        if fnmatchcase(host, pattern) and str(port) in ports:
            return True
    return False


def _is_local(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


def _read_request(head: bytes) -> tuple[str, int, bytes | None]:
    """Return a request's host and port, and the head to send there. A tunnel has no head."""
    first, *headers = head.decode("latin-1").rstrip("\r\n").split("\r\n")
    method, target, version = first.split(" ")
    is_tunnel = method == "CONNECT"
    url = urlsplit(f"//{target}" if is_tunnel else target)
    if not url.hostname or not (is_tunnel or url.scheme == "http"):
        raise ValueError(target)
    host = url.hostname.rstrip(".")[:253]
    if is_tunnel:
        return host, url.port or 443, None
    path = url.path or "/"
    if url.query:
        path += f"?{url.query}"
    lines = [f"{method} {path} {version}", f"Host: {url.netloc.rpartition('@')[2]}", "Connection: close"]
    lines += [header for header in headers if not header.lower().startswith(_DROPPED_HEADERS)]
    return host, url.port or 80, "\r\n".join([*lines, "", ""]).encode("latin-1")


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
