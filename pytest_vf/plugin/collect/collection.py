"""Collects tasksets, checks the selection, and hands it to the window."""

from collections.abc import Generator
from functools import cached_property
from typing import Self

import pytest

from pytest_vf.config.rules import Rules
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.errors import ConfigError, DataError, describe
from pytest_vf.formats.base import Format
from pytest_vf.models.providers import HOW_TO_NAME
from pytest_vf.plugin import options
from pytest_vf.plugin.collect.items import job_of, make_items
from pytest_vf.plugin.collect.markers import Markers
from pytest_vf.plugin.play import garbage
from pytest_vf.plugin.play.overlapped import OverlappedRunner
from pytest_vf.plugin.xdist.bridge import channel_of, done_at_start
from pytest_vf.records.folder import RunFolder
from pytest_vf.run.axes import NO_MODEL, Axes, Offer, split_variant
from pytest_vf.run.planning import Offered, make_plan
from pytest_vf.run.rescore import Rescore
from pytest_vf.run.resume import find_done
from pytest_vf.tasks.finding import is_offered, same_name
from pytest_vf.tasks.fingerprint import reward_code
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.taskset import Taskset
from pytest_vf.text import printable

_NAME = "vf-collection"


class Collection:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._markers = Markers(config)
        self._owners: dict[str, tuple[type[Taskset], tuple[str, str]]] = {}
        self._whole: dict[type, list[Offer]] = {}
        self._offered: dict[ResolvedCell, Offered] = {}
        self._problem: str | None = None
        garbage.before_collecting(config)

    @classmethod
    def of(cls, config: pytest.Config) -> Self:
        if not config.pluginmanager.hasplugin(_NAME):
            config.pluginmanager.register(cls(config), _NAME)
        found: Self = config.pluginmanager.getplugin(_NAME)
        return found

    @cached_property
    def _axes(self) -> Axes:
        return Axes(options.layers(self._config).resolve(), self._config.getoption("markexpr"))

    def collect(self, module: pytest.Module, name: str, cls: type[Taskset]) -> list[pytest.Item]:
        if self._problem or not isinstance(module, pytest.Module):
            return []
        try:
            if not is_offered(module.obj, name, cls):
                return []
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
        self._axes.builder.notice(cls)
        everything, pasted = _asked_for(module, name)
        if everything and cls not in self._whole:  # a format's taskset may stand in many files
            self._whole[cls] = list(self._axes.offers(cls))
        offers = [*(self._whole[cls] if everything else ()), *self._axes.pasted(cls, pasted)]
        for offer in offers:
            self._admit(offer, (module.nodeid, name))
        jobs = {text: job for offer in offers for text, job in offer.jobs.items()}
        if issubclass(cls, Format):
            return {text: job for text, job in jobs.items() if cls.belongs_to(job.task.id, module.path)}
        return jobs

    def _admit(self, offer: Offer, owner: tuple[str, str]) -> None:
        resolved = offer.resolved
        cls, other = self._owners.setdefault(resolved.cell.taskset, (type(resolved.taskset), owner))
        if cls is not type(resolved.taskset):
            raise same_name("::".join(owner), "::".join(other), resolved.cell.taskset)
        if resolved in self._offered:
            return
        by_class = {type(job.task): job for job in offer.jobs.values()}
        for job in by_class.values():
            job.check()
        own, arm = split_variant(resolved.cell.variant, cls)
        variant = resolved.config.variants.get(own or "", {})
        rules = self._axes.builder.rules(type(resolved.taskset), options.layers(self._config), variant)
        if arm and arm == next(iter(resolved.taskset.arms)):
            rules = rules.model_copy(update={"min_reward": None, "strict": False})
        rules = Rules() if resolved.config.validating else rules
        hooks = [job.hooks for job in by_class.values()]
        self._axes.builder.notice_hooks(resolved, hooks)
        self._offered[resolved] = Offered(
            "::".join(owner), len(offer.jobs), offer.whole, rules, hooks, reward_code(hooks)
        )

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
        episodes = {
            (job.resolved, job.task.id, job.rollouts): item for item in items if (job := job_of(item))
        }
        items[:] = [
            *(item for item in items if job_of(item) is None),
            *self._in_order_of_play([*episodes.values()]),
        ]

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
        garbage.after_collecting()

    def _open_window(self, session: pytest.Session) -> None:
        config, option = self._config, self._config.option
        jobs = {item: job for item in session.items if (job := job_of(item))}
        if not jobs:
            return
        settings = self._axes.config
        # A taskset that failed to load may be the one that a key is meant for.
        notes = (
            []
            if session.testsfailed
            else [*self._axes.builder.unused(settings, options.layers(config).flags)]
        )
        if option.collectonly or option.setuponly or option.setupplan or option.show_fixtures_per_test:
            return
        rescore = Rescore(RunFolder(options.path_of(config, settings.rescore))) if settings.rescore else None
        if rescore:
            jobs = _without(session, jobs, rescore.match(jobs))
        elif not settings.model:
            jobs = self._with_recordings(jobs, others_selected=len(jobs) < len(session.items))
        if not jobs:
            return
        plan = make_plan(config, jobs, self._offered, rescore)
        plan.notes += notes
        if settings.resume:
            done = done_at_start(config)
            plan.done = (
                find_done(plan, RunFolder(options.path_of(config, settings.resume))) if done is None else done
            )
            jobs = _without(session, jobs, set(plan.done))
        OverlappedRunner(session, jobs, plan, settings, rescore)

    def _with_recordings(self, jobs: dict[pytest.Item, Job], others_selected: bool) -> dict[pytest.Item, Job]:
        """No model is named. A gate that passed on a default recording would say nothing about one."""
        for resolved in dict.fromkeys(job.resolved for job in jobs.values()):
            gated = self._offered[resolved].rules.has_gate
            if gated or (resolved.cell.model == NO_MODEL and not others_selected):
                why = " for its gate" if gated else ""
                raise ConfigError(
                    f"{resolved.cell.taskset} needs a model{why}. Name one like this:\n{HOW_TO_NAME}"
                )
        for item, job in jobs.items():
            if job.resolved.cell.model == NO_MODEL:
                item.add_marker(pytest.mark.skip(reason="no model is named: see --vf-model"))
        return {item: job for item, job in jobs.items() if job.resolved.cell.model != NO_MODEL}

    def _in_order_of_play(self, episodes: list[pytest.Item]) -> list[pytest.Item]:
        """An early test needs a fair sample at every point, and files are often sorted by topic."""
        first: dict[str, int] = {}

        def place(item: pytest.Item) -> tuple[int, str]:
            job = job_of(item)
            assert job
            shuffled = self._offered[job.resolved].rules.early_stop
            draw = digest([job.resolved.config.seed or 0, job.task.id]) if shuffled else ""
            return first.setdefault(job.resolved.cell.taskset, len(first)), draw

        stopping = any(offered.rules.early_stop for offered in self._offered.values())
        return sorted(episodes, key=place) if stopping else episodes


def _without(
    session: pytest.Session, jobs: dict[pytest.Item, Job], nodeids: set[str]
) -> dict[pytest.Item, Job]:
    session.config.hook.pytest_deselected(items=[item for item in jobs if item.nodeid in nodeids])
    session.items[:] = [item for item in session.items if item.nodeid not in nodeids]
    return {item: job for item, job in jobs.items() if item.nodeid not in nodeids}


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
