"""All that one episode needs to be played."""

from dataclasses import dataclass
from typing import Self

from pytest_vf.agents.harness import Harness
from pytest_vf.agents.prompts import to_messages
from pytest_vf.agents.registry import harness_class, runtime_class
from pytest_vf.agents.runtime import Runtime
from pytest_vf.agents.sandbox import Sandbox
from pytest_vf.config.base import validate
from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError
from pytest_vf.records.episode import Cell
from pytest_vf.tasks.hooks import Hooks, hooks_of
from pytest_vf.tasks.task import Task, folder_of
from pytest_vf.tasks.taskset import Taskset


@dataclass(frozen=True, eq=False)
class Stage:
    """A cell with its parts looked up and their settings checked."""

    cell: Cell
    config: Config
    taskset: Taskset
    harness: Harness
    runtime: type[Runtime]
    sandbox: Sandbox

    @classmethod
    def of(cls, cell: Cell, config: Config, taskset: Taskset) -> Self:
        runtime = runtime_class(cell.runtime)
        harness_keys = config.harnesses.get(cell.harness, {})
        harness = validate(harness_class(cell.harness), harness_keys, prefix=f"harnesses.{cell.harness}.")
        runtime_keys = config.runtimes.get(cell.runtime, {})
        sandbox = validate(runtime.Settings, runtime_keys, prefix=f"runtimes.{cell.runtime}.")
        return cls(cell, config, taskset, harness, runtime, sandbox)


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    stage: Stage
    task: Task
    rollout: int

    def __repr__(self) -> str:
        return f"<task {self.task.id}, rollout {self.rollout}>"

    @property
    def hooks(self) -> Hooks:
        return hooks_of(type(self.task))

    @property
    def uses_runtime(self) -> bool:
        return self.stage.harness.runs_commands or self.hooks.use_runtime

    @property
    def sandbox(self) -> Sandbox:
        own = self.task.sandbox
        return self.stage.sandbox.with_task(own, folder_of(type(self.task))) if own else self.stage.sandbox

    @property
    def solved_at(self) -> float:
        chosen, highest = self.stage.taskset.solved_at, self.hooks.reward_range[1]
        return highest if chosen is None else chosen

    def check(self) -> None:
        if not reaches(self.hooks.reward_range[1], self.solved_at):
            raise ConfigError(
                f"{self.stage.cell.taskset} has solved_at = {self.solved_at:g}, "
                f"but its highest reward is {self.hooks.reward_range[1]:g}."
            )

    def obstacle(self) -> str | None:
        """Why this task cannot be played in this cell, if it cannot."""
        stage, prompt = self.stage, self.task.prompt
        if self.uses_runtime and (problem := stage.runtime.cannot_provide(self.sandbox)):
            return f"the runtime {stage.cell.runtime} {problem}"
        if isinstance(prompt, list) and (problem := stage.harness.cannot_take(to_messages(prompt))):
            return f"the harness {stage.cell.harness} {problem}"
        return None


def reaches(value: float, target: float) -> bool:
    """A weighted sum of floats may fall a rounding error short."""
    return value >= target - 1e-9 * max(1, abs(target))
