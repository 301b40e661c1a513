"""Helpers for rewards. Each compares a reply with a gold answer, and ignores `<think>` blocks."""

import re
import unicodedata

from pytest_vf.grading import numbers

__all__ = ["same_choice", "same_number", "same_text"]

_DECORATION = r"[\s*_`$(\[{]*(?:\\text(?:bf)?\{\(?)?"
_MARKED_CHOICE = re.compile(
    rf"(?:\\boxed\{{|####|<answer>|\b(?i:answer|(?:correct|best) (?:option|choice))\**\s?(?::|(?i:is)\b:?))"
    rf"{_DECORATION}(?:(?i:option|choice) {_DECORATION})?"
    r"(?P<letter>[B-HJ-Z]|[AI](?! (?!is|because|since|as|or|and)[a-z])|[a-z](?=[*)\]}.]*\s*$|\)))(?![\w'])",
    re.MULTILINE,
)
_LEADING_CHOICE = re.compile(rf"\A{_DECORATION}(?P<letter>[A-Za-z])(?:[*`$)\]}}.]*\s*\Z|\**[.):]\**\s|\**\n)")
_SECOND_CHOICE = re.compile(r"[*)\]}]*\s?(?:,|/|or|and|&)\s?[*(]*[A-HJ-Z](?![\w'])(?! (?:is|are) )")
_LISTED_CHOICE = re.compile(r"^[\s*(]*([A-Z])\**[.):]", re.MULTILINE)


def same_number(reply: str, answer: str | float) -> bool:
    """Whether the reply's answer equals `answer` exactly, however either is written.

    The reply's answer follows its last marker (`####`, `\\boxed{}`, `A:`, "answer is", "Answer:"),
    or else is its last number.
    """
    expected = numbers.gold(str(answer))
    if not expected:
        raise ValueError(f"the gold answer {answer!r} is not one number. Write it plainly, as in -1234.5")
    return max(expected, key=abs) in numbers.final_answer(_without_thoughts(reply))


def same_text(reply: str, answer: str, *, ignore_case: bool = False) -> bool:
    """Whether the whole reply is `answer`, apart from the space around it."""

    def plain(text: str) -> str:
        text = unicodedata.normalize("NFC", text).strip()
        return text.casefold() if ignore_case else text

    return plain(_without_thoughts(reply)) == plain(answer)


def same_choice(reply: str, answer: str) -> bool:
    """Whether the reply chooses the letter `answer`, and no other.

    Its choice follows its last marker ("Answer: B", `\\boxed{B}`), or else opens it, or is its last line.
    """
    expected = answer.strip(" ().").upper()
    if not re.fullmatch("[A-Z]", expected):
        raise ValueError(f"the gold answer {answer!r} is not one letter")
    text = _without_thoughts(reply).strip()
    if marked := list(_MARKED_CHOICE.finditer(text)):
        return marked[-1]["letter"].upper() == expected and not _SECOND_CHOICE.match(text, marked[-1].end())
    if alone := re.fullmatch(r"[*(\s]*([A-Z])[*).\s]*", text.rpartition("\n")[2]):
        return alone[1] == expected and not re.search(
            rf"^[*(]*(?!{expected})[A-Z][*).]*$", text, re.MULTILINE
        )
    leading = _LEADING_CHOICE.match(text)
    goes_through_options = len(set(_LISTED_CHOICE.findall(text))) > 1
    return leading is not None and leading["letter"].upper() == expected and not goes_through_options


def _without_thoughts(reply: str) -> str:
    """Some chat templates put the opening tag in the prompt, and a cut reply lacks the closing one."""
    return reply.rpartition("</think>")[2].partition("<think>")[0]
