"""Runs async fixtures on the event loop of the code that uses them, since a client works on only one."""

import asyncio
import inspect
from collections.abc import Callable, Container, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import asynccontextmanager
from functools import cached_property, partial
from typing import Any

import pytest

from pytest_vf.interception.capture.attribution import FIXTURE_TASK
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.eval_marker import marker_of
from pytest_vf.plugin.collect.items import job_of
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.run.background import BackgroundLoop


class EventLoops:
    """A taskset's hooks run on the worker's loop, and eval tests with `overlap=True` on one of their own."""

    def __init__(
        self,
        config: pytest.Config,
        connection: WorkerConnection,
        planned: Container[pytest.Item],
        inline: Container[pytest.Item],
    ) -> None:
        self._config = config
        self._connection = connection
        self._planned = planned
        self._inline = inline
        self._made_on: dict[Any, BackgroundLoop] = {}
        self._loop: BackgroundLoop | None = None
        config.pluginmanager.register(self)

    @cached_property
    def of_tests(self) -> BackgroundLoop:
        """The eval tests' loop. The worker's must go on while a test blocks on a model call."""
        loop = BackgroundLoop()
        self._config.add_cleanup(loop.close)
        return loop

    def _loop_of(self, item: Any) -> BackgroundLoop | None:
        if item not in self._planned:
            return None
        if job_of(item):
            return self._connection.loop
        if item not in self._inline:
            return self.of_tests
        if not marker_of(item).overlap:
            return None
        # An async test that could overlap needs no plugin, so it needs none when it has to run inline.
        has_a_plugin = item.get_closest_marker("asyncio") or "anyio_backend" in item.fixturenames
        return None if has_a_plugin else self.of_tests

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        """Run an async test that was meant to overlap and cannot."""
        __tracebackhide__ = True
        is_ours = self._loop and pyfuncitem in self._inline
        if not (is_ours and inspect.iscoroutinefunction(pyfuncitem.obj)):
            return None
        arguments = {name: pyfuncitem.funcargs[name] for name in private.argument_names(pyfuncitem)}
        body = self.of_tests.submit(error_of_async(partial(pyfuncitem.obj, **arguments)))
        try:
            error = body.result()
        finally:
            body.cancel()  # after a timeout or Ctrl-C
        if error:
            raise error
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        """Tear down each async fixture that was made on another loop than this item's."""
        self._loop = self._loop_of(item)
        for fixture in private.fixtures_of(item).values():
            if _is_async(fixture.func) and self._made_on.get(fixture) is not self._loop:
                self._made_on.pop(fixture, None)
                private.tear_down_fixture(fixture, item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        """Swap an async fixture for a plain function, which pytest-asyncio and anyio leave alone."""
        function = fixturedef.func
        if not (self._loop and _is_async(function)):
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
        made = Future[Any]()
        released = Future[None]()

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
        if not self._connection.worker.is_stalled:
            holding.result()


async def error_of_async(body: Callable[[], Any]) -> BaseException | None:
    """Run an async test, and give what it raised. pytest's outcomes would otherwise stop the event loop."""
    try:
        await body()
    except BaseException as error:
        current = asyncio.current_task()
        if current and current.cancelling():
            raise
        return error
    return None


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
