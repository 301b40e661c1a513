"""The tasks of one file, played on request."""

import asyncio
import json
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from pytest_vf.config.base import Settings, Table, merge, validate
from pytest_vf.config.imports import module_at
from pytest_vf.config.settings import Config, default_sandboxes
from pytest_vf.episode.descriptors import make_room_for
from pytest_vf.episode.job import Job, ResolvedCell, default_runtimes
from pytest_vf.episode.player import Player
from pytest_vf.episode.tasksets import TasksetBuilder
from pytest_vf.errors import ConfigError, suggest
from pytest_vf.models.providers import split_name
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.messages import Json
from pytest_vf.records.samples import group_means, set_advantages
from pytest_vf.tasks.finding import same_name, tasksets_of
from pytest_vf.tasks.loader import select
from pytest_vf.tasks.taskset import Taskset

MAX_GROUP = 1024


class Order(Settings):
    """What a request may say. It names no address, file or key."""

    task: str
    taskset: str | None = None
    model: str | None = None
    sampling: Table = {}
    n: Annotated[int, Field(ge=1, le=MAX_GROUP)] = 1


class Catalog:
    def __init__(self, path: Path, config: Config) -> None:
        if len(config.harness) > 1 or len(config.runtime) > 1 or config.variant:
            raise ConfigError("One harness and one runtime are served, and no variant.")
        make_room_for(config.concurrency)
        self.config, self.player, self.builder = config, Player(), TasksetBuilder()
        self.tasksets = _tasksets_in(path, config, self.builder)
        self.tasks = {
            name: {task.id: task for task in select(taskset, config.tasks, config.seed).tasks}
            for name, taskset in self.tasksets.items()
        }
        self._axes = {name: self._axes_of(taskset) for name, taskset in self.tasksets.items()}
        self._slots = asyncio.Semaphore(config.concurrency)
        self._sandboxes = asyncio.Semaphore(config.sandboxes or default_sandboxes())
        self._stage = lru_cache(maxsize=256)(self._make_stage)

    def info(self) -> Json:
        tasksets = {
            name: {"tasks": list(self.tasks[name]), "harness": harness, "runtime": runtime}
            for name, (harness, runtime) in self._axes.items()
        }
        return {"tasksets": tasksets, "models": self.config.model, "concurrency": self.config.concurrency}

    def jobs_for(self, order: Order, overrides: Table | None = None) -> list[Job]:
        name = order.taskset or (next(iter(self.tasks)) if len(self.tasks) == 1 else "")
        if name not in self.tasks:
            raise ConfigError(f"Name a taskset. {suggest(name, self.tasks)}")
        if (task := self.tasks[name].get(order.task)) is None:
            raise ConfigError(f"{name} has no task {order.task!r}.")
        if "extra" in order.sampling:  # through a gateway, such fields can name another address
            raise ConfigError("sampling.extra can be set only where the server is started.")
        keys = json.dumps({"sampling": order.sampling, **(overrides or {})}, sort_keys=True, default=repr)
        resolved = self._stage(name, self._model_for(order.model, self.tasksets[name]), keys)
        together = bool(resolved.hooks_of(type(task)).group_rewards)
        groups = [tuple(range(order.n))] if together else [(rollout,) for rollout in range(order.n)]
        jobs = [Job(resolved, task, rollouts) for rollouts in groups]
        if obstacle := jobs[0].obstacle():
            raise ConfigError(f"Task {task.id} cannot be played: {obstacle}.")
        for role in jobs[0].roles:
            self.player.upstreams.check(resolved, role)
        return jobs

    async def play(self, order: Order, overrides: Table | None = None) -> list[Episode]:
        async with asyncio.TaskGroup() as group:
            plays = [group.create_task(self._in_slot(job)) for job in self.jobs_for(order, overrides)]
        episodes = [episode for play in plays for episode in play.result()]
        if order.n > 1:
            means = group_means(episodes)
            for episode in episodes:
                set_advantages(episode, means)
        return episodes

    async def close(self) -> None:
        await self.player.close()

    async def _in_slot(self, job: Job) -> list[Episode]:
        async with self._sandboxes if job.holds_sandbox else nullcontext(), self._slots:
            return (await self.player.play(job, {})).episodes

    def _axes_of(self, taskset: Taskset) -> tuple[str, str]:
        tasks = list(self.tasks[taskset.name].values())
        harness = (self.config.harness or taskset.harnesses or ["null"])[0]
        runtime = (self.config.runtime or default_runtimes(taskset, harness, tasks, self.config))[0]
        resolved = ResolvedCell(Cell(taskset.name, "", harness, runtime, None), self.config, taskset)
        jobs = [Job(resolved, task, (0,)) for task in {type(task): task for task in tasks}.values()]
        for job in jobs:
            job.check()
            if fixtures := job.hooks.fixtures:
                raise ConfigError(
                    f"{taskset.name} needs the pytest fixture {min(fixtures)!r}, so only pytest can run it."
                )
        self.builder.notice_hooks(resolved, [job.hooks for job in jobs])
        return harness, runtime

    def _model_for(self, asked: str | None, taskset: Taskset) -> str:
        recorded = [f"replay:{name}" for name in (taskset.default_recording, *taskset.recordings()) if name]
        known = self.config.model or ([] if self.config.base_url else recorded)
        model = asked or next(iter(known), "")
        is_on_own_server = model and self.config.base_url and split_name(model)[0] is None
        if not (model in known or is_on_own_server):
            raise ConfigError(f"The model {model!r} is not served here. {suggest(model, known)}")
        if split_name(model)[0] == "local":
            raise ConfigError("A local: model is for pytest alone. Serve it, and name its address.")
        return model

    def _make_stage(self, name: str, model: str, keys: str) -> ResolvedCell:
        config = validate(Config, merge(self.config.model_dump(by_alias=True), json.loads(keys)))
        return ResolvedCell(Cell(name, model, *self._axes[name], None), config, self.tasksets[name])


def _tasksets_in(path: Path, config: Config, builder: TasksetBuilder) -> dict[str, Taskset]:
    if not (file := path / "taskset.py" if path.is_dir() else path).is_file():
        raise ConfigError(f"There is no file {file}.")
    tasksets: dict[str, Taskset] = {}
    for cls in tasksets_of(module_at(file.resolve())):
        taskset = builder.build(cls, config, None)
        if (other := tasksets.setdefault(taskset.name, taskset)) is not taskset:
            raise same_name(cls.__name__, type(other).__name__, taskset.name)
    if not tasksets:
        raise ConfigError(f"{file} defines no taskset.")
    return tasksets
