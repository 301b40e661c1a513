"""A runtime and a group reward: of a task's rollouts, the shortest working program earns the most."""

import re

import pytest_vf as vf

HOLES = {
    "double": ("twice the number", {"4": "8", "-21": "-42"}, "print(2*int(input()))"),
    "digits": ("the sum of the number's digits", {"905": "14", "7": "7"}, "print(sum(map(int,input())))"),
}


def code_in(reply):
    blocks = re.findall(r"```\w*\n(.*?)```", reply, re.DOTALL)
    return (blocks[-1] if blocks else reply).strip()


class Hole(vf.Task):
    cases: dict[str, str]

    def solve(self):
        return HOLES[self.id][2]

    @vf.reward(weight=0.75)
    async def works(self, trace: vf.Trace, runtime: vf.Runtime) -> bool:
        if (await runtime.run("command -v python3")).exit_code:
            raise RuntimeError("the runtime has no python3")
        for given, expected in self.cases.items():
            await runtime.write("golf.py", code_in(trace.last_reply))
            if (await runtime.run(f"echo {given} | python3 golf.py", timeout=20)).stdout.strip() != expected:
                return False
        return True

    @vf.group_reward(weight=0.25)
    def shortest(self, episodes: list[vf.Episode], traces: list[vf.Trace]) -> list[bool]:
        pairs = zip(episodes, traces, strict=True)
        sizes = [len(code_in(trace.last_reply)) if e.rewards["works"].score else None for e, trace in pairs]
        best = min(filter(None, sizes), default=0)
        return [size == best for size in sizes]


class CodeGolf(vf.Taskset):
    default_recording: str = "script"

    def load(self):
        for name, (goal, cases, _) in HOLES.items():
            prompt = f"Write the shortest Python program that reads a whole number and prints {goal}."
            yield Hole(id=name, prompt=prompt, cases=cases)

    def recordings(self):
        """A script of three rollouts: short, long and broken."""
        rows = [
            {"task": name, "rollout": rollout, "replies": [reply]}
            for name, (_, _, code) in HOLES.items()
            for rollout, reply in enumerate([code, f"{code}  # done", "print(0)"])
        ]
        return {"script": rows}
