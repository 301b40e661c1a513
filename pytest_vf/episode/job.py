"""All that one item needs to be played."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_vf.agents.harness import Harness
from pytest_vf.agents.prompts import to_messages
from pytest_vf.agents.registry import runtime_class
from pytest_vf.config.settings import Config, RewardSettings
from pytest_vf.config.tables import validate
from pytest_vf.episode.roles import ConfiguredRuntime, Role, layered
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.episode import Cell, reaches
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.sandbox.sandbox_settings import Sandbox
from pytest_vf.tasks.foreign import SelfDrivenTask
from pytest_vf.tasks.hooks import MAIN_ROLE, Hook, Hooks, hooks_of
from pytest_vf.tasks.task import Task, folder_of
from pytest_vf.tasks.taskset import Taskset
from pytest_vf.tasks.tools import has_tools, tools_use_runtime


class ResolvedCell:
    """A cell with its parts looked up and their settings checked."""

    def __init__(
        self, cell: Cell, config: Config, taskset: Taskset, harness: type[Harness] | None = None
    ) -> None:
        """`harness` is given where the cell's name for it cannot be looked up."""
        self.cell = cell
        self.config = config
        self.taskset = taskset
        self.runtime = ConfiguredRuntime.named(cell.runtime, config)
        self._roles = {MAIN_ROLE: Role.main(cell, config, taskset, harness)}
        self._hooks: dict[type, Hooks] = {}
        self._roles_of: dict[Hooks, list[Role]] = {}
        self._uses_runtime: dict[Hooks, bool] = {}

    def role(self, name: str) -> Role:
        if name not in self._roles:
            self._roles[name] = Role.other(name, self.cell, self.config, self.taskset)
        return self._roles[name]

    def hooks_of(self, cls: type) -> Hooks:
        if cls not in self._hooks:
            tables = layered("rewards", self.config, self.taskset).items()
            rewards = {
                name: validate(RewardSettings, keys, prefix=f"rewards.{name}.") for name, keys in tables
            }
            self._hooks[cls] = hooks_of(cls).configured(rewards, Path())
        return self._hooks[cls]

    def roles_of(self, hooks: Hooks) -> list[Role]:
        if hooks not in self._roles_of:
            self._roles_of[hooks] = [self.role(name) for name in (MAIN_ROLE, *hooks.roles)]
        return self._roles_of[hooks]

    def uses_runtime(self, hooks: Hooks) -> bool:
        """Whether one of these hooks, or one of their roles, uses the episode's runtime."""
        if hooks not in self._uses_runtime:
            by_role = any(
                role.harness.runs_commands and not role.own_runtime for role in self.roles_of(hooks)
            )
            called = (hook for hook in hooks.all if hook.kind != "solve" or self.config.validating)
            self._uses_runtime[hooks] = by_role or any("runtime" in hook.parameters for hook in called)
        return self._uses_runtime[hooks]


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """One task in one cell, and the rollouts of it that one item plays."""

    resolved: ResolvedCell
    task: Task
    rollouts: tuple[int, ...]
    """One, unless a group reward must see them together."""
    confirming: bool = False
    first_fresh: int | None = None
    """If its episodes are to replace the task's rollouts in the baseline: the number of the first one."""

    def __repr__(self) -> str:
        return f"<task {self.task.id}, rollout {', '.join(map(str, self.rollouts))}>"

    @cached_property
    def hooks(self) -> Hooks:
        return self.resolved.hooks_of(type(self.task))

    @property
    def roles(self) -> list[Role]:
        return self.resolved.roles_of(self.hooks)

    @cached_property
    def shares_runtime(self) -> bool:
        """Whether anything uses the episode's runtime."""
        return self.resolved.uses_runtime(self.hooks) or tools_use_runtime(self.task)

    @property
    def runtime_kinds(self) -> list[type[Runtime]]:
        """The kinds of the runtimes that its episodes start."""
        own = [
            role.own_runtime.kind for role in self.roles if role.harness.runs_commands and role.own_runtime
        ]
        return [self.resolved.runtime.kind, *own] if self.shares_runtime else own

    @property
    def image(self) -> str:
        """What the task's own sandbox is made from, if it has one."""
        own = self.task.sandbox
        if own is None:
            return ""
        services = (one.image or one.dockerfile for one in (own.services or {}).values())
        return " ".join(str(source or "") for source in (own.image or own.dockerfile, *services))

    def needs_runtime(self, hook: Hook) -> bool:
        return "runtime" in hook.parameters or any(
            self.resolved.role(n).harness.runs_commands for n in hook.roles
        )

    def sandbox_in(self, configured: ConfiguredRuntime) -> Sandbox:
        own = self.task.sandbox
        return configured.sandbox.with_task(own, folder_of(type(self.task))) if own else configured.sandbox

    def skills_of(self, role: Role) -> list[Path]:
        of_the_task = self.task.skills if role.name == MAIN_ROLE else []
        paths = [folder_of(type(self.task)) / skill for skill in of_the_task]
        return [path.expanduser().resolve() for path in (*paths, *map(Path, role.config.skills))]

    @property
    def solved_at(self) -> float:
        chosen = self.resolved.taskset.solved_at
        highest = self.hooks.reward_range[1]
        return highest if chosen is None else chosen

    @classmethod
    def all_for(cls, resolved: ResolvedCell, task: Task, rollouts: int) -> list["Job"]:
        if resolved.hooks_of(type(task)).group_rewards:
            return [cls(resolved, task, tuple(range(rollouts)))]
        return [cls(resolved, task, (rollout,)) for rollout in range(rollouts)]

    def again(self, rollouts: tuple[int, ...], first_fresh: int | None) -> "Job":
        """Make the job that plays further episodes of its task."""
        return Job(self.resolved, self.task, rollouts, confirming=True, first_fresh=first_fresh)

    def check(self) -> None:
        if not reaches(self.hooks.reward_range[1], self.solved_at):
            raise ConfigError(
                f"{self.resolved.cell.taskset} has solved_at = {self.solved_at:g}, "
                f"but its highest reward is {self.hooks.reward_range[1]:g}."
                " Lower solved_at."
            )
        if isinstance(self.task, SelfDrivenTask):
            self._check_self_driven()

    def _check_self_driven(self) -> None:
        cell = self.resolved.cell
        config = self.resolved.config
        unusable = [f"the harness {role.harness_name}" for role in self.roles if role.harness_name != "null"]
        unusable += [key for key in ("prompt_template", "skills", "model_map") if getattr(config, key)]
        if config.validating:
            unusable.append("--vf-validate")
        if config.rescore:
            unusable.append("--vf-rescore (run it again with --vf-model=replay:RUN)")
        if unusable:
            raise ConfigError(
                f"{cell.taskset} is played and scored by its own framework, so it cannot take {unusable[0]}."
            )

    def refuse_fixtures(self) -> None:
        if fixtures := self.hooks.fixtures:
            name = self.resolved.cell.taskset
            raise ConfigError(
                f"{name} needs the pytest fixture {min(fixtures)!r}, so only pytest can run it."
            )

    def obstacle(self) -> str | None:
        """Say why this task cannot be played in this cell, if it cannot."""
        resolved = self.resolved
        prompt = self.task.prompt
        main = self.resolved.role(MAIN_ROLE)
        if self.shares_runtime:
            problem = resolved.runtime.kind.cannot_provide(self.sandbox_in(resolved.runtime))
            if problem:
                return f"the runtime {resolved.cell.runtime} {problem}"
        if isinstance(prompt, list):
            problem = main.harness.cannot_take(to_messages(prompt))
            if problem:
                return f"the harness {resolved.cell.harness} {problem}"
        if has_tools(self.task) and not main.harness.can("tools"):
            return f"the harness {resolved.cell.harness} takes no tools"
        if self.task._skills_in_runtime and not main.harness.can("skills") and not resolved.config.validating:
            return f"the harness {resolved.cell.harness} takes no skills"
        for role in self.roles:
            for skill in self.skills_of(role):
                if not (skill / "SKILL.md").is_file():
                    raise DataError(f"{skill} is not a skill: it has no SKILL.md")
                if not role.harness.can("skills") and not resolved.config.validating:
                    return f"the harness {role.harness_name} takes no skills"
        return None


def default_runtimes(trial: ResolvedCell, tasks: list[Task]) -> list[str]:
    """Give the runtimes for a cell when the user names none. `trial` is the cell with any runtime."""
    taskset = trial.taskset
    if not any(Job(trial, task, (0,)).shares_runtime for task in tasks):
        return list(dict.fromkeys(taskset.runtimes)) or ["subprocess"]
    # Only the user can let commands reach the host.
    safe = (name if runtime_class(name).isolated else "docker" for name in taskset.runtimes)
    return list(dict.fromkeys(safe)) or ["docker"]
