"""The eval that wrote the files beside it, from scripted replies. None of them is ever rewritten."""

import pytest_vf as vf


class City(vf.Task):
    @vf.tool
    def look(self) -> str:
        """Look the city up."""
        return "Paris"

    @vf.reward
    async def agrees(self, trace: vf.Trace, judge: vf.Agent) -> float:
        return await vf.judges.reference(judge, self.prompt, trace.last_reply, "Paris")

    @vf.reward
    async def polite(self, trace: vf.Trace, judge: vf.Agent) -> float:
        return await vf.judges.rubric(judge, self.prompt, trace, ["Is polite"])


class Cities(vf.Taskset):
    def load(self):
        yield City(id="plain", prompt="Which city?")
        yield City(id="thoughts", prompt="Which city?")
        yield City(id="system", prompt="Which city?", system_prompt="Say one word.\n\nBe polite.")
        yield City(id="image", prompt=["Which city?", vf.image(b"png")])
