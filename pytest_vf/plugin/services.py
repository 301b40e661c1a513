"""Starts the gateway when it is first needed, and decides which processes are pointed at it."""

import asyncio
import threading
from collections.abc import Coroutine, Generator, Iterable
from contextlib import ExitStack
from contextvars import Context
from typing import Any, Self
from urllib.parse import urlsplit

import pytest

from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError, Fault
from pytest_vf.interception.capture.attribution import NO_APP, OWNER
from pytest_vf.interception.capture.destinations import GATEWAY_ROUTES
from pytest_vf.interception.gateway.children import give_to_children
from pytest_vf.interception.gateway.listener import Listener
from pytest_vf.interception.gateway.provider_routes import announce, routes_of
from pytest_vf.plugin import options
from pytest_vf.run.background import BackgroundLoop, cancel_all
from pytest_vf.run.outside_cases import OutsideCases

_NAME = "vf-services"
_STRAY = "No test was running, so the call has no owner. Have each test wait for the work that it starts."


class Services:
    """The pytest plugin that gives the gateway to each process that an eval test or its fixtures start."""

    def __init__(self, config: pytest.Config, settings: Config, eval_tests: Iterable[pytest.Item]) -> None:
        self._address = settings.gateway
        self._routes = routes_of(settings.providers)
        self._eval_tests = set(eval_tests)
        self._runs_own_calls: OutsideCases | None = None
        self._item: pytest.Item | None = None
        """The item that pytest last handed over. Overlapped bodies go on after their turn."""
        self._shared_fixtures_in_setup = 0
        self._url: str | None = None
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)
        if self._address:  # a service that runs apart from pytest may call at any time
            _refuse_one_port_for_many_workers(config, self._address)
            self.variables()
        if self._eval_tests:
            give_to_children(self._variables_of_a_child, self._cleanup)
        config.pluginmanager.register(self, _NAME)

    @classmethod
    def of(cls, config: pytest.Config) -> Self:
        """Give the run's plugin, or make one if only ordinary tests are selected."""
        return config.pluginmanager.getplugin(_NAME) or cls(config, options.layers(config).resolve(), ())

    def attach(self, runs_own_calls: OutsideCases) -> None:
        """From now on, a call between two eval tests fails the run."""
        self._runs_own_calls = runs_own_calls

    def variables(self) -> dict[str, str]:
        """Give the variables that point a process at the gateway, which is running from then on."""
        if self._url is None:
            Context().run(self._start)  # it outlives the test that first needs it
        assert self._url
        return announce(self._url, self._routes)

    def _start(self) -> None:
        with self._lock:
            if self._url:
                return
            OWNER.set(NO_APP)
            listener = Listener(self._address)
            loop = BackgroundLoop()
            serving = loop.submit(_as_task(listener.serve(self._routes, self._stray_call))).result()
            self._cleanup.callback(GATEWAY_ROUTES.clear)
            self._cleanup.callback(loop.close)
            self._cleanup.callback(lambda: loop.clean_up(cancel_all({serving}), is_stalled=lambda: False))
            self._url = listener.url

    def _variables_of_a_child(self) -> dict[str, str]:
        is_wanted = self._item in self._eval_tests or self._shared_fixtures_in_setup
        return self.variables() if is_wanted and OWNER.get() is not NO_APP else {}

    def _stray_call(self) -> Fault | None:
        """Give the fault of a call that comes while no episode is open, unless an ordinary test made it."""
        if not self._eval_tests or (self._item and self._item not in self._eval_tests):
            return None
        fault = Fault("harness", _STRAY)
        if self._item and self._runs_own_calls:  # it may be left over from a test that has passed
            with self._runs_own_calls.taking("another process", is_alone=False):
                owner = OWNER.get()
                assert owner
                owner.capture.pipeline.end(fault)
        return fault

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._item = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._item = item
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, object, object]:
        """An ordinary test may be the first to ask for a fixture that eval tests will share."""
        if self._item in self._eval_tests or not self._is_shared(fixturedef, request.node):
            return (yield)
        self._shared_fixtures_in_setup += 1
        try:
            return (yield)
        finally:
            self._shared_fixtures_in_setup -= 1

    def _is_shared(self, fixture: Any, node: pytest.Item | pytest.Collector) -> bool:
        """Whether an eval test needs this fixture, which lasts as long as `node`."""
        if isinstance(node, pytest.Item):
            return False
        tests: set[Any] = self._eval_tests
        return any(fixture.argname in test.fixturenames and node in test.listchain() for test in tests)


async def _as_task(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    return asyncio.create_task(work)


def _refuse_one_port_for_many_workers(config: pytest.Config, address: str) -> None:
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    if workers > 1 and urlsplit(address).port:
        raise ConfigError(
            "`gateway` names a port, which only one process can listen on. "
            "Run without -n, or leave the port out and start a service for each worker."
        )
