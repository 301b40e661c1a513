"""A worker's way to the controller's timetable, so that a cap on requests holds over all workers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from itertools import count

from pytest_vf.plugin.xdist.bridge import Message


class Bookings:
    def __init__(self, send: Callable[[Message], None]) -> None:
        self._send = send
        self._tickets = count()
        self._open: dict[int, Future[float]] = {}

    async def pace(self, model: str, per_minute: float) -> None:
        booked = self._open[ticket := next(self._tickets)] = Future()
        self._send(("book", (ticket, model, per_minute)))
        await asyncio.sleep(await asyncio.wrap_future(booked))

    def confirm(self, ticket: int, delay: float) -> None:
        """Called on any thread."""
        with suppress(InvalidStateError):  # its episode has ended meanwhile
            self._open.pop(ticket).set_result(delay)
