"""A tool: the words are invented, so the model must look them up."""

import pytest_vf as vf

GLOSSARY = {"florp": "ladder", "quindle": "teapot", "snarv": "bicycle", "tolpin": "umbrella"}


class Word(vf.Task):
    word: str

    @vf.tool
    def look_up(self, word: str) -> str:
        """Give the English for a word of the glossary."""
        return GLOSSARY.get(word.lower(), "No such word.")

    def solve(self):
        return self.look_up(self.word)

    @vf.reward
    def correct(self, trace: vf.Trace) -> bool:
        return vf.scoring.same_text(trace.last_reply.strip(" ."), GLOSSARY[self.word], ignore_case=True)


class Glossary(vf.Taskset):
    default_recording: str = "script"

    def load(self):
        return [
            Word(id=word, word=word, prompt=f"What is a {word}? Answer in one word.") for word in GLOSSARY
        ]

    def recordings(self):
        return {"script": map(self.scripted, GLOSSARY)}

    def scripted(self, word):
        call = {"function": {"name": "look_up", "arguments": {"word": word}}}
        return {"task": word, "replies": [{"tool_calls": [call]}, GLOSSARY[word]]}
