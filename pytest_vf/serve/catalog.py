"""Turns a request for a task into jobs, for a run that has no plan and stores nothing."""

import asyncio
import json
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pytest_vf.agents.harness import Harness
from pytest_vf.config.imports import module_at
from pytest_vf.config.settings import Config
from pytest_vf.config.sources import Layers
from pytest_vf.config.tables import Settings, Table, merge, validate
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.tasksets import Source, class_of
from pytest_vf.errors import ConfigError, Fault, suggest
from pytest_vf.models.endpoints import split_name
from pytest_vf.models.upstream import APP
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json
from pytest_vf.records.samples import group_means, set_advantages
from pytest_vf.run.axes import Axes
from pytest_vf.run.run import Observer, Run
from pytest_vf.run.worker import Worker
from pytest_vf.tasks.finding import tasksets_of
from pytest_vf.tasks.hooks import MAIN_ROLE
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.taskset import Taskset

MAX_GROUP = 1024


class Order(Settings):
    """A request for episodes of one task. It may name no address, file or key."""

    task: str
    taskset: str | None = None
    model: str | None = None
    sampling: Table = {}
    n: Annotated[int, Field(ge=1, le=MAX_GROUP)] = 1


class RunStopped(Fault):
    """The run has stopped, as when its budget is spent. No later request will be played either."""

    def __init__(self, run: Run) -> None:
        super().__init__("runner", run.scheduler.stop_reason or "The run was stopped.")


class Catalog:
    """The tasks that are served, with the run and the worker that play them."""

    def __init__(
        self,
        sources: Sequence[Source],
        layers: Layers,
        observer: Observer,
        own_harnesses: dict[str, type[Harness]] | None = None,
    ) -> None:
        if layers.resolve().cache:
            observer.note("The cache is not used here, since each request must get new samples.")
            layers = layers._replace(flags=layers.flags | {"cache": None, "cache_mode": "auto"})
        self.config = config = layers.resolve()
        if len(config.harness) > 1 or len(config.runtime) > 1 or config.variant:
            raise ConfigError("One harness and one runtime are served, and no variant.")
        if config.validating or config.resume or config.rescore:
            raise ConfigError("validate, resume and rescore are for pytest and vf.evaluate.")
        axes = Axes(layers)
        axes.own_harnesses = self._own_harnesses = own_harnesses or {}
        cells = [next(axes.collect(one, class_of(one).__name__, with_arms=False)) for one in sources]
        self._cells: dict[str, ResolvedCell] = {}
        self.tasks: dict[str, dict[str, Task]] = {}
        """By taskset, and then by id."""
        for cell in cells:
            name = cell.resolved.cell.taskset
            self._cells[name] = cell.resolved
            self.tasks[name] = {job.task.id: job.task for job in cell.jobs.values()}
        # Jobs with the same hooks have the same fixtures and roles, so one stands for them all.
        samples = {job.hooks: job for cell in cells for job in cell.jobs.values()}.values()
        for job in samples:
            job.refuse_fixtures()
        for note in axes.stray_keys():
            observer.note(note)
        self.models = [*config.model, *(role.model for job in samples for role in job.roles if role.model)]
        self.models += config.model_map.values()
        self.run = Run(config, observer)
        self.worker = Worker.in_process_of(self.run)
        self.worker.sends_records = False
        self._resolve = lru_cache(maxsize=256)(self._make_cell)
        self._numbers = count()

    def start(self) -> None:
        self.run.start_local_models(self.models)
        self.run.attach(self.worker.receive)

    def info(self) -> Json:
        tasksets = {
            name: {"tasks": list(self.tasks[name]), "harness": one.cell.harness, "runtime": one.cell.runtime}
            for name, one in self._cells.items()
        }
        return {"tasksets": tasksets, "models": self.config.model, "concurrency": self.config.concurrency}

    def jobs_for(self, order: Order, overrides: Table | None = None) -> list[Job]:
        """Return the jobs of an order, or raise a `ConfigError` that says why it cannot be played."""
        name = order.taskset or ""
        if not name and len(self.tasks) == 1:
            [name] = self.tasks
        if name not in self.tasks:
            raise ConfigError(f"Name a taskset. {suggest(name, self.tasks)}")
        task = self.tasks[name].get(order.task)
        if task is None:
            raise ConfigError(f"{name} has no task {order.task!r}. GET /info lists the ids.")
        if "extra" in order.sampling:  # through a gateway, such fields can name another address
            raise ConfigError("sampling.extra can be set only where the server is started.")
        keys = json.dumps({"sampling": order.sampling, **(overrides or {})}, sort_keys=True, default=repr)
        model = self._model_for(order.model, self._cells[name].taskset)
        resolved = self._resolve(name, model, keys)
        jobs = Job.all_for(resolved, task, order.n)
        if obstacle := jobs[0].obstacle():
            raise ConfigError(f"Task {task.id} cannot be played: {obstacle}.")
        self.worker.check(jobs[:1])
        return jobs

    async def play(self, order: Order, overrides: Table | None = None) -> list[Episode]:
        async with asyncio.TaskGroup() as group:
            plays = [group.create_task(self._play_job(job)) for job in self.jobs_for(order, overrides)]
        if not all(play.result() for play in plays):
            raise RunStopped(self.run)
        episodes = [episode for play in plays for episode in play.result()]
        if order.n > 1:
            means = group_means(episodes)
            for episode in episodes:
                set_advantages(episode, means)
        return episodes

    async def close(self) -> None:
        await self.worker.close()
        self.run.close()

    async def _play_job(self, job: Job) -> list[Episode]:
        cell = list(self._cells).index(job.resolved.cell.taskset)
        outcome = await self.worker.play(self.worker.ask(str(next(self._numbers)), cell, job), {})
        return outcome.episodes if outcome else []

    def _model_for(self, asked: str | None, taskset: Taskset) -> str:
        """Return the model that was asked for, if it is served here, or else the default."""
        defaults = []
        if not self.config.base_url:
            recordings = (taskset.default_recording, *taskset.recordings())
            defaults += [f"replay:{name}" for name in recordings if name]
        if self._cells[taskset.name].role(MAIN_ROLE).harness.captures:
            defaults.append(APP)
        known = self.config.model or defaults
        model = asked or next(iter(known), "")
        is_on_own_server = model and self.config.base_url and split_name(model, self.config)[0] is None
        if not (model in known or is_on_own_server):
            raise ConfigError(f"The model {model!r} is not served here. {suggest(model, known)}")
        return model

    def _make_cell(self, name: str, model: str, keys: str) -> ResolvedCell:
        config = validate(Config, merge(self.config.model_dump(by_alias=True), json.loads(keys)))
        cell = self._cells[name].cell._replace(model=model)
        return ResolvedCell(cell, config, self._cells[name].taskset, self._own_harnesses.get(cell.harness))


def tasksets_in(path: Path) -> list[type[Taskset]]:
    """Return the tasksets that a file defines. A folder stands for its `taskset.py`."""
    file = path / "taskset.py" if path.is_dir() else path
    if not file.is_file():
        raise ConfigError(f"There is no file {file}.")
    found = list(tasksets_of(module_at(file.resolve())))
    if not found:
        raise ConfigError(f"{file} defines no taskset. Name a file with a subclass of vf.Taskset.")
    return found
