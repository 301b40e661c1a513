"""A toolset that two kinds of task share, and a judge. The wiki's places are invented."""

import json
from pathlib import Path

import pytest_vf as vf

PAGES = json.loads(Path(__file__).with_name("pages.json").read_text())


class Wiki(vf.Toolset):
    opened: list[str] = []

    @vf.tool
    def search(self, text: str) -> list[str]:
        """Give the titles of the pages that hold this text."""
        return [title for title, page in PAGES.items() if text.lower() in page.lower()]

    @vf.tool
    def read(self, title: str) -> str:
        """Give a page."""
        if title not in PAGES:
            raise vf.ToolError("No page has that title.")
        self.opened.append(title)
        return PAGES[title]


class Research(vf.Task):
    wiki: Wiki = Wiki()
    source: str
    answer: str

    def solve(self):
        self.wiki.read(self.source)
        return self.answer

    @vf.reward(weight=0.25)
    def read_the_source(self) -> bool:
        return self.source in self.wiki.opened


class Question(Research):
    @vf.reward(weight=0.75)
    async def correct(self, trace: vf.Trace, judge: vf.Agent) -> float:
        return await vf.judges.reference(judge, self.prompt, trace.last_reply, self.answer)


class Summary(Research):
    @vf.reward(weight=0.75)
    async def quality(self, trace: vf.Trace, judge: vf.Agent) -> float:
        criteria = {f"It says that {self.answer}": 2, "It is one sentence.": 1}
        return await vf.judges.rubric(judge, self.prompt, trace.last_reply, criteria)


class WikiSearch(vf.Taskset):
    default_recording: str = "script"

    def load(self):
        yield Question(id="founder", prompt="Who founded Orvane?", source="Orvane", answer="Ilsa Brandt")
        yield Question(id="fair", prompt="When is the lantern fair?", source="Dunmere", answer="In October")
        yield Summary(
            id="river", prompt="Describe the Selm briefly.", source="Selm", answer="it ends at Orvane."
        )

    def recordings(self):
        return {"script": self.scripted()}

    def scripted(self):
        for task in self.load():
            call = {"function": {"name": "read", "arguments": {"title": task.source}}}
            yield {"task": task.id, "replies": [{"tool_calls": [call]}, PAGES[task.source]]}
            for trace in range(2 if isinstance(task, Summary) else 1):
                yield {
                    "task": task.id,
                    "agent": "judge",
                    "trace": trace,
                    "replies": ["<verdict>yes</verdict>"],
                }
