"""What xdist's ssh and socket gateways need in order to carry a long run."""

import socket
from contextlib import suppress
from typing import Any

import pytest

from pytest_vf.plugin import private

_PROBE_SECONDS = 3
_LOST_AFTER_SECONDS = 20


def is_remote(spec: Any) -> bool:
    return not spec.popen or bool(spec.via)


def watch(gateway: Any) -> None:
    """Have the system probe a gateway's socket, which would stay silent for ever if its host were cut off."""
    connection = private.socket_of(gateway)
    if connection is None:  # ssh has options of its own for that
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
    """Gives up on a lost host. xdist would connect to it again, and end the run when that fails."""

    def __init__(self, config: pytest.Config) -> None:
        self._workers = private.Workers(config)
        self._finished: list[Any] = []
        self._workers.replace_only_if(lambda node: not is_remote(node.gateway.spec))
        self._workers.when_none_is_left(self._call_back)

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error is None:
            self._finished.append(node)

    def _call_back(self) -> bool:
        """Start the hosts that have finished again, since a loss may be noticed only after they left."""
        finished = self._finished
        self._finished = []
        started = False
        for node in finished:
            node.gateway.exit()  # a socket server takes one connection at a time
            with suppress(OSError, EOFError):
                self._workers.start_another_like(node)
                started = True
        return started
