"""The pytest entry point. It loads in every run, so the rest is imported only once a taskset is met."""

import sys
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_vf.garbage import importing
from pytest_vf.plugin import options, private
from pytest_vf.plugin.collect import modules
from pytest_vf.plugin.eval_fixtures import attach as attach
from pytest_vf.plugin.eval_fixtures import judge as judge
from pytest_vf.plugin.eval_fixtures import metric as metric
from pytest_vf.plugin.eval_fixtures import model_env as model_env
from pytest_vf.plugin.eval_fixtures import score as score
from pytest_vf.plugin.eval_fixtures import simulated_user as simulated_user
from pytest_vf.plugin.eval_fixtures import trace as trace
from pytest_vf.plugin.names import LAST_CLEANUP, NO_EPISODES
from pytest_vf.plugin.xdist.bridge import XdistBridge, forget_the_hash_seed, share_a_hash_seed

if TYPE_CHECKING:
    from pytest_vf.plugin.collection import Collection


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_to(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    private.spare_our_modules_the_rewriting(early_config)
    given = early_config.known_args_namespace
    if options.format_of(early_config, given):  # a task's tests/conftest.py is meant for its sandbox
        given.noconftest = True
    with importing():
        if settings := options.settings_for_imports(early_config, given):
            from pytest_vf.plugin.collect.import_calls import ImportCalls

            ImportCalls(early_config, settings)


def pytest_sessionstart(session: pytest.Session) -> None:
    if options.may_name_other_sources(session.config):
        from pytest_vf.plugin.collect.other_sources import add_sources

        add_sources(session.config)


def pytest_configure(config: pytest.Config) -> None:
    config.stash[LAST_CLEANUP] = ExitStack()
    config.add_cleanup(config.stash[LAST_CLEANUP].close)
    forget_the_hash_seed(config)
    config.addinivalue_line(
        "markers", "vf_strict: what has this mark must always be solved, whatever the gates say (pytest-vf)"
    )
    config.addinivalue_line(
        "markers",
        "vf_eval(name, rollouts, min_reward, overlap=False, calls=True, wrong=(), tags, cluster, "
        "default_recording): record this test's model calls and its result as an episode of an eval "
        "(pytest-vf)",
    )
    if options.may_have_gates(config):
        _collection_of(config)  # a gate must fail if no taskset is met
        if not hasattr(config, "workerinput"):
            from pytest_vf.plugin.output.unjudged import NoEpisodes

            config.pluginmanager.register(NoEpisodes(), NO_EPISODES)
    if config.getoption("markers"):
        from pytest_vf.plugin.collect.markers import Markers

        Markers(config)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config, specs: list[Any]) -> None:
    config.pluginmanager.register(XdistBridge(config))
    share_a_hash_seed(config)
    if any(not spec.popen or spec.chdir for spec in specs):
        private.let_paths_reach_remote_workers(config)


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    return modules.holds_episodes_files(collection_path) or None  # False would overrule other plugins


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return modules.collect_file(file_path, parent)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module | None:
    return modules.make_module(module_path, parent)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Module, name: str, obj: Any) -> list[pytest.Item] | None:
    loaded = sys.modules.get("pytest_vf.tasks.taskset")
    if loaded is None or not isinstance(obj, type) or loaded.Taskset not in obj.__mro__:
        return None
    return _collection_of(collector.config).collect(collector, name, obj)


@pytest.hookimpl(wrapper=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None]:
    if not metafunc.definition.get_closest_marker("vf_eval"):
        yield
        return
    with private.noting_how_ids_are_made():
        yield
        _collection_of(metafunc.config).repeat(metafunc)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_make_collect_report() -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    """Notice the eval tests before `--lf` or any hook has left one out."""
    report = yield
    _notice_eval_tests(report.result)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> Generator[None]:
    """Notice the tests to which a hook has added the marker."""
    yield
    _notice_eval_tests(items)


def _notice_eval_tests(nodes: Iterable[Any]) -> None:
    marked = [
        node for node in nodes if isinstance(node, pytest.Function) and node.get_closest_marker("vf_eval")
    ]
    if marked:
        _collection_of(marked[0].config).notice_eval_tests(marked)


def _collection_of(config: pytest.Config) -> "Collection":
    with importing():
        from pytest_vf.plugin.collection import Collection

    return Collection.of(config)
