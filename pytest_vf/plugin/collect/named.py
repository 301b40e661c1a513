"""Arguments that name something installed and no path, such as `benchmark:gsm8k` or `lm_eval:gsm8k`.

Such an argument is also the first part of its items' node ids, which so are the same on every machine.
"""

from collections.abc import Callable, Generator, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from pytest_vf.errors import ConfigError, DataError
from pytest_vf.text import printable

BENCHMARK = "benchmark:"
_GIVEN = pytest.StashKey[list[str]]()
_OF_THE_PROJECT = pytest.StashKey[list[str]]()


def given(config: pytest.Config) -> list[str]:
    """Give the names that the user chose for this run."""
    return config.stash.get(_GIVEN, [])


def arguments(config: pytest.Config) -> list[str]:
    """Give those names, and the benchmarks that the project's config adds."""
    return [*given(config), *config.stash.get(_OF_THE_PROJECT, [])]


def holds(config: pytest.Config, nodeid: str) -> bool:
    return _head(nodeid) in map(_head, arguments(config))


class InstalledModule(pytest.Module):
    """Collects the tasksets of an installed module, and none of the tests that its package has."""

    def __init__(self, *, load: Callable[[], tuple[ModuleType, list[Any]]], **more: Any) -> None:
        super().__init__(**more)
        self._load = load
        self._tasksets: list[Any] = []

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        try:
            return [node for node in super().collect() if node.get_closest_marker("vf")]
        except (ConfigError, DataError) as error:
            raise self.CollectError(printable(str(error))) from None

    def holds(self, cls: type) -> bool:
        return cls in self._tasksets

    def _getobj(self) -> ModuleType:
        module, self._tasksets = self._load()
        return module


class Named:
    """Takes such arguments away from pytest, which would look for files, and collects them."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._loaders: dict[str, Callable[[], tuple[ModuleType, list[Any]]]] = {}
        config.stash[_GIVEN] = []
        config.stash[_OF_THE_PROJECT] = []
        config.pluginmanager.register(self)

    def take(self, argument: str, spelled: str, load: Callable[[], tuple[ModuleType, list[Any]]]) -> None:
        self._config.args.remove(argument)
        self._config.stash[_GIVEN].append(spelled)
        self._loaders[_head(spelled)] = load

    def take_benchmarks(self, chosen: Iterable[str], of_the_project: Iterable[str]) -> None:
        """Collect these benchmarks. A chosen one replaces `testpaths`, as a path does."""
        config = self._config
        for argument in [one for one in config.args if one.startswith(BENCHMARK)]:
            self.take(argument, argument, _benchmark(_head(argument).removeprefix(BENCHMARK)))
        for key, names in ((_GIVEN, chosen), (_OF_THE_PROJECT, of_the_project)):
            for name in names:
                if BENCHMARK + name not in self._loaders:
                    config.stash[key].append(BENCHMARK + name)
                    self._loaders[BENCHMARK + name] = _benchmark(name)
        if given(config) and config.args_source is not pytest.Config.ArgsSource.ARGS:
            config.args = []
            config.args_source = pytest.Config.ArgsSource.ARGS

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not isinstance(collector, pytest.Session):
            return report
        for head, load in self._loaders.items():
            path = Path(self._config.rootpath, head)
            module = InstalledModule.from_parent(collector, path=path, name=head, nodeid=head, load=load)
            report.result.append(module)
        return report


def _benchmark(name: str) -> Callable[[], tuple[ModuleType, list[Any]]]:
    from pytest_vf.tasks.benchmarks import load_benchmark

    found = load_benchmark(name)  # now, so that a wrong name is a usage error
    return lambda: (found.module, found.tasksets)


def _head(argument: str) -> str:
    return argument.partition("::")[0]
