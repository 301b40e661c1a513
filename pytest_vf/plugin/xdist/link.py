"""The channel between one xdist worker and the controller."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from pytest_vf.plugin.controller import Controller

Data = tuple[Any, ...]
"""A worker first sends `("plan", JSON)`, `("no episodes", JSON)` or `("refused", REASON)`.
The rest is from `run/protocol.py`."""


class Channel(Protocol):
    gateway: Any

    def send(self, data: Data, /) -> None: ...
    def setcallback(self, callback: Callable[[Data], None], endmarker: Data = ...) -> None: ...


class Link:
    """One worker, as the controller sees it. Its messages arrive on execnet's threads."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.greeting: Data = ("", "")
        self.taken: dict[str, None] = {}
        """The episodes that it has asked to play, and has not reported yet."""
        self._deliver: Callable[[Data], None] = self._before_connecting
        channel.setcallback(lambda data: self._deliver(data))

    def _before_connecting(self, data: Data) -> None:
        from pytest_vf.run.protocol import Done, Idle, Stop, encode

        if data[0] in (Idle.__name__, Done.__name__):
            # xdist is ending, and never introduces a worker that it has just started in place of a dead one.
            self.channel.send(encode(Stop()))
        else:
            self.greeting = data

    def connect(self, controller: "Controller") -> None:
        from pytest_vf.plugin.private import send_one_at_a_time
        from pytest_vf.run.protocol import Ask, ToWorker, decode, encode

        def send(message: ToWorker) -> None:
            with suppress(OSError):  # the worker is gone
                self.channel.send(encode(message))

        def deliver(data: Data) -> None:
            message = decode(data)
            if isinstance(message, Ask) and message.name in controller.plan.items:
                self.taken[message.name] = None
            controller.run.receive(send, message)

        self.recipient = send
        self._deliver = deliver
        self.greeting = ("", "")
        send_one_at_a_time(self.channel.gateway)
        controller.attach(send)
