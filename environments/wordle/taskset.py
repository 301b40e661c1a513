"""An endless game: guess a five-letter word in six tries."""

import random
import re
from collections import Counter
from itertools import count

import pytest_vf as vf

WORDS = ["apple", "brick", "cloud", "dance", "eagle", "flame", "grape", "house", "lemon", "piano", "river"]
RULES = """Guess my five-letter word in six tries. End each message with your guess.
I mark each letter: G is in its place, Y is elsewhere in the word, and - is neither."""


def marks(guess, word):
    spare = Counter(letter for letter, tried in zip(word, guess, strict=True) if letter != tried)
    found = ""
    for letter, tried in zip(word, guess, strict=True):
        found += "G" if tried == letter else "Y" if spare[tried] > 0 else "-"
        spare[tried] -= tried != letter
    return found


class Game(vf.Task):
    word: str
    guesses: list[str] = []

    async def run(self, agent: vf.Agent) -> None:
        message = RULES
        async with agent.chat() as chat:
            while len(self.guesses) < 6 and self.word not in self.guesses:
                found = re.search(r"\b([a-z]{5})\W*$", (await chat.say(message)).lower())
                self.guesses.append(found[1] if found else "")
                message = marks(found[1], self.word) if found else "That did not end in a five-letter word."

    def solve(self):
        return self.word

    @vf.reward
    def won(self) -> bool:
        return self.word in self.guesses

    @vf.metric
    def tries(self) -> int:
        return len(self.guesses)


class Wordle(vf.Taskset):
    endless = 8
    default_recording: str = "script"

    def load(self):
        for number in count():
            yield Game(id=number, word=random.Random(number).choice(WORDS))

    def recordings(self):
        """A script that tries the same six words in each of the first hundred games."""
        return {"script": [{"task": number, "replies": WORDS[:6]} for number in range(100)]}
