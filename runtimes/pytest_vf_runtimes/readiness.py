"""Waits on descriptors that asyncio's streams cannot wrap."""

import asyncio
from collections.abc import Sequence
from typing import Any


async def readable(descriptors: Sequence[int], or_when: asyncio.Future[Any] | None = None) -> None:
    """Wait until one of the descriptors can be read, or the future is done."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()

    def wake(*_: object) -> None:
        ready.set()

    for descriptor in descriptors:
        loop.add_reader(descriptor, wake)
    if or_when is not None:
        or_when.add_done_callback(wake)
    try:
        await ready.wait()
    finally:
        for descriptor in descriptors:
            loop.remove_reader(descriptor)
        if or_when is not None:
            or_when.remove_done_callback(wake)


async def writable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_writer(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(descriptor)
