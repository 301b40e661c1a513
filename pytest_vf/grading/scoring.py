"""Helpers for rewards. Each compares a reply with a gold answer, and ignores what the model only thought."""

import re
import unicodedata

from pytest_vf.grading import choices, numbers
from pytest_vf.grading.reply_text import without_thoughts

__all__ = ["same_choice", "same_number", "same_text", "text_after"]


def same_number(reply: str, answer: str | float) -> bool:
    """Whether the reply's answer equals `answer` exactly, however either is written.

    The reply's answer follows its last marker (`####`, `\\boxed{}`, `A:`, "answer is", "Answer:"),
    or else is its last number.
    """
    expected = numbers.gold(str(answer))
    if not expected:
        raise ValueError(f"the gold answer {answer!r} is not one number. Write it plainly, as in -1234.5")
    return max(expected, key=abs) in numbers.final_answer(without_thoughts(reply))


def same_text(reply: str, answer: str, *, ignore_case: bool = False) -> bool:
    """Whether the whole reply is `answer`, apart from the space around it."""

    def plain(text: str) -> str:
        text = unicodedata.normalize("NFC", text).strip()
        return text.casefold() if ignore_case else text

    return plain(without_thoughts(reply)) == plain(answer)


def same_choice(reply: str, answer: str) -> bool:
    """Whether the reply chooses the letter `answer`, and no other.

    Its choice follows its last marker ("Answer: B", `\\boxed{B}`), or else is its last line, or opens it.
    """
    expected = answer.strip(" ().").upper()
    if not re.fullmatch("[A-Z]", expected):
        raise ValueError(f"the gold answer {answer!r} is not one letter")
    return choices.chosen(without_thoughts(reply)) == expected


def text_after(reply: str, marker: str, *, first: bool = False) -> str:
    """The rest of the line after the last `marker`, or after the first. It is empty if there is no marker.

    The marker's case does not matter. A colon before the text, bold around it and a full stop are dropped.

        vf.scoring.text_after("So the answer is **False**.", "answer is") == "False"
    """
    if not marker.strip():
        raise ValueError("text_after needs a marker")
    pattern = re.escape(marker.strip())
    if marker.isascii() and marker.strip()[-1].isalpha():
        pattern += r"(?!\w)"  # so that "answer is" is not found in "answer isn't"
    text = without_thoughts(reply)
    ends = [found.end() for found in re.finditer(pattern, text, re.IGNORECASE)]
    if not ends:
        return ""
    start = ends[0] if first else ends[-1]
    rest = re.sub(r"\A(?:\s|:|\uff1a|\*\*)*", "", text[start:])
    line = rest.partition("\n")[0].strip().removesuffix("**")
    return re.sub(r"[.。]\Z", "", line).removesuffix("**").strip()
