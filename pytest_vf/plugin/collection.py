"""Collects tasksets as items, and notices eval tests."""

from collections.abc import Generator, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import pytest

from pytest_vf import garbage
from pytest_vf.episode.job import Job
from pytest_vf.errors import ConfigError, DataError, describe
from pytest_vf.formats.format import Format
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import eval_tests, named
from pytest_vf.plugin.collect.eval_marker import marker_of, tags_of
from pytest_vf.plugin.collect.eval_tests import EvalTests
from pytest_vf.plugin.collect.items import PARAMETER, job_of, make_items
from pytest_vf.plugin.collect.markers import Markers, marked_axes
from pytest_vf.plugin.collect.uncollected import Uncollected
from pytest_vf.plugin.hiding import hide_secrets
from pytest_vf.plugin.names import LAST_CLEANUP
from pytest_vf.plugin.starting import plan_and_start
from pytest_vf.plugin.xdist.bridge import channel_of
from pytest_vf.run.axes import Axes, CollectedCell
from pytest_vf.run.planning import in_order_of_play
from pytest_vf.tasks.finding import is_a_taskset_of
from pytest_vf.tasks.taskset import Taskset
from pytest_vf.text import count, one_line, printable

_NAME = "vf-collection"


class Collection:
    """The pytest plugin that makes the items, and has the run planned once pytest has selected them."""

    def __init__(self, config: pytest.Config) -> None:
        hide_secrets(config)
        self._config = config
        self._markers = Markers(config)
        self._whole: dict[type, list[CollectedCell]] = {}
        self._problem: str | None = None
        self._items: list[pytest.Item] = []
        self._refused: dict[tuple[str, str], str] = {}
        self._uncollected = Uncollected(config)
        self._tests = EvalTests(config)

    @classmethod
    def of(cls, config: pytest.Config) -> Self:
        if not config.pluginmanager.hasplugin(_NAME):
            config.pluginmanager.register(cls(config), _NAME)
        found: Self = config.pluginmanager.getplugin(_NAME)
        return found

    @cached_property
    def _axes(self) -> Axes:
        return Axes(options.layers(self._config), marked_axes(self._config))

    def collect(self, module: pytest.Module, name: str, cls: type[Taskset]) -> list[pytest.Item]:
        if self._problem or not isinstance(module, pytest.Module):
            return []
        try:
            is_other = isinstance(module, named.InstalledModule) and not module.holds(cls)
            if is_other or not is_a_taskset_of(module.obj, name, cls):
                return []
            garbage.before_making_items(self._config.stash[LAST_CLEANUP])
            jobs = self._jobs(module, name, cls)
            items = make_items(module, name, cls, jobs, self._markers) if jobs else []
            self._items += items
            return items
        except ConfigError as error:
            self._problem = str(error)  # raised here, it would count as a fault of the file
            return []
        except DataError as error:
            raise module.CollectError(printable(str(error))) from None
        except Exception as error:
            raise module.CollectError(printable(f"Loading {name} raised {describe(error)}")) from None

    def repeat(self, metafunc: pytest.Metafunc) -> None:
        """Give an eval test an item for each model, variant and rollout."""
        if PARAMETER in metafunc.fixturenames:  # a taskset in a module that has the marker
            return
        try:
            eval_tests.repeat(metafunc, self._axes)
            if marker_of(metafunc.definition).overlap:
                garbage.before_making_items(self._config.stash[LAST_CLEANUP])
        except (ConfigError, DataError) as error:
            self._problem = self._problem or str(error)

    def notice_eval_tests(self, items: Iterable[pytest.Item]) -> None:
        for item in items:
            if job_of(item) or self._tests.items.get(item.nodeid) is item:
                continue
            self._tests.items[item.nodeid] = item
            with suppress(ConfigError):  # a wrong marker is reported when the run is planned
                for mark in self._markers.named([], tags_of(item)):
                    item.add_marker(mark)

    def _jobs(self, module: pytest.Module, name: str, cls: type[Taskset]) -> dict[str, Job]:
        everything, pasted = _asked_for(module, name)
        owner = f"{module.nodeid}::{name}"
        self._uncollected.classes[self._axes.builder.notice(cls).casefold()] = owner
        if everything and cls not in self._whole:  # a format's taskset may stand in many files
            self._whole[cls] = list(self._axes.collect(cls, owner))
        collected_cells = list(self._whole[cls]) if everything else []
        collected_cells += self._axes.pasted(cls, owner, pasted)
        jobs = {text: job for collected in collected_cells for text, job in collected.jobs.items()}
        if issubclass(cls, Format):
            return {text: job for text, job in jobs.items() if cls.belongs_to(job.task.id, module.path)}
        return jobs

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Module):
            self._uncollected.modules[collector.path] = report.skipped
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        try:
            if self._items:
                self._markers.refuse_near_misses(items)
        except ConfigError as error:
            self._problem = self._problem or str(error)
        if self._problem:
            self._config.option.markexpr = ""  # pytest's own complaint would hide ours
        yield
        self._put_in_order(items)

    def _put_in_order(self, items: list[pytest.Item]) -> None:
        """Put ordinary tests first, since one that ran among episodes would hold up their reports."""
        others = []
        episodes = {}  # a node id may name an episode that a path names too
        for item in items:
            if job := job_of(item):
                episodes[job.resolved, job.task.id, job.rollouts] = item, job
            else:
                others.append(item)
        if episodes:
            by_name = {item.nodeid: item for item, _ in episodes.values()}
            order = in_order_of_play({item.nodeid: job for item, job in episodes.values()}, self._axes)
            items[:] = [*others, *(by_name[name] for name in order)]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Name the refused tasks under `--collect-only`. A run shows them as its errors."""
        if self._config.option.collectonly and self._refused:
            terminalreporter.section(f"{count(len(self._refused), 'task')} cannot be played", sep="-")
            for (taskset, task), reason in self._refused.items():
                terminalreporter.line(one_line(f"REFUSED {taskset}, {task}: {reason}"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._config.option.collectonly:
            for job in map(job_of, session.items):
                if job and job.task.refusal:
                    self._refused[job.resolved.cell.taskset, job.task.id] = job.task.refusal
        try:
            if self._problem:
                raise ConfigError(self._problem)
            plan_and_start(session, self._axes, self._items, self._tests, self._uncollected)
        except (ConfigError, DataError) as error:
            session.items.clear()
            channel = channel_of(self._config)
            if channel is None:
                raise pytest.UsageError(printable(str(error))) from None
            channel.send(("refused", printable(str(error))))
        garbage.after_making_items()


def _asked_for(module: pytest.Module, name: str) -> tuple[bool, list[str]]:
    """Whether the arguments ask for this whole taskset, and which of its episodes they name."""
    config = module.config
    is_named = False
    is_installed = isinstance(module, named.InstalledModule)
    pasted: list[str] = []
    arguments = named.arguments(config) if is_installed else config.args
    for argument in arguments:
        path, _, rest = argument.partition("::")
        inner, _, parameters = rest.partition("[")
        if is_installed:
            is_under_it = path == module.nodeid
        else:
            is_under_it = module.path.resolve().is_relative_to(
                (config.invocation_params.dir / path).resolve()
            )
        if not is_under_it:
            continue
        is_named = True
        if not inner or (inner == name and not parameters):
            return True, pasted
        if inner == name:
            pasted.append(parameters.removesuffix("]"))
    return not is_named, pasted
