"""What xdist's ssh and socket gateways need in order to carry a long run."""

import socket
from contextlib import suppress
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


class Hosts:
    """xdist would connect to a lost host again, and end the run when that fails."""

    def __init__(self, config: pytest.Config) -> None:
        self._workers = private.Workers(config)
        self._finished: list[Any] = []
        self._workers.replace_only_if(lambda node: not is_remote(node.gateway.spec))
        self._workers.when_none_is_left(self._call_back)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error is None:
            self._finished.append(node)

    def _call_back(self) -> bool:
        """A loss takes a while to notice, and by then the other hosts may have been sent home."""
        finished, self._finished = self._finished, []
        started = False
        for node in finished:
            node.gateway.exit()  # a socket server takes one connection at a time
            with suppress(OSError, EOFError):
                self._workers.start_another_like(node)
                started = True
        return started
