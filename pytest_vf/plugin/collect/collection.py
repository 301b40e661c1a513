"""Collects tasksets as items, and plans a run of those that pytest has selected."""

from collections import defaultdict
from collections.abc import Generator
from functools import cached_property
from typing import Self

import pytest

from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.errors import ConfigError, DataError, describe
from pytest_vf.formats.base import Format
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import scope
from pytest_vf.plugin.collect.items import job_of, make_items
from pytest_vf.plugin.collect.markers import Markers, marked_axes
from pytest_vf.plugin.collect.uncollected import Uncollected
from pytest_vf.plugin.output import commands
from pytest_vf.plugin.play import garbage
from pytest_vf.plugin.play.overlapped import OverlappedRunner
from pytest_vf.plugin.xdist.bridge import NO_EPISODES, channel_of, done_at_start
from pytest_vf.records.scope import BY_PATH, UNEXCUSED, Scope
from pytest_vf.run.axes import Axes, Offer
from pytest_vf.run.planning import Selection, in_order_of_play, make_plan
from pytest_vf.tasks.finding import is_offered
from pytest_vf.tasks.taskset import Taskset
from pytest_vf.text import printable

_NAME = "vf-collection"
_UNTELLING = {"vf", "parametrize", "usefixtures"}


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._markers = Markers(config)
        self._whole: dict[type, list[Offer]] = {}
        self._problem: str | None = None
        self._items: list[pytest.Item] = []
        self._uncollected = Uncollected(config)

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
            if not is_offered(module.obj, name, cls):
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

    def _jobs(self, module: pytest.Module, name: str, cls: type[Taskset]) -> dict[str, Job]:
        (everything, pasted), owner = _asked_for(module, name), f"{module.nodeid}::{name}"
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

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        try:
            if self._problem:
                raise ConfigError(self._problem)
            self._plan(session)
        except (ConfigError, DataError) as error:
            session.items.clear()
            if (channel := channel_of(self._config)) is None:
                raise pytest.UsageError(printable(str(error))) from None
            channel.send(("refused", printable(str(error))))
        if self._items:
            garbage.after_collecting()

    def _plan(self, session: pytest.Session) -> None:
        config, option = self._config, self._config.option
        jobs = {item: job for item in session.items if (job := job_of(item))}
        # A taskset that failed to load may be the one that a key is meant for.
        notes = self._axes.stray_keys() if jobs and not session.testsfailed else []
        if option.collectonly or option.setuponly or option.setupplan or option.show_fixtures_per_test:
            return
        selection = self._selection(session, jobs)
        plan, rescore = make_plan(self._axes, selection, commands.origin(config))
        plan.notes += notes
        if not self._axes.config.validating:
            self._uncollected.add_to(plan.unjudged, self._axes, selection.scope)
        for item in jobs:
            if reason := plan.skipped.get(item.nodeid):
                item.add_marker(pytest.mark.skip(reason=reason))
        due = plan.items.keys() - set(plan.done)
        if left_out := dict.fromkeys(i for i in jobs if i.nodeid not in due and i.nodeid not in plan.skipped):
            config.hook.pytest_deselected(items=list(left_out))
            session.items[:] = [item for item in session.items if item not in left_out]
        if plan.items:
            jobs = {item: job for item, job in jobs.items() if item.nodeid in due}
            OverlappedRunner(session, jobs, plan, self._axes.config, rescore)
        elif channel := channel_of(config):
            channel.send(("no episodes", plan.model_dump_json()))
        elif no_episodes := config.pluginmanager.getplugin(NO_EPISODES):
            no_episodes.plan = plan

    def _selection(self, session: pytest.Session, jobs: dict[pytest.Item, Job]) -> Selection:
        config = self._config
        # With no taskset under them, `testpaths` are how a project runs its ordinary tests.
        selected = Scope(paths=scope.paths_of(config, with_testpaths=not self._axes.offered))
        reasons: dict[Job, str] = {}
        marks: dict[ResolvedCell, set[str]] = defaultdict(set)
        for item in self._items:
            if job := job_of(item):
                by = None if item in jobs else reasons.setdefault(job, scope.why_left_out(item))
                if by in (None, UNEXCUSED):
                    marks[job.resolved].update(mark.name for mark in item.iter_markers())

        def why_left_out(job: Job) -> str:
            if job in reasons or not isinstance(taskset := job.resolved.taskset, Format):
                return reasons.get(job, UNEXCUSED)
            folder = scope.place_of(config, taskset.location)  # its file was not collected
            is_inside = all(
                not f"{folder}/".startswith(f"{path}/") and path != "." for path in selected.paths
            )
            return BY_PATH if is_inside else UNEXCUSED

        return Selection(
            {item.nodeid: job for item, job in jobs.items()},
            strict={resolved for resolved, names in marks.items() if "vf_strict" in names},
            scope=selected,
            why_left_out=why_left_out,
            excuse_for=lambda name: self._uncollected.excuse_for(name, selected),
            marks={resolved: names - _UNTELLING for resolved, names in marks.items()},
            has_other_tests=len(jobs) < len(session.items),
            done=done_at_start(config),
        )


def _asked_for(module: pytest.Module, name: str) -> tuple[bool, list[str]]:
    """Whether the arguments ask for this whole taskset, and which of its episodes they name."""
    config, named = module.config, False
    pasted: list[str] = []
    for argument in config.args:
        base, _, parameters = argument.partition("[") if "::" in argument else (argument, "", "")
        path, _, inner = base.partition("::")
        if module.path.resolve().is_relative_to((config.invocation_params.dir / path).resolve()):
            named = True
            if not inner or (inner == name and not parameters):
                return True, pasted
            if inner == name:
                pasted.append(parameters.removesuffix("]"))
    return not named, pasted
