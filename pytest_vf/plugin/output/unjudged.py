"""A gate that had no episode to judge must not look like one that passed."""

from typing import Any

import pytest

from pytest_vf.plugin import options
from pytest_vf.plugin.xdist.bridge import CONTROLLER


class Unjudged:
    def __init__(self) -> None:
        self._idle = False

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        ran = config.option.collectonly or config.pluginmanager.hasplugin(CONTROLLER)
        self._idle = not ran and session.exitstatus in (
            pytest.ExitCode.OK,
            pytest.ExitCode.NO_TESTS_COLLECTED,
        )
        if self._idle:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if self._idle:
            flags = " and ".join(options.gate_flags(config))
            terminalreporter.write_line(f"No episode was selected, so {flags} judged nothing.", red=True)
