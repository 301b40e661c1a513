"""Collects tasksets as items, and notices eval tests."""

from collections.abc import Generator, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import pytest

from pytest_vf.episode.job import Job
from pytest_vf.errors import ConfigError, DataError, describe
from pytest_vf.formats.base import Format
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import eval_tests, named
from pytest_vf.plugin.collect.eval_marker import marker_of, tags_of
from pytest_vf.plugin.collect.eval_tests import EvalTests
from pytest_vf.plugin.collect.items import PARAMETER, job_of, make_items
from pytest_vf.plugin.collect.markers import Markers, marked_axes
from pytest_vf.plugin.collect.uncollected import Uncollected
from pytest_vf.plugin.planning import plan_and_start
from pytest_vf.plugin.play import garbage
from pytest_vf.plugin.xdist.bridge import channel_of
from pytest_vf.run.axes import Axes, Offer
from pytest_vf.run.planning import in_order_of_play
from pytest_vf.tasks.finding import is_offered
from pytest_vf.tasks.taskset import Taskset
from pytest_vf.text import count, one_line, printable

_NAME = "vf-collection"


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._markers = Markers(config)
        self._whole: dict[type, list[Offer]] = {}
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
            is_other = isinstance(module, named.InstalledModule) and not module.offers(cls)
            if is_other or not is_offered(module.obj, name, cls):
                return []
            garbage.before_collecting(self._config)
            jobs = self._jobs(module, name, cls)
            self._items += (items := make_items(module, name, cls, jobs, self._markers) if jobs else [])
            return items
        except ConfigError as error:
            self._problem = str(error)  # raised here, it would count as a fault of the file
            return []
        except DataError as error:
            raise module.CollectError(printable(str(error))) from None
        except Exception as error:
            raise module.CollectError(printable(f"Loading {name} raised {describe(error)}")) from None

    def repeat(self, metafunc: pytest.Metafunc) -> None:
        if PARAMETER in metafunc.fixturenames:  # a taskset in a module that has the marker
            return
        try:
            eval_tests.repeat(metafunc, self._axes)
            if marker_of(metafunc.definition).overlap:
                garbage.before_collecting(self._config)
        except (ConfigError, DataError) as error:
            self._problem = self._problem or str(error)

    def notice_eval_tests(self, items: Iterable[pytest.Item]) -> None:
        for item in (
            item for item in items if not job_of(item) and self._tests.items.get(item.nodeid) is not item
        ):
            self._tests.items[item.nodeid] = item
            with suppress(ConfigError):  # a wrong marker is reported when the tests are offered
                for mark in self._markers.named([], tags_of(item)):
                    item.add_marker(mark)

    def _jobs(self, module: pytest.Module, name: str, cls: type[Taskset]) -> dict[str, Job]:
        (everything, pasted) = _asked_for(module, name)
        owner = f"{module.nodeid}::{name}"
        self._uncollected.classes[self._axes.builder.notice(cls).casefold()] = owner
        if everything and cls not in self._whole:  # a format's taskset may stand in many files
            self._whole[cls] = list(self._axes.offers(cls, owner))
        offers = [*(self._whole[cls] if everything else ()), *self._axes.pasted(cls, owner, pasted)]
        jobs = {text: job for offer in offers for text, job in offer.jobs.items()}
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
        # Ordinary tests go first, since one that ran among episodes would hold up their reports.
        episodes = {
            (job.resolved, job.task.id, job.rollouts): item for item in items if (job := job_of(item))
        }
        if episodes:
            by_name = {item.nodeid: item for item in episodes.values()}
            order = in_order_of_play(
                {name: job for name, i in by_name.items() if (job := job_of(i))}, self._axes
            )
            items[:] = [*(item for item in items if job_of(item) is None), *(by_name[name] for name in order)]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """A run shows refused tasks as its errors. A listing would not show them at all."""
        if self._config.option.collectonly and self._refused:
            terminalreporter.section(f"{count(len(self._refused), 'task')} cannot be played", sep="-")
            for (taskset, task), reason in self._refused.items():
                terminalreporter.line(one_line(f"REFUSED {taskset}, {task}: {reason}"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for job in filter(None, map(job_of, session.items if self._config.option.collectonly else ())):
            if reason := job.task.refusal:
                self._refused[job.resolved.cell.taskset, job.task.id] = reason
        try:
            if self._problem:
                raise ConfigError(self._problem)
            plan_and_start(session, self._axes, self._items, self._tests, self._uncollected)
        except (ConfigError, DataError) as error:
            session.items.clear()
            if (channel := channel_of(self._config)) is None:
                raise pytest.UsageError(printable(str(error))) from None
            channel.send(("refused", printable(str(error))))
        garbage.after_collecting()


def _asked_for(module: pytest.Module, name: str) -> tuple[bool, list[str]]:
    """Whether the arguments ask for this whole taskset, and which of its episodes they name."""
    config = module.config
    is_named = False
    is_installed = isinstance(module, named.InstalledModule)
    pasted: list[str] = []
    for argument in named.arguments(config) if is_installed else config.args:
        base, _, parameters = argument.partition("[") if "::" in argument else (argument, "", "")
        path, _, inner = base.partition("::")
        top = (config.invocation_params.dir / path).resolve()
        if path == module.nodeid if is_installed else module.path.resolve().is_relative_to(top):
            is_named = True
            if not inner or (inner == name and not parameters):
                return True, pasted
            if inner == name:
                pasted.append(parameters.removesuffix("]"))
    return not is_named, pasted
