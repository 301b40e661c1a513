"""MMMU: 900 college questions with images, in 30 subjects. It needs the extra `data`.

Yue et al., 2024, "MMMU: A Massive Multi-discipline Multimodal Understanding and Reasoning Benchmark for
Expert AGI". Apache 2.0 licence.

The prompts and the rules for reading an answer are those of the authors' LLaVA run. It departs from them in
three ways. The model gets every image that a question names, where they give the first. A letter that
`vf.scoring.same_choice` finds counts first, since their rules miss `**B**` and `B. 12`. A reply that chooses
no option scores 0, where they guess one.
"""

import ast
import mimetypes
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import Field

import pytest_vf as vf

SOURCE = "hf://datasets/MMMU/MMMU@171b0ef74cd1704464e6940860968009d8cdd59a"
SUBJECTS = """
    Accounting Agriculture Architecture_and_Engineering Art Art_Theory Basic_Medical_Science Biology Chemistry
    Clinical_Medicine Computer_Science Design Diagnostics_and_Laboratory_Medicine Economics Electronics
    Energy_and_Power Finance Geography History Literature Manage Marketing Materials Math
    Mechanical_Engineering Music Pharmacy Physics Psychology Public_Health Sociology
"""
CUES = ("could be ", "so ", "is ", "thus ", "therefore ", "final ", "answer ", "result ")
NUMBER = r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|(?:\d+(?:\.\d+)?|\.\d+)(?:e[+-]?\d+)?)"


def chosen(reply, options):
    """The option that is plainly chosen, or else the last that is named as "(A)", as "A" or by text."""
    for key in options:
        if vf.scoring.same_choice(reply, key):
            return key
    text = " " + reply.strip().strip(",.!?;:'") + " "
    ways = [(text, {key: form.format(key) for key in options}) for form in ("({})", " {} ")]
    if len(text.split()) > 5:
        ways.append((text.lower(), {key: option.lower() for key, option in options.items()}))
    for searched, spellings in ways:
        places = {key: searched.rfind(spelled) for key, spelled in spellings.items() if spelled in searched}
        if places:
            return max(places, key=places.get)
    return None


def conclusions(reply):
    """What follows the last cue of each line, or else the whole reply."""
    lines, found = reply.replace("**", "").strip().strip(".").lower().split("\n"), []
    for number, line in enumerate(lines, 1):
        tails = (
            line.rpartition(cue)[2].strip() for cue in CUES + ("=",) * (number == len(lines)) if cue in line
        )
        found += sorted(filter(None, tails), key=len)[:1]
    return [tail for tail in found if tail not in list(":,.!?;'")] or ["\n".join(lines)]


def states(conclusion, answer):
    with suppress(ValueError):
        expected = round(float(answer.replace(",", "")), 2)
        return any(round(float(n.replace(",", "")), 2) == expected for n in re.findall(NUMBER, conclusion))
    answer = answer.strip().lower()
    if len(answer) == 1:
        return conclusion == answer or f" {answer}" in conclusion or f"{answer} " in conclusion
    return answer in conclusion


class Row(vf.Task):
    question: str
    options: str
    answer: str
    question_type: str
    image_1: dict | None = Field(None, exclude=True)
    image_2: dict | None = Field(None, exclude=True)
    image_3: dict | None = Field(None, exclude=True)
    image_4: dict | None = Field(None, exclude=True)
    image_5: dict | None = Field(None, exclude=True)
    image_6: dict | None = Field(None, exclude=True)
    image_7: dict | None = Field(None, exclude=True)

    def asked(self, subject):
        options = dict(zip("ABCDEFGHIJKLMNOPQRSTUVWXYZ", ast.literal_eval(self.options), strict=False))
        if self.question_type == "multiple-choice":
            listed = "".join(f"({key}) {option}\n" for key, option in options.items())
            text = f"{self.question}\n{listed}\n"
            text += "Answer with the option's letter from the given choices directly."
        else:
            options, text = {}, f"{self.question}\nAnswer the question using a single word or phrase."
        prompt = []
        for number in range(1, 8):
            if (image := getattr(self, f"image_{number}")) and (number == 1 or f"<image {number}>" in text):
                media_type = mimetypes.guess_type(image.get("path") or "")[0]
                prompt += [f"<image {number}>", vf.image(image["bytes"], media_type)]
        is_a_list = re.fullmatch(r"\[['\"].*['\"]\]", self.answer)
        answers = ast.literal_eval(self.answer) if is_a_list else [self.answer]
        return Question(id=self.id, prompt=[*prompt, text], options=options, answers=answers, tags=[subject])


class Question(vf.Task):
    options: dict[str, str]
    answers: list[str]

    def solve(self):
        return self.answers[0]

    @vf.reward
    def correct(self, trace: vf.Trace) -> bool:
        reply = trace.last_reply.rpartition("</think>")[2]
        if self.options:
            return chosen(reply, self.options) in self.answers
        return any(states(one, answer) for one in conclusions(reply) for answer in self.answers)


class Mmmu(vf.Taskset):
    split: Literal["validation", "dev"] = "validation"
    subjects: list[str] = SUBJECTS.split()
    folder: Path | None = None
    """A copy of the data set's repository, to read in place of Hugging Face."""

    def load(self):
        source = self.folder.expanduser().resolve() if self.folder else SOURCE
        for subject in self.subjects:
            for row in Row.from_file(f"{source}/{subject}/{self.split}-00000-of-00001.parquet"):
                yield row.asked(subject)
