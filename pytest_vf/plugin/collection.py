"""Collects tasksets, checks the selection, and hands it to the window."""

import inspect
from collections import Counter
from collections.abc import Generator
from functools import cached_property
from typing import Self

import pytest

from pytest_vf.config.secrets import public_config
from pytest_vf.episode.job import Job, Stage
from pytest_vf.errors import ConfigError, DataError, describe
from pytest_vf.models.providers import HOW_TO_NAME
from pytest_vf.plugin import options
from pytest_vf.plugin.axes import NO_MODEL, Axes, Offer
from pytest_vf.plugin.items import job_of, make_items
from pytest_vf.plugin.markers import Markers
from pytest_vf.plugin.plan import Plan, PlannedCell, PlannedEpisode
from pytest_vf.plugin.switchboard import channel_of
from pytest_vf.plugin.window import Window
from pytest_vf.report.text import printable
from pytest_vf.tasks.identity import to_json_value
from pytest_vf.tasks.scorer import scorer_of
from pytest_vf.tasks.taskset import Taskset

_NAME = "vf-collection"


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._markers = Markers(config)
        self._owners: dict[str, tuple[str, str]] = {}
        self._offered: dict[Stage, tuple[int, PlannedCell]] = {}
        self._problem: str | None = None

    @classmethod
    def of(cls, config: pytest.Config) -> Self:
        if not config.pluginmanager.hasplugin(_NAME):
            config.pluginmanager.register(cls(config), _NAME)
        found: Self = config.pluginmanager.getplugin(_NAME)
        return found

    @cached_property
    def _axes(self) -> Axes:
        return Axes(options.resolve(self._config), self._config.getoption("markexpr"))

    def collect(self, module: pytest.Module, name: str, cls: type[Taskset]) -> list[pytest.Item]:
        if self._problem or not _is_collected(module, name, cls):
            return []
        try:
            jobs = self._jobs(module, name, cls)
            return make_items(module, name, cls, jobs, self._markers) if jobs else []
        except ConfigError as error:
            self._problem = str(error)  # raised here, it would count as a fault of the file
            return []
        except DataError as error:
            raise module.CollectError(printable(str(error))) from None
        except Exception as error:
            raise module.CollectError(printable(f"Loading {name} raised {describe(error)}")) from None

    def _jobs(self, module: pytest.Module, name: str, cls: type[Taskset]) -> dict[str, Job]:
        self._axes.knobs.notice(cls)
        everything, pasted = _asked_for(module, name)
        offers = [*(self._axes.offers(cls) if everything else ()), *self._axes.pasted(cls, pasted)]
        for offer in offers:
            self._admit(offer, (module.nodeid, name))
        return {text: job for offer in offers for text, job in offer.jobs.items()}

    def _admit(self, offer: Offer, owner: tuple[str, str]) -> None:
        stage = offer.stage
        if (other := self._owners.setdefault(stage.cell.taskset, owner)) != owner:
            raise DataError(
                f"{'::'.join(owner)} and {'::'.join(other)} are both named {stage.cell.taskset!r}. "
                'Give one a name of its own: name: str = "..."'
            )
        if stage in self._offered:
            return
        by_class = {type(job.task): job for job in offer.jobs.values()}
        for job in by_class.values():
            job.check()
        lows, highs = zip(*(job.hooks.reward_range for job in by_class.values()), strict=True)
        planned = PlannedCell(
            **stage.cell._asdict(),
            partial=not offer.whole,
            reward_range=(min(lows), max(highs)),
            scorer=scorer_of(by_class),
            knobs=public_config(to_json_value(stage.taskset.model_dump(), lenient=True)),
        )
        self._offered[stage] = len(offer.jobs), planned

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        try:
            self._markers.refuse_near_misses(items)
        except ConfigError as error:
            self._problem = self._problem or str(error)
        if self._problem:
            self._config.option.markexpr = ""  # pytest's own complaint would hide ours
        yield
        # Ordinary tests go first, since one that ran among episodes would hold up their reports.
        episodes = {(job.stage, job.task.id, job.rollout): item for item in items if (job := job_of(item))}
        items[:] = [*(item for item in items if job_of(item) is None), *episodes.values()]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        try:
            if self._problem:
                raise ConfigError(self._problem)
            self._open_window(session)
        except (ConfigError, DataError) as error:
            session.items.clear()
            if (channel := channel_of(self._config)) is None:
                raise pytest.UsageError(printable(str(error))) from None
            channel.send(("refused", printable(str(error))))

    def _open_window(self, session: pytest.Session) -> None:
        jobs = {item: job for item in session.items if (job := job_of(item))}
        if not jobs:
            return
        settings, option = self._axes.config, self._config.option
        # A taskset that failed to load may be the one that a key is meant for.
        notes = (
            []
            if session.testsfailed
            else [*self._axes.knobs.unused(settings, options.from_flags(self._config))]
        )
        if option.collectonly or option.setuponly or option.setupplan or option.show_fixtures_per_test:
            return
        jobs = _with_models(jobs, others_selected=len(jobs) < len(session.items))
        if jobs:
            Window(session, jobs, self._plan(jobs, notes), settings)

    def _plan(self, jobs: dict[pytest.Item, Job], notes: list[str]) -> Plan:
        selected = Counter(job.stage for job in jobs.values())
        stages = [stage for stage in self._offered if stage in selected]
        cells = []
        for stage in stages:
            offered, cell = self._offered[stage]
            cells.append(cell.model_copy(update={"partial": cell.partial or selected[stage] < offered}))
        numbers = {stage: number for number, stage in enumerate(stages)}
        episodes = {
            item.nodeid: PlannedEpisode(
                numbers[job.stage], job.task.id, job.task.hash, job.rollout, job.uses_runtime
            )
            for item, job in jobs.items()
        }
        return Plan(cells=cells, episodes=episodes, notes=notes)


def _is_collected(module: pytest.Module, name: str, cls: type[Taskset]) -> bool:
    if not isinstance(module, pytest.Module) or cls.__module__ != module.obj.__name__:
        return False
    if name.startswith("_") or inspect.isabstract(cls) or not vars(cls).get("__test__", True):
        return False
    if name != cls.__name__ and getattr(module.obj, cls.__name__, None) is cls:  # an alias
        return False
    if cls.load is Taskset.load and not cls.__subclasses__():
        raise module.CollectError(f"{name} has no `load` method.")
    return cls.load is not Taskset.load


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


def _with_models(jobs: dict[pytest.Item, Job], others_selected: bool) -> dict[pytest.Item, Job]:
    unplayable = {item: job for item, job in jobs.items() if job.stage.cell.model == NO_MODEL}
    if unplayable and not others_selected:
        taskset = next(iter(unplayable.values())).stage.cell.taskset
        raise ConfigError(f"{taskset} needs a model. Name one like this:\n{HOW_TO_NAME}")
    for item in unplayable:
        item.add_marker(pytest.mark.skip(reason="no model is named: see --vf-model"))
    return {item: job for item, job in jobs.items() if item not in unplayable}
