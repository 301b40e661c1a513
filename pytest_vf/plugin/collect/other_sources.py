"""Sets up collection from what is not a test file: formats and installed benchmarks."""

import pytest

from pytest_vf.errors import ConfigError, DataError
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import scope
from pytest_vf.plugin.collect.formats import Finder
from pytest_vf.plugin.collect.named import Named
from pytest_vf.text import printable


def add_sources(config: pytest.Config) -> None:
    try:
        layers, named = options.layers(config), Named(config)
        settings = layers.resolve()
        if settings.format:
            config.pluginmanager.register(finder := Finder(settings.format, config))
            finder.take_names(named)
        if "benchmark" in layers.given:
            named.take_benchmarks(settings.benchmark, ())
        else:
            named.take_benchmarks((), settings.benchmark if "." in scope.paths_of(config) else ())
    except (ConfigError, DataError) as error:
        raise pytest.UsageError(printable(str(error))) from None
