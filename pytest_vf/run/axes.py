"""Which episodes a taskset gives: its tasks, times the cells that the user asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from pytest_vf.agents.registry import Axis, check_name, installed
from pytest_vf.config.settings import Config
from pytest_vf.episode.job import Job, ResolvedCell, default_runtimes
from pytest_vf.episode.tasksets import TasksetBuilder
from pytest_vf.errors import ConfigError
from pytest_vf.plugin.collect.markers import marked_in
from pytest_vf.records.episode import Cell
from pytest_vf.run.nodeids import EpisodeId, readings
from pytest_vf.tasks.loader import Selection, identified, select
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.taskset import Taskset

NO_MODEL = ""
_SEARCHED_OF_ENDLESS = 20_000
_VALIDATED_TURNS = 200


@dataclass
class Offer:
    """The episodes of one cell, before pytest deselects any."""

    resolved: ResolvedCell
    whole: bool
    jobs: dict[str, Job]


class Axes:
    def __init__(self, config: Config, markexpr: str) -> None:
        self.config = _for_validation(config) if config.validating else config
        self.builder = TasksetBuilder()
        self._markexpr = markexpr
        self._resolved: dict[tuple[type[Taskset], Cell], ResolvedCell] = {}
        for name in config.runtimes:
            check_name("runtime", name)

    def offers(self, cls: type[Taskset]) -> Iterator[Offer]:
        loaded: dict[str, Selection] = {}
        for own, arm in product(dict.fromkeys(self.config.variant) or [None], cls.arms or [None]):
            config, variant = self.config.under(own), "/".join(filter(None, (own, arm))) or None
            taskset = self.builder.build(cls, config, arm)
            if (builder := repr(taskset)) not in loaded:
                loaded[builder] = select(taskset, config.tasks, config.seed)
            tasks, models = loaded[builder].tasks, self._models(taskset)
            harnesses = self._named("harness", config.harness) or taskset.harnesses or ["null"]
            named = self._named("runtime", config.runtime)
            for model, harness in product(models, dict.fromkeys(harnesses)):
                for runtime in named or default_runtimes(taskset, harness, tasks, config):
                    resolved = self._stage(
                        taskset, Cell(taskset.name, model, harness, runtime, variant), config
                    )
                    yield Offer(resolved, loaded[builder].whole, _jobs(resolved, tasks, len(models) > 1))

    def pasted(self, cls: type[Taskset], texts: list[str]) -> Iterator[Offer]:
        """The episodes that node ids name, whatever the axes and the selection of tasks are."""
        found: dict[str | None, tuple[Taskset, dict[str, Task]]] = {}
        for text in texts:
            for named in readings(text, installed("runtime"), installed("harness")):
                variant = named.variant or _only("variant", self.config.variant, text)
                own, arm = split_variant(variant, cls)
                config = self.config.under(own)
                if variant not in found:
                    taskset = self.builder.build(cls, config, arm)
                    limit = taskset.endless and max(_SEARCHED_OF_ENDLESS, config.tasks or 0)
                    found[variant] = taskset, {task.id: task for task in islice(identified(taskset), limit)}
                taskset, tasks = found[variant]
                if named.task in tasks:
                    model = named.model or _only("model", self._models(taskset), text) or NO_MODEL
                    cell = Cell(taskset.name, model, named.harness, named.runtime, variant)
                    resolved = self._stage(taskset, cell, config)
                    yield Offer(
                        resolved, False, {text: _job(resolved, tasks[named.task], named.rollout or 0)}
                    )
                    break

    def _stage(self, taskset: Taskset, cell: Cell, config: Config) -> ResolvedCell:
        key = (type(taskset), cell)
        if key not in self._resolved:
            self._resolved[key] = ResolvedCell(cell, config, taskset)
        return self._resolved[key]

    def _models(self, taskset: Taskset) -> list[str]:
        if self.config.model:
            return list(dict.fromkeys(self.config.model))
        return [f"replay:{taskset.default_recording}" if taskset.default_recording else NO_MODEL]

    def _named(self, axis: Axis, configured: list[str]) -> list[str]:
        return list(dict.fromkeys([*configured, *marked_in(self._markexpr, axis)]))


def split_variant(variant: str | None, cls: type[Taskset]) -> tuple[str | None, str | None]:
    """The user's variant and the taskset's arm."""
    own, _, arm = (variant or "").rpartition("/")
    return (own or None, arm) if arm in cls.arms else (variant, None)


def _jobs(resolved: ResolvedCell, tasks: list[Task], name_the_model: bool) -> dict[str, Job]:
    cell, rollouts = resolved.cell, resolved.config.rollouts
    model = cell.model if name_the_model else None
    jobs = {}
    for task, rollout in product(tasks, range(rollouts)):
        job = _job(resolved, task, rollout)
        shown = rollout if rollouts > len(job.rollouts) else None
        jobs[str(EpisodeId(task.id, cell.runtime, cell.harness, model, cell.variant, shown))] = job
    return jobs


def _job(resolved: ResolvedCell, task: Task, rollout: int) -> Job:
    together = resolved.hooks_of(type(task)).group_rewards
    return Job(resolved, task, tuple(range(resolved.config.rollouts)) if together else (rollout,))


def _for_validation(config: Config) -> Config:
    """A stand-in repeats its last reply for ever, so turns need a limit."""
    limits = config.limits.model_copy(update={"max_turns": config.limits.max_turns or _VALIDATED_TURNS})
    return config.model_copy(
        update={"model": ["solve"], "harness": ["null"], "rollouts": 1, "limits": limits}
    )


def _only(axis: str, names: list[str], text: str) -> str | None:
    if len(set(names)) > 1:
        raise ConfigError(f"The id [{text}] names no {axis}, and there are several. Give one --vf-{axis}.")
    return names[0] if names else None
