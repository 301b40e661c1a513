"""Which episodes a taskset gives: its tasks, times the cells that the user asked for."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product

from pytest_vf.agents.registry import Axis, check_name, harness_class, installed, runtime_class
from pytest_vf.config.settings import Config
from pytest_vf.episode.job import Job, Stage
from pytest_vf.errors import ConfigError
from pytest_vf.plugin.knobs import Knobs
from pytest_vf.plugin.markers import marked_in
from pytest_vf.plugin.nodeids import EpisodeId, readings
from pytest_vf.records.episode import Cell
from pytest_vf.tasks.hooks import hooks_of
from pytest_vf.tasks.loader import Selection, identified, select
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.taskset import Taskset

NO_MODEL = ""
_SEARCHED_OF_ENDLESS = 20_000


@dataclass
class Offer:
    """The episodes of one cell, before pytest deselects any."""

    stage: Stage
    whole: bool
    jobs: dict[str, Job]


class Axes:
    def __init__(self, config: Config, markexpr: str) -> None:
        self.config = config
        self.knobs = Knobs()
        self._markexpr = markexpr
        self._stages: dict[tuple[type[Taskset], Cell], Stage] = {}
        for axis, names in (("harness", config.harnesses), ("runtime", config.runtimes)):
            for name in names:
                check_name(axis, name)  # type: ignore[arg-type]

    def offers(self, cls: type[Taskset]) -> Iterator[Offer]:
        loaded: dict[str, Selection] = {}
        for variant in dict.fromkeys(self.config.variant) or [None]:
            config = self.config.under(variant)
            taskset = self.knobs.build(cls, config)
            if (knobs := repr(taskset)) not in loaded:
                loaded[knobs] = select(taskset, config.tasks, config.seed)
            tasks, models = loaded[knobs].tasks, self._models(taskset)
            harnesses = self._named("harness", config.harness) or taskset.harnesses or ["null"]
            for model, harness in product(models, dict.fromkeys(harnesses)):
                for runtime in self._runtimes(taskset, harness, tasks):
                    stage = self._stage(taskset, Cell(taskset.name, model, harness, runtime, variant), config)
                    yield Offer(stage, loaded[knobs].whole, _jobs(stage, tasks, len(models) > 1))

    def pasted(self, cls: type[Taskset], texts: list[str]) -> Iterator[Offer]:
        """The episodes that node ids name, whatever the axes and the selection of tasks are."""
        found: dict[str | None, tuple[Taskset, dict[str, Task]]] = {}
        for text in texts:
            for named in readings(text, installed("runtime"), installed("harness")):
                variant = named.variant or _only("variant", self.config.variant, text)
                config = self.config.under(variant)
                if variant not in found:
                    taskset = self.knobs.build(cls, config)
                    limit = taskset.endless and max(_SEARCHED_OF_ENDLESS, config.tasks or 0)
                    found[variant] = taskset, {task.id: task for task in islice(identified(taskset), limit)}
                taskset, tasks = found[variant]
                if named.task in tasks:
                    model = named.model or _only("model", self._models(taskset), text) or NO_MODEL
                    cell = Cell(taskset.name, model, named.harness, named.runtime, variant)
                    stage = self._stage(taskset, cell, config)
                    yield Offer(stage, False, {text: Job(stage, tasks[named.task], named.rollout or 0)})
                    break

    def _stage(self, taskset: Taskset, cell: Cell, config: Config) -> Stage:
        key = (type(taskset), cell)
        if key not in self._stages:
            self._stages[key] = Stage.of(cell, config, taskset)
        return self._stages[key]

    def _models(self, taskset: Taskset) -> list[str]:
        if self.config.model:
            return list(dict.fromkeys(self.config.model))
        return [f"replay:{taskset.default_recording}" if taskset.default_recording else NO_MODEL]

    def _named(self, axis: Axis, configured: list[str]) -> list[str]:
        return list(dict.fromkeys([*configured, *marked_in(self._markexpr, axis)]))

    def _runtimes(self, taskset: Taskset, harness: str, tasks: list[Task]) -> list[str]:
        if named := self._named("runtime", self.config.runtime):
            return named
        kinds = set(map(type, tasks))
        if not harness_class(harness).runs_commands and not any(hooks_of(cls).use_runtime for cls in kinds):
            return list(dict.fromkeys(taskset.runtimes)) or ["subprocess"]
        # Only the user can let commands reach the host.
        safe = (name if runtime_class(name).isolated else "docker" for name in taskset.runtimes)
        return list(dict.fromkeys(safe)) or ["docker"]


def _jobs(stage: Stage, tasks: list[Task], name_the_model: bool) -> dict[str, Job]:
    cell, rollouts = stage.cell, stage.config.rollouts
    model = cell.model if name_the_model else None
    jobs = {}
    for task, rollout in product(tasks, range(rollouts)):
        shown = rollout if rollouts > 1 else None
        text = str(EpisodeId(task.id, cell.runtime, cell.harness, model, cell.variant, shown))
        jobs[text] = Job(stage, task, rollout)
    return jobs


def _only(axis: str, names: list[str], text: str) -> str | None:
    if len(set(names)) > 1:
        raise ConfigError(f"The id [{text}] names no {axis}, and there are several. Give one --vf-{axis}.")
    return names[0] if names else None
