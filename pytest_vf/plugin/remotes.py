"""What xdist's ssh and socket gateways need in order to carry a long run."""

import socket
from typing import Any

import pytest

from pytest_vf.plugin import private

_PROBE_SECONDS, _LOST_AFTER_SECONDS = 3, 20


def is_remote(spec: Any) -> bool:
    return not spec.popen or bool(spec.via)


def watch(gateway: Any) -> None:
    """Left alone, a connection to a host that is cut off stays silent for ever. ssh has its own options."""
    if (connection := private.socket_of(gateway)) is None:
        return
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {
        "TCP_KEEPIDLE": _PROBE_SECONDS,
        "TCP_KEEPALIVE": _PROBE_SECONDS,  # as macOS calls it
        "TCP_KEEPINTVL": _PROBE_SECONDS,
        "TCP_USER_TIMEOUT": _LOST_AFTER_SECONDS * 1000,
    }
    for name, value in options.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def go_on_without_lost_hosts(config: pytest.Config) -> None:
    """xdist would connect to the lost host again, and end the run when that fails."""
    private.replace_workers_only_if(config, lambda node: not is_remote(node.gateway.spec))
