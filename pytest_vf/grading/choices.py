r"""Finds the letter that a reply chooses, by three rules.

1. The choice is the letter after the last marker that has one, as in "Answer: B" or `\boxed{B}`. A letter
   that begins a word, a sentence or a formula is none: "B-cells", "I think", `\boxed{I R = V}`.
2. If no marker has a letter, the choice is a letter that is the whole last line, or else one that opens the
   reply as a label, as in "B) the moon".
3. A reply that offers a second letter, as in "B or D", chooses nothing.
"""

import re
import unicodedata

from pytest_vf.grading.reply_text import ANSWER_MARKER, OR

_FONT = re.compile(r"\\(?:(?:text|math)(?:bf|rm|it|sf|tt)?|mbox|bm|boldsymbol|underline)\s?\{([^{}]*)\}")
_LAYOUT = re.compile(r"\\(?:bf|rm|left|right|displaystyle)\b\s?|\\[()\[\]!]|\$")
_LATEX_SPACE = re.compile(r"\\(?:[ ,;]|q?quad\b)")
_DEEPEST_FONT = 3

# What may stand around a letter: bold, brackets, quotes, and a word such as "option".
_OPENERS = r"[\s*_`(\[{\"'「【]{0,40}"
_OPTION = r"(?:(?i:option|choice|letter|(?:la |a )?(?:opción|opção|letra))\s|选项)"
_BEFORE = rf"{_OPENERS}(?:{_OPTION}{_OPENERS})?"
_AFTER = r"[*_`)\]}\"」】]{0,40}"

# What shows that a letter is not an option's.
_REST_OF_A_WORD = r"[0-9A-Za-z\u00c0-\u052f#]|['\u2019]\w|-[a-z]|\.[A-Za-z]\."
_REST_OF_A_SENTENCE = r"(?<=[AIOY]) (?!(?:is|because|since|as|or|and|ist|est|es)\b)[a-z]"
_OPERATOR = r"[=^+<>≈≤≥∝×·] ?[-+\w\\({]|\* \w|\\(?:cdot|times|approx|propto|[lg]eq?)\b"
_REST_OF_A_FORMULA = rf"(?:[ /][A-Za-z]){{0,4}}(?: |(?!\*))(?:{_OPERATOR})|_[^\W_]|_\{{|\(\w\)|/[\da-z]"

# A small letter counts only before a bracket or at the end of a line.
_LETTER = (
    r"(?P<letter>[A-Z]|[a-z](?=\)|[*\]}.。]* ?(?:\r?$|</answer>)))"
    rf"(?!{_REST_OF_A_WORD}|{_REST_OF_A_SENTENCE}|{_REST_OF_A_FORMULA})"
)
_AND = rf"(?:[,;&、]|\b(?:and|und|et|y|e|и|{OR}|also|maybe|perhaps|possibly|else)\b|{OR}|[和与と])"

# Most boxes hold formulas. So a box is a marker only if it holds letters alone, or opens with a label.
_ONLY_LETTERS = rf"(?:(?: ?{_AND}){{1,3}} ?[A-Z])*[*.\] ]*\}}"
_END_OF_A_LABEL = r"\)(?![(^])|[.:] |[.:]\w\w| (?:\(|[-\u2013\u2014] )(?:\d|\w\w\w)| [A-Z][a-z]{2}"
_BOX = rf"\\boxed(?:\s?\{{(?={_BEFORE}[A-Za-z](?:{_ONLY_LETTERS}|{_END_OF_A_LABEL}))|(?= [A-Z]))"
_BEST_OPTION = r"\b(?i:(?:correct|best) (?:option|choice))\**\s?(?::|(?i:is)\b:?)"
_MARKED = re.compile(rf"(?:{_BOX}|####|<answer>|{ANSWER_MARKER}|{_BEST_OPTION}){_BEFORE}{_LETTER}", re.M)

_JOINS = (
    rf"(?: ?\([^()\n]{{2,60}}\))?(?: ?(?:{_AND}|[/+])){{1,3}} ?{_OPTION}?",  # B (tin), or maybe D
    rf" (?=[(*]*[A-Z]{_AFTER}\.? ?$)",  # B D
    r"(?:(?!\b[A-Z]\b).){1,80}?\bor (?=\([A-Z]\) |[A-Z][.)] \w)",  # (B) tin or (D) zinc
)
_SECOND = re.compile(
    rf"{_AFTER}(?:{'|'.join(_JOINS)})(?:[*_`(\[{{]|\\boxed){{0,40}}"
    rf"(?![ai-z]){_LETTER}"  # these small letters are more often words, numerals or variables
    r"(?!\)?\** (?:is|are|was|would|does) )",  # "B, and D is wrong" offers no second letter
    re.M,
)

_ALONE = re.compile(r"^[*( \t]*([A-Z])[*). \t\r]*$", re.M)
_LEADING = re.compile(rf"{_OPENERS}(?P<letter>[A-Za-z])(?:[*`)\]}}.。]*\s*\Z|\**[.):]\**\s|\**\n)")
_LABEL = re.compile(r"^[ \t*(]*([A-Z])\**[.):]", re.M)


def chosen(reply: str) -> str | None:
    """Return the capital letter that the reply chooses, or None if it chooses none or several."""
    text = _without_styles(reply)
    letters = _after_the_last_marker(text) or _on_the_last_line(text) or _at_the_start(text)
    return letters.pop() if len(letters) == 1 else None


def _without_styles(reply: str) -> str:
    text = unicodedata.normalize("NFKC", reply)
    for _ in range(_DEEPEST_FONT):
        text = _FONT.sub(r"\1", text)
    text = _LATEX_SPACE.sub(" ", _LAYOUT.sub("", text))
    return re.sub("  +", " ", text).strip()


def _after_the_last_marker(text: str) -> set[str]:
    letters: set[str] = set()
    position = 0
    while marked := _MARKED.search(text, position):
        letters, position = _letters_from(marked)
    return letters


def _on_the_last_line(text: str) -> set[str]:
    last_line = text.rpartition("\n")[2]
    return set(_ALONE.findall(text)) if _ALONE.match(last_line) else set()


def _at_the_start(text: str) -> set[str]:
    leading = _LEADING.match(text)
    goes_through_the_options = len(set(_LABEL.findall(text))) > 1
    if not leading or goes_through_the_options:
        return set()
    letters, _ = _letters_from(leading)
    return letters


def _letters_from(first: re.Match[str]) -> tuple[set[str], int]:
    """Return this letter with all that are joined to it, and the position after the last of them."""
    letters = set()
    found: re.Match[str] | None = first
    while found:
        letters.add(found["letter"].upper())
        end = found.end("letter")
        found = _SECOND.match(first.string, end)
    return letters, end
