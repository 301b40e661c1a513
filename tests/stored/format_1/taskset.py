"""The eval that wrote the files beside it, against a scripted model. None of them is ever rewritten."""

import pytest_vf as vf


class Count(vf.Task):
    goal: int
    total: int = 0

    @vf.tool
    def add(self, n: int) -> int:
        """Add to the total."""
        self.total += n
        return self.total

    @vf.reward(weight=0.75)
    def reached(self) -> bool:
        return self.total == self.goal

    @vf.reward(weight=0.25)
    async def said_so(self, trace: vf.Trace, judge: vf.Agent) -> float:
        return await vf.judges.reference(judge, self.prompt, trace.last_reply, f"{self.goal:d}")

    @vf.metric
    def calls(self, trace: vf.Trace) -> int:
        return len(trace.tool_calls)


class Counting(vf.Taskset):
    def load(self):
        return [Count(prompt=f"Zähle bis {goal}.", goal=goal, tags=["de"]) for goal in (2, 3, 5)]
