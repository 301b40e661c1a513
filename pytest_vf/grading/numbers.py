"""Finds the number that a reply gives as its answer.

A number has a set of readings. Most have one. "1.2 million" has two, since a question may ask "how many
millions?". A hedge or a formula has none.
"""

import re
from fractions import Fraction

from pytest_vf.grading.digits import in_ascii
from pytest_vf.grading.reply_text import ANSWER_MARKER, OR

_DECIMAL = r"(?:\d+(?:\.\d+)?|(?<![\w.])\.\d+)"
_NUMBER = re.compile(
    rf"""(?P<minus>(?<![\w)\]%-])-)? [$€£¥]? (?P<minus_inside>(?<=[$€£¥])-)?
    (?<![^\W_])  # not the tail of a word or of another number
    (?:(?P<whole>\d+)\ (?=\d+/\d))?
    (?P<value>{_DECIMAL})
    (?:\ ?/\ ?(?P<denominator>{_DECIMAL}) | (?:e|\ ?[x*×]\ ?10\^\{{?)(?P<exponent>[+-]?\d{{1,3}})(?!\d)\}}?)?
    (?:\ ?(?P<scale>(?:thousand|million|billion|trillion|lakh|crore)\b|[千万萬亿億만억]))?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_SCALES = {
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
    "lakh": 10**5,
    "crore": 10**7,
    "千": 10**3,
    **dict.fromkeys("万萬만", 10**4),
    **dict.fromkeys("亿億억", 10**8),
}
_MARKER = re.compile(
    r"\\boxed\s?\{|(?<!#)####(?!#)(?! ?\d+[.):] +\**[^\W\d])|<answer>|^A:"
    rf"|{ANSWER_MARKER}",
    re.MULTILINE,
)
_FILLER = re.compile(
    r"(?:[\s*_`$:(\[{\"'~≈]|\b(?:about|approximately|exactly)\b)*(?:[a-z] ?= ?)?", re.IGNORECASE
)
_EQUATION = re.compile(r"[-+*/×÷^x\d\s.,$%()]*\d[\s%)]*= ?")
_NOT_FINISHED = re.compile(
    r"\^|\\(?!\w*(?:circ|quad))[a-z]|[π√²³]|:\d|-\d| ?[+×÷] ?\d|!\$|\d"
    rf"|[)$*]*,? ?(?:{OR}|to) ?[$*]*-?\d"
)
_VARIABLE = re.compile(r"(?:[a-fijknp-rt-z]|[abcnxyz]{2,3}|pi)(?![^\W\d]|\.m\b)")
"""Matches a variable right after a number. The single letters that it leaves out are common units."""
_NOT_BEGUN = re.compile(r"(?:sqrt|√)[({ ]*\Z|\^[({]?\Z|[^\W\d]_\{?\Z|\d[千万萬亿億만억] ?\Z")
_JOINS_A_HEDGE = re.compile(rf"[\s$*,}}]*{OR}[\s$*]*")
_FORMULA = re.compile(  # for a text in which the number has been replaced by 0
    r"""\\(?!boxed)[a-z] | [π√∛<>≤≥±!^_|+×] | (?<![a-z])(?:pi|sqrt|log|ln|sin|cos|tan)\b | 0[²³]
    | (?<![^\W\d])(?<!/)(?<!\.)[a-fijknp-rt-z](?![^\W\d]|\.m\b) | 0[abcnxyz]{2,3}\b""",
    re.VERBOSE,
)
_LATEX = [
    (re.compile(r"\{,\}|(?<=\d)\\[, ](?=\d{3}(?!\d))"), ","),
    (re.compile(r"\\[!,; ]|\\left|\\right|\\[()\[\]]|\^\\circ|\^\{\\circ\}"), ""),
    (re.compile(r"\\([$%])"), r"\1"),
    (re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}(?:\^[23]|\^\{[23]\})?"), r" \1"),
    (re.compile(r"\\times|\\cdot"), "×"),
    (re.compile(r"(?<=\d) ?(?=\\[dt]?frac)"), " "),
    (re.compile(r"\\[dt]?frac(?:\{(-?[\d.,]+)\}|(\d))(?:\{([\d.,]+)\}|(\d))"), r"\1\2/\3\4"),
    (re.compile(r"(?<=[a-z]{2})\^(?:[23]|\{[23]\})|(?<=\bm)\^(?:[23]|\{[23]\})"), ""),  # the power of a unit
]
_DOUBTFUL_SIGN = re.compile(r"[(/-][\s$€£¥]*0|0\s*-\s*\Z")  # in a ledger, (3) and 3- are negative
_EMPTY_BOX = re.compile(r"[\s.…]*\}")
_LOOK_AHEAD = 400
_LONGEST_NUMBER = 1000


def gold(answer: str) -> set[Fraction]:
    """Return the readings of a gold answer, or none unless it is beyond doubt one number."""
    text = re.sub(r"\A[\s$]*(?:\\boxed\{)?[A-Za-z]\w* ?=", "", _plain(answer, decimal_comma=False))
    return set() if _DOUBTFUL_SIGN.search(_NUMBER.sub("0", text)) else _only_number(text)


def final_answer(reply: str) -> set[Fraction]:
    """Return the readings of the last marked answer, or else of the last number."""
    text = _plain(reply)
    markers = list(_MARKER.finditer(text))
    for at, marker in reversed(list(enumerate(markers))):
        rest = text[marker.end() : marker.end() + _LOOK_AHEAD + _LONGEST_NUMBER]
        if marker[0].startswith("\\boxed"):
            if not _EMPTY_BOX.match(rest):
                previous = markers[at - 1] if at else None
                return _boxed(text, marker, previous)
        elif number := _leading_number(rest):
            if _begins_a_formula(number) or _NOT_FINISHED.match(rest, number.end()):
                return set()
            return _readings(number)
        elif marker[0] != "####":  # which is also a Markdown heading
            return _last_number(text[marker.end() :])
    return _last_number(text)


def _plain(text: str, decimal_comma: bool = True) -> str:
    for pattern, replacement in _LATEX:
        text = pattern.sub(replacement, text)
    return in_ascii(text, decimal_comma)


def _only_number(text: str) -> set[Fraction]:
    numbers = list(_NUMBER.finditer(text))
    if len(numbers) != 1 or _FORMULA.search(_NUMBER.sub("0", text)):
        return set()
    return _readings(numbers[0])


def _boxed(text: str, marker: re.Match[str], before: re.Match[str] | None) -> set[Fraction]:
    """Return the readings of a box, or none if "or" joins it to a different box before it."""
    readings, _ = _content_of(text, marker)
    if before and before[0].startswith("\\boxed"):
        other, end = _content_of(text, before)
        if other != readings and _JOINS_A_HEDGE.fullmatch(text, end, marker.start()):
            return set()
    return readings


def _content_of(text: str, box: re.Match[str]) -> tuple[set[Fraction], int]:
    """Return the readings of what a box holds, and the position of its closing brace."""
    depth = 1
    for end in range(box.end(), min(len(text), box.end() + _LOOK_AHEAD + _LONGEST_NUMBER)):
        depth += {"{": 1, "}": -1}.get(text[end], 0)
        if depth == 0:
            value = text[box.end() : end]
            if re.search("[<>!]=", value):
                return set(), end
            return _only_number(value.rpartition("=")[2]), end
    return set(), len(text)


def _begins_a_formula(number: re.Match[str]) -> bool:
    """Whether it is only the factor of a variable, or the base of a power."""
    return bool(_VARIABLE.match(number.string, number.end())) or number.string.startswith("^", number.end())


def _leading_number(rest: str) -> re.Match[str] | None:
    """Return the number that opens the text, or the result of an equation that does, as in "6 * 7 = 42"."""
    start = 0
    while True:
        filler = _FILLER.match(rest, start)
        start = filler.end() if filler else start
        equation = _EQUATION.match(rest[:_LOOK_AHEAD], start)
        if equation is None or "\n" in equation[0] or re.search(r"[.,] ", equation[0]):
            return _NUMBER.match(rest, start)
        start = equation.end()


def _last_number(text: str) -> set[Fraction]:
    numbers = list(_NUMBER.finditer(text))
    if not numbers:
        return set()
    last = numbers[-1]
    start = last.start()
    if _begins_a_formula(last) or _NOT_BEGUN.search(text, max(0, start - 8), start):
        return set()
    follows_an_or = len(numbers) > 1 and _JOINS_A_HEDGE.fullmatch(text, numbers[-2].end(), start)
    if follows_an_or and _readings(numbers[-2]) != _readings(last):
        return set()
    return _readings(last)


def _readings(number: re.Match[str]) -> set[Fraction]:
    if len(number[0]) > _LONGEST_NUMBER:
        return set()
    denominator = Fraction(number["denominator"] or "1")
    if not denominator:
        return set()
    value = int(number["whole"] or 0) + Fraction(number["value"]) / denominator
    value *= Fraction(10) ** int(number["exponent"] or 0)
    if number["minus"] or number["minus_inside"]:
        value = -value
    return {value, value * _SCALES.get((number["scale"] or "").lower(), 1)}
