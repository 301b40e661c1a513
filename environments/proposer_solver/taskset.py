"""Two roles on one model: it writes a word problem, and a second conversation must solve it."""

import re

import pytest_vf as vf


class Puzzle(vf.Task):
    target: int
    solution: str = ""

    async def run(self, agent: vf.Agent, solver: vf.Agent) -> None:
        problem = (await agent.run(self)).last_reply
        self.solution = (await solver.run(f"{problem}\n\nEnd with the number.")).last_reply

    def solve(self):
        return {
            "agent": f"I had {self.target + 4} plums and ate 4. How many are left?",
            "solver": self.target,
        }

    @vf.reward
    def solved_without_a_leak(self, trace: vf.Trace) -> bool:
        leaked = str(self.target) in re.findall(r"\d+", trace.last_reply)
        return not leaked and vf.scoring.same_number(self.solution, self.target)


class ProposerSolver(vf.Taskset):
    agents: dict = {"solver": {"self_play": True}}
    default_recording: str = "script"

    def load(self):
        for target in (7, 18, 45):
            prompt = f"Write a short word problem whose answer is {target}. Do not state that number."
            yield Puzzle(id=target, target=target, prompt=prompt)

    def recordings(self):
        rows = [
            {"task": task.id, "agent": role, "replies": [str(reply)]}
            for task in self.load()
            for role, reply in task.solve().items()
        ]
        return {"script": rows}
