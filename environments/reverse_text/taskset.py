"""Partial credit: reverse a sentence, letter by letter."""

from difflib import SequenceMatcher

import pytest_vf as vf

SENTENCES = ["The kettle is on.", "Ten ducks crossed the road.", "Rain again?", "We left the map at home."]


class Reversal(vf.Task):
    system_prompt: str = "Write the text backwards, character by character. Reply with nothing else."

    def solve(self):
        return self.prompt[::-1]

    @vf.reward
    def similarity(self, trace: vf.Trace) -> float:
        return SequenceMatcher(None, trace.last_reply.strip(), self.prompt[::-1]).ratio()


class ReverseText(vf.Taskset):
    default_recording: str = "script"

    def load(self):
        return [Reversal(prompt=sentence) for sentence in SENTENCES]

    def recordings(self):
        """A script, not a model. On every second task it reverses only the order of the words."""
        rows = [
            {"task": task.id, "replies": [" ".join(task.prompt.split()[::-1]) if n % 2 else task.solve()]}
            for n, task in enumerate(self.load())
        ]
        return {"script": rows}
