"""Hides secrets in what pytest shows and stores: its reports, and so JUnit, its warnings and its logs."""

import logging
from typing import Any
from warnings import WarningMessage

import pytest

from pytest_vf.config.secrets import redact, remember_environment

_NAME = "vf-hiding"


def hide_secrets(config: pytest.Config) -> None:
    """Hide them from now on. Each of xdist's workers must, since only it knows its requests' credentials."""
    if not config.pluginmanager.hasplugin(_NAME):
        config.pluginmanager.register(_Hiding(config), _NAME)


class _Hiding:
    """Its hooks run before those of the plugins that print a report, store it or send it on."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_plugin_registered(self, plugin: Any) -> None:
        """Hide them in the live log and the log file. pytest calls this for earlier and later plugins."""
        if plugin is self._config.pluginmanager.getplugin("logging-plugin"):
            for handler in (plugin.log_cli_handler, plugin.log_file_handler):
                handler.setFormatter(_RedactingFormatter(handler.formatter))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self) -> None:
        remember_environment()  # the report may be logged after the teardown has unset a variable

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "vf_gate"):  # it is made of names, and of records that hold no secret
            return
        self._hide_in(report)
        report.user_properties = [(name, _hidden(value)) for name, value in report.user_properties]
        if hasattr(report, "wasxfail"):
            report.wasxfail = redact(report.wasxfail)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._hide_in(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: WarningMessage) -> None:
        warning_message.message = _hidden(warning_message.message)

    def _hide_in(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        report.sections = [(title, redact(text)) for title, text in report.sections]
        if not report.longrepr:
            return
        text = report.longreprtext
        if redact(text) == text:
            return
        # As plain text, a traceback would lose the line that the short summary and JUnit show.
        hooks = self._config.hook
        data = hooks.pytest_report_to_serializable(config=self._config, report=report)
        data["longrepr"] = _in_all_text(data["longrepr"])
        report.longrepr = hooks.pytest_report_from_serializable(config=self._config, data=data).longrepr


class _RedactingFormatter(logging.Formatter):
    def __init__(self, inner: logging.Formatter | None) -> None:
        super().__init__()
        self._inner = inner or logging.Formatter()

    def format(self, record: logging.LogRecord) -> str:
        return redact(self._inner.format(record))


def _in_all_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _in_all_text(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_in_all_text, value))
    if isinstance(value, tuple):
        return tuple(map(_in_all_text, value))
    return redact(value) if isinstance(value, str) else value


def _hidden(value: Any) -> Any:
    """Return the value itself, or its text without secrets if that holds any."""
    text = str(value)
    safe = redact(text)
    return value if safe == text else safe
