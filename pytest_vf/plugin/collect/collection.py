"""Collects tasksets as items, and plans a run of those that pytest has selected."""

from collections import defaultdict
from collections.abc import Generator, Iterable
from functools import cached_property
from typing import Self

import pytest

from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.errors import ConfigError, DataError, describe
from pytest_vf.formats.base import Format
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import eval_tests, scope
from pytest_vf.plugin.collect.eval_marker import marker_of
from pytest_vf.plugin.collect.eval_tests import EvalTests
from pytest_vf.plugin.collect.items import job_of, make_items
from pytest_vf.plugin.collect.markers import Markers, marked_axes
from pytest_vf.plugin.collect.uncollected import Uncollected
from pytest_vf.plugin.output import commands
from pytest_vf.plugin.play import garbage
from pytest_vf.plugin.play.connection import Connection
from pytest_vf.plugin.play.inline import InlineRunner
from pytest_vf.plugin.play.overlapped import OverlappedRunner
from pytest_vf.plugin.play.pending_test import refuse_if_unfit
from pytest_vf.plugin.xdist.bridge import NO_EPISODES, channel_of, done_at_start
from pytest_vf.records.scope import BY_PATH, UNEXCUSED, Scope
from pytest_vf.run.axes import Axes, Offer
from pytest_vf.run.plan import Plan
from pytest_vf.run.planning import Selection, in_order_of_play, make_plan
from pytest_vf.run.rescore import Rescore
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
        self._uncollected, self._tests = Uncollected(config), EvalTests(config)
        self._test_jobs: dict[pytest.Item, Job] = {}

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

    def repeat(self, metafunc: pytest.Metafunc) -> None:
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
            for mark in self._markers.named([], [item.name.partition("[")[0]]):
                item.add_marker(mark)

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
        garbage.after_collecting()

    def _plan(self, session: pytest.Session) -> None:
        config, option = self._config, self._config.option
        self._offer_eval_tests(session)
        jobs = {item: job for item in session.items if (job := self._job_of(item))}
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
        _deselect(
            session, [item for item in jobs if item.nodeid not in due and item.nodeid not in plan.skipped]
        )
        if plan.items:
            self._start(
                session, {item: job for item, job in jobs.items() if item.nodeid in due}, plan, rescore
            )
        elif channel := channel_of(config):
            channel.send(("no episodes", plan.model_dump_json()))
        elif no_episodes := config.pluginmanager.getplugin(NO_EPISODES):
            no_episodes.plan = plan

    def _job_of(self, item: pytest.Item) -> Job | None:
        return job_of(item) or self._test_jobs.get(item)

    def _offer_eval_tests(self, session: pytest.Session) -> None:
        if not self._tests.items:
            return
        selected, settings = (
            [item for item in session.items if item.nodeid in self._tests.items],
            self._axes.config,
        )
        if settings.validating:
            for item in selected:
                item.add_marker(
                    pytest.mark.skip(reason="--vf-validate checks tasksets, and this is an eval test")
                )
            return
        if settings.rescore and selected:
            raise ConfigError(
                "An eval test cannot be rescored, since its checks run with the app. "
                f"Run it on the recorded replies with --vf-model=replay:{settings.rescore}, "
                "or leave it out with -m 'not vf_eval'."
            )
        self._test_jobs = self._tests.offer(self._axes)
        _deselect(session, [item for item in selected if item not in self._test_jobs])
        by_name = {item.nodeid: item for item in selected if item in self._test_jobs}
        for item in by_name.values():
            if marker_of(item).overlap:
                refuse_if_unfit(item)
        order = iter(in_order_of_play({name: self._test_jobs[i] for name, i in by_name.items()}, self._axes))
        session.items[:] = [by_name[next(order)] if i in self._test_jobs else i for i in session.items]

    def _start(
        self, session: pytest.Session, jobs: dict[pytest.Item, Job], plan: Plan, rescore: Rescore | None
    ) -> None:
        link = Connection(session, jobs.values(), plan, self._axes.config, rescore)
        tests = {item: job for item, job in jobs.items() if item in self._test_jobs}
        inline = InlineRunner(self._config, tests, link) if tests else None
        others = {
            i: job for i, job in jobs.items() if not (inline and i in tests) or inline.markers[i].overlap
        }
        if others:
            OverlappedRunner(session, others, link, inline)

    def _selection(self, session: pytest.Session, jobs: dict[pytest.Item, Job]) -> Selection:
        config = self._config
        # With no taskset under them, `testpaths` are how a project runs its ordinary tests.
        selected = Scope(paths=scope.paths_of(config, with_testpaths=not self._axes.offered))
        reasons: dict[Job, str] = {}
        marks: dict[ResolvedCell, set[str]] = defaultdict(set)
        for item in (*self._items, *self._test_jobs):
            if job := self._job_of(item):
                by = None if item in jobs else reasons.setdefault(job, scope.why_left_out(item, selected))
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
            strict={
                resolved
                for resolved, names in marks.items()
                if "vf_strict" in names and "vf_eval" not in names
            },
            scope=selected,
            why_left_out=why_left_out,
            excuse_for=lambda name: self._uncollected.excuse_for(name, selected),
            marks={resolved: names - _UNTELLING for resolved, names in marks.items()},
            has_other_tests=len(jobs) < len(session.items),
            done=done_at_start(config),
        )


def _deselect(session: pytest.Session, items: list[pytest.Item]) -> None:
    if left_out := set(items):
        session.config.hook.pytest_deselected(items=items)
        session.items[:] = [item for item in session.items if item not in left_out]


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
