"""Which episodes a taskset gives: its tasks, times the cells that the user asked for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

from pytest_vf.agents.harness import Harness
from pytest_vf.agents.registry import check_name, installed
from pytest_vf.config.rules import Rules
from pytest_vf.config.settings import Config
from pytest_vf.config.sources import Layers
from pytest_vf.episode.eval_episode import EvalTestHarness
from pytest_vf.episode.job import Job, ResolvedCell, default_runtimes
from pytest_vf.episode.tasksets import Source, TasksetBuilder, class_of, rules_for, table_for
from pytest_vf.errors import ConfigError
from pytest_vf.models.upstream import APP
from pytest_vf.records.baseline import DEFAULT_BASELINE
from pytest_vf.records.episode import TEST_HARNESS, Cell
from pytest_vf.records.ledger import BY_COUNT, BY_NODE_ID, Floor
from pytest_vf.run.nodeids import EpisodeId, readings
from pytest_vf.run.outside_cases import untouched
from pytest_vf.tasks.eval_cases import Cases
from pytest_vf.tasks.finding import same_name
from pytest_vf.tasks.hooks import MAIN_ROLE, Hooks
from pytest_vf.tasks.loader import SEARCHED_OF_ENDLESS, ChosenTasks, identified, select
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.taskset import Taskset

NO_MODEL = ""
_VALIDATED_TURNS = 200


@dataclass(frozen=True)
class CollectedCell:
    """One cell, before any of its jobs is deselected."""

    resolved: ResolvedCell
    owner: str
    """Where the taskset is defined, as a node id."""
    cut_by: str | None
    """What kept some of its tasks from being loaded, if anything did."""
    jobs: dict[str, Job]
    """By the bracketed part of their node ids."""
    rules: Rules
    hooks: list[Hooks]
    floors: Sequence[Floor] = ()
    """These come from the marks of eval tests."""


class Axes:
    """Crosses each taskset with the models, harnesses, runtimes and variants that config names."""

    def __init__(self, layers: Layers, marked: Mapping[str, list[str]] | None = None) -> None:
        """`marked` holds the harnesses and runtimes that `-m` names."""
        config = layers.resolve()
        if config.validating:
            _refuse_gates(layers)
        self.config = _for_validation(config) if config.validating else config
        self.builder = TasksetBuilder()
        self.cells: dict[ResolvedCell, CollectedCell] = {}
        self.own_harnesses: dict[str, type[Harness]] = {}
        self.layers = layers
        self.marked = marked or {}
        self._resolved: dict[tuple[type[Taskset], Cell], ResolvedCell] = {}
        self._owners: dict[str, tuple[type[Taskset], str]] = {}
        for name in config.runtimes:
            check_name("runtime", name)

    def collect(self, source: Source, owner: str, with_arms: bool = True) -> Iterator[CollectedCell]:
        loaded: dict[str, ChosenTasks] = {}
        arms: list[str | None] = [*class_of(source).arms] if with_arms else []
        for own, arm in product(dict.fromkeys(self.config.variant) or [None], arms or [None]):
            config = self.config.under(own)
            variant = "/".join(filter(None, (own, arm))) or None
            taskset = self.builder.build(source, config, arm)
            fields = repr(taskset)
            if fields not in loaded:
                with untouched():  # the model under test must not write its own tasks
                    loaded[fields] = select(taskset, config.tasks, config.seed)
            tasks = loaded[fields].tasks
            cut_by = None if loaded[fields].whole else BY_COUNT
            models = self._models(taskset)
            harnesses = self._named("harness", config.harness) or taskset.harnesses or ["null"]
            for model, harness in product(models, dict.fromkeys(harnesses)):
                cell = self._or_app(
                    taskset, Cell(taskset.name, model, harness, "subprocess", variant), config
                )
                runtimes = self._named("runtime", config.runtime)
                for runtime in runtimes or default_runtimes(self._resolve(taskset, cell, config), tasks):
                    resolved = self._resolve(taskset, cell._replace(runtime=runtime), config)
                    jobs = _jobs(resolved, tasks, name_the_model=len(models) > 1)
                    yield self._add(source, resolved, owner, cut_by, jobs)

    def pasted(self, cls: type[Taskset], owner: str, texts: list[str]) -> Iterator[CollectedCell]:
        """Give the episodes that node ids name, whatever the axes and the selection of tasks are."""
        found: dict[str | None, tuple[Taskset, dict[str, Task]]] = {}
        for text in texts:
            for named in readings(text, installed("runtime"), installed("harness")):
                variant = named.variant or _only("variant", self.config.variant, text)
                own, arm = split_variant(variant, cls)
                config = self.config.under(own)
                if variant not in found:
                    taskset = self.builder.build(cls, config, arm)
                    limit = taskset.endless and max(SEARCHED_OF_ENDLESS, config.tasks or 0)
                    with untouched():
                        loaded = list(islice(identified(taskset), limit))
                    found[variant] = taskset, {task.id: task for task in loaded}
                taskset, tasks = found[variant]
                if task := tasks.get(named.task):
                    model = named.model or _only("model", self._models(taskset), text) or NO_MODEL
                    cell = Cell(taskset.name, model, named.harness, named.runtime, variant)
                    resolved = self._resolve(taskset, self._or_app(taskset, cell, config), config)
                    job = Job.all_for(resolved, task, config.rollouts)[0]
                    if not job.hooks.group_rewards:
                        job = Job(resolved, task, (named.rollout or 0,))
                    yield self._add(cls, resolved, owner, BY_NODE_ID, {text: job})
                    break

    def collect_tests(
        self,
        cases: Cases,
        place: str,
        wanted: Mapping[str, tuple[str, str | None, str | None, int]],
        floors: Sequence[Floor],
    ) -> dict[str, Job]:
        """Give the jobs of one file's eval tests.

        `wanted` has each item's task, model, variant and rollout. An axis with one value is None there.
        """
        if cases.name in self._owners:
            raise same_name(place, self._owners[cases.name][1], cases.name)
        loaded = select(cases, self.config.tasks, self.config.seed)
        found = dict[str, Job]()
        tasks = {t.id: t for t in loaded.tasks}
        models = self._models(cases)
        variants = self.config.variant
        for model, variant in product(models, dict.fromkeys(variants) or [None]):
            config = self.config.under(variant).model_copy(update={"rewards": {}})
            own = {
                key: value for key, value in table_for(cases.name, config.tasksets).items() if key == "agents"
            }
            cell = Cell(cases.name, model or APP, TEST_HARNESS, "subprocess", variant)
            resolved = ResolvedCell(cell, config, cases.model_copy(update=own), EvalTestHarness)
            jobs = {
                name: Job(resolved, tasks[task], (rollout,))
                for name, (task, its_model, its_variant, rollout) in wanted.items()
                if task in tasks and its_model in (None, model) and its_variant in (None, variant)
            }
            collected = self._add(cases, resolved, place, None if loaded.whole else BY_COUNT, jobs)
            is_overruled = "min_reward" in self.layers.flags or "min_reward" in self.layers.environ
            self.cells[resolved] = replace(collected, floors=() if is_overruled else floors)
            found |= jobs
        return found

    def stray_keys(self) -> list[str]:
        """Give a note for each config key that fits no taskset. Call this once all are collected."""
        return list(self.builder.unused(self.config, self.layers.flags))

    def _add(
        self, source: Source, resolved: ResolvedCell, owner: str, cut_by: str | None, jobs: dict[str, Job]
    ) -> CollectedCell:
        cls = class_of(source)
        name = resolved.cell.taskset
        first, first_owner = self._owners.setdefault(name, (cls, owner))
        if first is not cls:
            raise same_name(owner, first_owner, name)
        by_class = {type(job.task): job for job in jobs.values()}.values()
        for job in by_class:
            job.check()
        own, arm = split_variant(resolved.cell.variant, cls)
        rules = self.builder.rules(source, self.layers, resolved.config.variants.get(own or "", {}))
        if arm and arm == next(iter(cls.arms)):
            gate = rules.gate.model_copy(update={"strict_tags": [], "rewards": {}, "metrics": {}})
            rules = rules.model_copy(update={"min_reward": None, "strict": False, "gate": gate})
        if resolved.config.validating:
            rules = Rules()
        if resolved.config.accept:
            rules = _for_accepting(rules)
        collected = CollectedCell(resolved, owner, cut_by, jobs, rules, [job.hooks for job in by_class])
        self.builder.notice_hooks(resolved, collected.hooks)
        self.cells.setdefault(resolved, collected)
        return collected

    def _resolve(self, taskset: Taskset, cell: Cell, config: Config) -> ResolvedCell:
        key = (type(taskset), cell)
        if key not in self._resolved:
            self._resolved[key] = ResolvedCell(cell, config, taskset, self.own_harnesses.get(cell.harness))
        return self._resolved[key]

    def _or_app(self, taskset: Taskset, cell: Cell, config: Config) -> Cell:
        """Give the cell the model `app` if none is named and its harness has clients of its own."""
        if cell.model == NO_MODEL and self._resolve(taskset, cell, config).role(MAIN_ROLE).harness.captures:
            return cell._replace(model=APP)
        return cell

    def _models(self, taskset: Taskset) -> list[str]:
        if self.config.model:
            return list(dict.fromkeys(self.config.model))
        return [f"replay:{taskset.default_recording}" if taskset.default_recording else NO_MODEL]

    def _named(self, axis: str, configured: list[str]) -> list[str]:
        return list(dict.fromkeys([*configured, *self.marked.get(axis, ())]))


def split_variant(variant: str | None, cls: type[Taskset]) -> tuple[str | None, str | None]:
    """Split a variant into the user's own and the taskset's arm."""
    own, _, arm = (variant or "").rpartition("/")
    return (own or None, arm) if arm in cls.arms else (variant, None)


def _jobs(resolved: ResolvedCell, tasks: list[Task], name_the_model: bool) -> dict[str, Job]:
    cell = resolved.cell
    rollouts = resolved.config.rollouts
    model = cell.model if name_the_model else None
    jobs = {}
    for job in (job for task in tasks for job in Job.all_for(resolved, task, rollouts)):
        shown = job.rollouts[0] if rollouts > len(job.rollouts) else None
        jobs[str(EpisodeId(job.task.id, cell.runtime, cell.harness, model, cell.variant, shown))] = job
    return jobs


def _refuse_gates(layers: Layers) -> None:
    """Refuse a gate that is asked for along with validation. The project's own are left aside."""
    first = max(at for at, layer in enumerate(layers) if {"validate", "validating"} & layer.keys())
    given = Layers(*(layer if at >= first else {} for at, layer in enumerate(layers)))
    names = ("", *(name for layer in given for name in layer.get("tasksets", ())))
    if kinds := [kind for name in names for kind in rules_for(name, given).kinds]:
        raise ConfigError(
            f"--vf-validate plays no model, so it cannot judge {kinds[0]}. Leave one of them out."
        )


def _for_accepting(rules: Rules) -> Rules:
    """Give the rules of a run that updates its baseline, which confirms each change and fails no task."""
    changes = {
        "baseline": rules.baseline or DEFAULT_BASELINE,
        "confirm": True,
        "early_stop": False,
        "strict": False,
        "gate": rules.gate.model_copy(update={"strict_tags": []}),
    }
    return rules.model_copy(update=changes)


def _for_validation(config: Config) -> Config:
    """Give the config of a validation. Its stand-in repeats a reply for ever, so turns need a limit."""
    limits = config.limits.model_copy(update={"max_turns": config.limits.max_turns or _VALIDATED_TURNS})
    return config.model_copy(
        update={"model": ["solve"], "harness": ["null"], "rollouts": 1, "limits": limits}
    )


def _only(axis: str, names: list[str], text: str) -> str | None:
    if len(set(names)) > 1:
        raise ConfigError(f"The id [{text}] names no {axis}, and there are several. Give one --vf-{axis}.")
    return names[0] if names else None
