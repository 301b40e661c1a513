"""Runs the async fixtures of episodes on the episodes' event loop, since a client works on only one."""

import asyncio
import inspect
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import pytest

from pytest_vf.interception.capture.attribution import FIXTURE_TASK
from pytest_vf.plugin import private
from pytest_vf.run.background import BackgroundLoop


class AsyncFixtures:
    def __init__(
        self, loop_of: Callable[[pytest.Item], BackgroundLoop | None], is_stalled: Callable[[], bool]
    ) -> None:
        self._loop_of, self._is_stalled = loop_of, is_stalled
        self._made_on: dict[Any, BackgroundLoop] = {}
        self._loop: BackgroundLoop | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        """A fixture that ordinary tests use too is torn down, and made again on the other loop."""
        self._loop = self._loop_of(item)
        for fixture in private.fixtures_of(item).values():
            if _is_async(fixture.func) and self._made_on.get(fixture) is not self._loop:
                self._made_on.pop(fixture, None)
                private.tear_down_fixture(fixture, item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        """pytest-asyncio and anyio leave a plain function alone."""
        if not (self._loop and _is_async(function := fixturedef.func)):
            return (yield)
        self._made_on[fixturedef] = self._loop
        is_of_the_class = inspect.ismethod(function) and isinstance(request.instance, type(function.__self__))
        bound = function.__func__.__get__(request.instance) if is_of_the_class else function
        fixturedef.func = partial(self._on_the_loop, self._loop, bound)
        try:
            return (yield)
        finally:
            fixturedef.func = function

    def _on_the_loop(
        self, loop: BackgroundLoop, function: Callable[..., Any], /, **arguments: Any
    ) -> Iterator[Any]:
        __tracebackhide__ = True
        if not inspect.isasyncgenfunction(function):
            yield loop.submit(function(**arguments)).result()
            return
        made, released = Future[Any](), Future[None]()

        async def hold() -> None:  # in one task, which a task group or a cancel scope needs
            if task := asyncio.current_task():
                task.set_name(FIXTURE_TASK)
            async with asynccontextmanager(function)(**arguments) as value:
                made.set_result(value)
                await asyncio.wrap_future(released)

        holding: Future[Any] = loop.submit(hold())
        wait([made, holding], return_when=FIRST_COMPLETED)
        yield (made if made.done() else holding).result()
        released.set_result(None)
        if not self._is_stalled():
            holding.result()


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
