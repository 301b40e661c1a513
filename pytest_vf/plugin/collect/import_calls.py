"""Gives the run the model calls that are made while pytest imports conftest files and test modules."""

from collections.abc import Callable, Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from pytest_vf.config.secrets import redact
from pytest_vf.config.settings import Config
from pytest_vf.episode.context import Shared
from pytest_vf.records.run_calls import AT_IMPORT
from pytest_vf.run import protocol
from pytest_vf.run.background import BackgroundLoop
from pytest_vf.run.outside_cases import OutsideCases
from pytest_vf.text import printable

_NAME = "vf-import-calls"


class ImportCalls:
    """The pytest plugin that takes every call from before the first conftest to the end of collection.

    There is no run yet, so what it has to tell the run waits for `hand_over`.
    """

    def __init__(self, config: pytest.Config, settings: Config) -> None:
        self._messages: list[protocol.ToRun] = []
        shared = Shared()
        if settings.cache and not settings.validating:
            shared.cache = Path(settings.cache).expanduser().absolute()
        shared.meter.on_call = lambda *spent: self._messages.append(protocol.Spent(*spent))
        self._open = ExitStack()
        config.add_cleanup(self._open.close)  # for a conftest that cannot be imported
        loop = BackgroundLoop()
        self._open.callback(loop.close)
        self._open.callback(lambda: loop.clean_up(shared.close(), lambda: False))
        calls = OutsideCases(settings, loop, shared, self._messages.append)
        self._taken = self._open.enter_context(calls.taking(AT_IMPORT, is_alone=True))
        config.pluginmanager.register(self, _NAME)

    @staticmethod
    def hand_over(config: pytest.Config, send: Callable[[protocol.ToRun], None]) -> None:
        """Tell the run of the calls that this process made at import, unless it has been told."""
        plugin = config.pluginmanager.getplugin(_NAME)
        while plugin and plugin._messages:
            send(plugin._messages.pop(0))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self) -> Generator[None]:
        self._open.close()
        yield

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_setupnodes(self) -> None:
        """The controller collects nothing, and its workers are no processes of the app."""
        self._open.close()

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Show a fault that no run has heard of, as when it made a module fail to import."""
        if self._messages and self._taken.trouble:
            text = printable(redact(str(self._taken.trouble)))
            terminalreporter.write_line(f"vf: A model call at import failed. {text}", red=True)
