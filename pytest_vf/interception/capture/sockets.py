"""Wrappers that see a connection which none of the wrapped HTTP libraries makes, such as a websocket's."""

import socket
from collections.abc import Callable
from functools import partial, wraps
from ipaddress import ip_address
from typing import Any

from pytest_vf.interception.capture.attribution import Patch
from pytest_vf.interception.capture.destinations import LOOPBACK, Address, host_name

OnConnection = Callable[[Address], None]
"""Is told of a connection before it is made, and may raise to refuse it."""


def patches(on_connection: OnConnection) -> list[Patch]:
    """Give the patches. An audit hook would see as much, but it slows all of Python and cannot be removed."""
    return [
        (socket, "getaddrinfo", partial(_getaddrinfo, on_connection)),
        (socket.socket, "connect", partial(_connect, on_connection)),
        (socket.socket, "connect_ex", partial(_connect, on_connection)),
    ]


def _getaddrinfo(on_connection: OnConnection, original: Any) -> Any:
    """See a host by its name, which `connect` no longer has."""

    @wraps(original)
    def getaddrinfo(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
        name = host.decode("latin-1") if isinstance(host, bytes) else host
        if isinstance(name, str) and str(port).isdecimal() and not _is_seen_by_connect(host_name(name)):
            on_connection(Address(host_name(name), int(port)))
        return original(host, port, *args, **kwargs)

    return getaddrinfo


def _connect(on_connection: OnConnection, original: Any) -> Any:
    @wraps(original)
    def connect(connection: Any, address: Any) -> Any:
        match address:
            case (str(host), int(port), *_):
                on_connection(Address(host_name(host), port))
        return original(connection, address)

    return connect


def _is_seen_by_connect(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return host == LOOPBACK
    return True
