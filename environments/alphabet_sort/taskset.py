"""Turns: each message adds words to a list that the model must keep in order."""

import random

import pytest_vf as vf

WORDS = [
    "acorn",
    "brook",
    "cedar",
    "dune",
    "ember",
    "fern",
    "grove",
    "heath",
    "inlet",
    "marsh",
    "reed",
    "vale",
]


class Sorting(vf.Task):
    system_prompt: str = "Reply with all the words so far in alphabetical order, separated by commas."
    batches: list[list[str]]
    replies: list[str] = []

    async def run(self, agent: vf.Agent) -> None:
        async with agent.chat() as chat:
            for batch in self.batches:
                self.replies.append(await chat.say(f"Add: {', '.join(batch)}"))

    def expected(self):
        words = []
        for batch in self.batches:
            yield (words := sorted(words + batch))

    def solve(self):
        return [", ".join(words) for words in self.expected()]

    @vf.reward
    def turns_in_order(self) -> float:
        lists = ([word.strip(" .\n") for word in reply.lower().split(",")] for reply in self.replies)
        return sum(given == right for given, right in zip(lists, self.expected(), strict=False)) / len(
            self.batches
        )


class AlphabetSort(vf.Taskset):
    default_recording: str = "script"

    def load(self):
        for seed in range(4):
            words = random.Random(seed).sample(WORDS, 9)
            yield Sorting(batches=[words[:3], words[3:6], words[6:]])

    def recordings(self):
        return {"script": [{"task": task.id, "replies": task.solve()} for task in self.load()]}
