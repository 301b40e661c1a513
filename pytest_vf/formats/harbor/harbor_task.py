"""One Harbor task: its set-up, its stages and its reward."""

from statistics import fmean
from typing import Any

from pydantic import Field

from pytest_vf.agents.agent import Agent
from pytest_vf.errors import Fault
from pytest_vf.formats.harbor.stages import Script
from pytest_vf.formats.harbor.task_commands import wait_until_healthy
from pytest_vf.formats.harbor.trial import Trial, start
from pytest_vf.formats.harbor.verifying import Rewards
from pytest_vf.grading.score import Score
from pytest_vf.records.episode import Episode
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.tasks import marks
from pytest_vf.tasks.mcp import McpServer
from pytest_vf.tasks.task import Task


class HarborTask(Task):
    content: str
    """A hash of its folder, less the solution."""
    script: Any = Field(default=None, exclude=True)
    servers: list[McpServer] = []
    with_solution: bool = False
    verdicts: list[Rewards] = []
    """What the verifier gave at each step that was played."""
    reports: list[str] = []
    """What explains each verdict: the end of the verifier's output, after any notes of ours."""
    tampered: bool = False

    @property
    def _skills_in_runtime(self) -> str | None:
        return self.script.spec.environment.skills_dir if self.script else None

    async def setup(self, runtime: Runtime) -> None:
        script: Script = self.script
        await start(runtime, script)
        if script.uploads_environment:
            await runtime.upload(script.folder / "environment")
        if check := script.spec.environment.healthcheck:
            await wait_until_healthy(runtime.as_user(None), check)

    def solve(self) -> None:
        self.with_solution = True  # each step's solution must run in its turn

    async def run(self, agent: Agent, runtime: Runtime, episode: Episode) -> None:
        trial = Trial(self.script, runtime, episode)
        for stage in self.script.stages:
            verdict = await trial.play(stage, agent, self.with_solution)
            report = "\n".join(trial.notes).strip()
            if self.script.spec.steps:
                report = f"Step {stage.step.name}: {report or 'the verifier printed nothing.'}"
            self.reports.append(report)
            self.tampered = verdict is None
            if verdict is None:
                return
            self.verdicts.append(verdict)
            if not _reaches(verdict, stage.step.min_reward):
                return

    @marks.reward
    @marks.versioned("harbor 1", reads=("verdicts", "tampered", "verifier", "script.reward_key"))
    def reward(self) -> Score:
        reason = "\n".join(self.reports) or None
        if self.tampered:
            return Score(0, reason)
        found = self.verifier()
        default = next(iter(found)) if len(found) == 1 else "reward"
        key = self.script.reward_key or default
        if list(found) == ["reward"]:  # a folder may mix such tasks with those that need the key
            key = "reward"
        if key not in found:
            raise Fault(
                "task",
                f"The verifier gave {', '.join(found)}. Choose one with taskset.reward_key."
                " --vf-rescore then scores this episode without playing it again.",
            )
        return Score(found[key], reason)

    @marks.metric
    def verifier(self) -> Rewards:
        """Join the steps' rewards as Harbor does: by default their mean, in which a missing name is 0."""
        counted = self.verdicts
        if self.script.spec.multi_step_reward_strategy == "final":
            counted = counted[-1:]
        names = sorted({name for verdict in counted for name in verdict})
        return {name: fmean(verdict.get(name, 0) for verdict in counted) for name in names}


def _reaches(verdict: Rewards, min_reward: float | dict[str, float] | None) -> bool:
    """Whether a step did well enough for the next one to be played."""
    if min_reward is None:
        return True
    floors = min_reward if isinstance(min_reward, dict) else {"reward": min_reward}
    return not any(key not in verdict or verdict[key] < floor for key, floor in floors.items())
