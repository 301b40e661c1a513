"""Runs the async fixtures of episodes on the episodes' event loop, since a client works on only one."""

import asyncio
import inspect
from collections.abc import Callable, Container, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import pytest

from pytest_vf.plugin import private
from pytest_vf.run.background import BackgroundLoop


class AsyncFixtures:
    def __init__(
        self, episodes: Container[pytest.Item], loop: BackgroundLoop, is_stalled: Callable[[], bool]
    ) -> None:
        self._episodes, self._loop, self._is_stalled = episodes, loop, is_stalled
        self._ours: set[Any] = set()
        self._is_for_episode = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        """A fixture that ordinary tests use too is torn down, and made again on the other loop."""
        self._is_for_episode = item in self._episodes
        for fixture in private.fixtures_of(item).values():
            if _is_async(fixture.func) and (fixture in self._ours) != self._is_for_episode:
                self._ours.discard(fixture)
                private.tear_down_fixture(fixture, item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        """pytest-asyncio and anyio leave a plain function alone."""
        if not (self._is_for_episode and _is_async(function := fixturedef.func)):
            return (yield)
        self._ours.add(fixturedef)
        fixturedef.func = partial(self._on_the_loop, function)
        try:
            return (yield)
        finally:
            fixturedef.func = function

    def _on_the_loop(self, function: Callable[..., Any], /, **arguments: Any) -> Iterator[Any]:
        __tracebackhide__ = True
        if not inspect.isasyncgenfunction(function):
            yield self._loop.submit(function(**arguments)).result()
            return
        made, released = Future[Any](), Future[None]()

        async def hold() -> None:  # in one task, which a task group or a cancel scope needs
            async with asynccontextmanager(function)(**arguments) as value:
                made.set_result(value)
                await asyncio.wrap_future(released)

        holding: Future[Any] = self._loop.submit(hold())
        wait([made, holding], return_when=FIRST_COMPLETED)
        yield (made if made.done() else holding).result()
        released.set_result(None)
        if not self._is_stalled():
            holding.result()


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
