"""One Harbor task: its set-up, its stages and its reward."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import Field

from pytest_vf.agents.agent import Agent
from pytest_vf.errors import Fault
from pytest_vf.formats.harbor.spec import Spec
from pytest_vf.formats.harbor.stages import Stage
from pytest_vf.formats.harbor.verifying import Rewards, as_root, run_script, verify, wait_until_healthy
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks import marks
from pytest_vf.tasks.mcp import McpServer
from pytest_vf.tasks.task import Task

_LOG_FOLDERS = "/logs/agent /logs/artifacts"


@dataclass(frozen=True)
class Script:
    """All that is needed to play a task. Its episodes share one."""

    spec: Spec
    folder: Path
    stages: list[Stage]
    solution_env: dict[str, str]
    uploads_environment: bool
    reward_key: str | None

    def __deepcopy__(self, memo: Any) -> "Script":
        return self


class HarborTask(Task):
    content: str
    """A hash of its folder, less the solution."""
    script: Any = Field(default=None, exclude=True)
    servers: list[McpServer] = []
    with_solution: bool = False
    verdicts: list[Rewards] = []
    """What the verifier gave at each step that was played."""
    tampered: bool = False

    @property
    def _skills_in_runtime(self) -> str | None:
        return self.script.spec.environment.skills_dir if self.script else None

    async def setup(self, runtime: Runtime) -> None:
        script: Script = self.script
        runtime.workdir = runtime.sandbox.workdir or runtime.image_workdir or "/"
        await as_root(runtime, f"mkdir -p {_LOG_FOLDERS} && chmod 777 {_LOG_FOLDERS}")
        if runtime.image_entrypoint:
            in_background = ["sh", "-c", '"$@" >/dev/null 2>&1 &', "sh"]
            idle = ["sh", "-c", "sleep infinity"]
            await runtime.as_user(None).run([*in_background, *runtime.image_entrypoint, *idle])
        if script.uploads_environment:
            await runtime.upload(script.folder / "environment")
        await wait_until_healthy(runtime, script.spec.environment.healthcheck)

    def solve(self) -> None:
        self.with_solution = True  # each step's solution must run in its turn

    async def run(self, agent: Agent, runtime: Runtime) -> None:
        for stage in self.script.stages:
            await self._prepare(stage, runtime)
            await runtime.set_network(stage.agent_network)
            if self.with_solution:
                await self._apply_solution(stage, runtime)
            await agent.run(stage.instruction, timeout=stage.agent.timeout_sec)
            verdict = await self._verify(stage, runtime)
            self.tampered = verdict is None
            if verdict is None:
                return
            self.verdicts.append(verdict)
            if not _reaches(verdict, stage.step.min_reward):
                return

    @marks.reward
    @marks.versioned("harbor 1", reads=("verdicts", "tampered", "verifier", "script.reward_key"))
    def reward(self) -> float:
        if self.tampered:
            return 0
        found = self.verifier()
        default = next(iter(found)) if len(found) == 1 else "reward"
        key = self.script.reward_key or default
        if key not in found:
            raise Fault("task", f"The verifier gave {', '.join(found)}. Choose one with taskset.reward_key.")
        return found[key]

    @marks.metric
    def verifier(self) -> Rewards:
        """Join the steps' rewards as Harbor does: by default their mean, in which a missing name is 0."""
        counted = self.verdicts
        if self.script.spec.multi_step_reward_strategy == "final":
            counted = counted[-1:]
        names = sorted({name for verdict in counted for name in verdict})
        return {name: fmean(verdict.get(name, 0) for verdict in counted) for name in names}

    async def _prepare(self, stage: Stage, runtime: Runtime) -> None:
        if self.verdicts:
            await as_root(runtime, "rm -rf /tests /solution")
        files = stage.folder / "workdir"
        if self.script.spec.steps and files.is_dir():
            await runtime.upload(files)
            if (files / "setup.sh").exists():
                result = await runtime.run(["bash", "setup.sh"])
                if result.exit_code:
                    problem = f"The setup.sh of step {stage.step.name} failed: {result.stderr[-1500:]}"
                    raise Fault("task", problem)
        await wait_until_healthy(runtime, stage.step.healthcheck)

    async def _apply_solution(self, stage: Stage, runtime: Runtime) -> None:
        solution = stage.folder / "solution"
        if not (solution / "solve.sh").is_file():
            raise Fault("task", f"{stage.folder} has no solution/solve.sh.")
        env = self.script.solution_env
        timeout = stage.agent.timeout_sec
        await run_script(runtime, stage.agent.user, "/solution/solve.sh", [solution], env, timeout)

    async def _verify(self, stage: Stage, runtime: Runtime) -> Rewards | None:
        verifier = stage.verifier
        for hook in verifier.collect:
            await runtime.as_user(hook.user).run(hook.command, timeout=hook.timeout_sec)
        how = (verifier.user, stage.tests, stage.verifier_env, verifier.timeout_sec)
        if stage.verifier_sandbox is None:
            await runtime.set_network(stage.verifier_network)
            return await verify(runtime, *how)
        async with runtime.fresh(*stage.artifacts, sandbox=stage.verifier_sandbox) as grader:
            grader.workdir = grader.sandbox.workdir or grader.image_workdir or "/"
            return await verify(grader, *how)


def _reaches(verdict: Rewards, min_reward: float | dict[str, float] | None) -> bool:
    """Whether a step did well enough for the next one to be played."""
    if min_reward is None:
        return True
    floors = min_reward if isinstance(min_reward, dict) else {"reward": min_reward}
    return not any(key not in verdict or verdict[key] < floor for key, floor in floors.items())
