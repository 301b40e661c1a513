"""Finds the number that a reply gives as its answer."""

import re
from fractions import Fraction

_INTEGER = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)"
_DECIMAL = rf"(?:{_INTEGER}(?:\.\d+)?|(?<![\w.])\.\d+)"
_NUMBER = re.compile(
    rf"""(?P<minus>(?<![\w)\]%-])-)? [$€£¥]? (?P<minus_inside>(?<=[$€£¥])-)?
    (?<![^\W_])  # not the tail of a word or of another number
    (?:(?P<whole>\d+)\ (?=\d+/\d))?
    (?P<value>{_DECIMAL})
    (?:\ ?/\ ?(?P<denominator>{_DECIMAL}) | (?:e|\ ?[x*×]\ ?10\^\{{?)(?P<exponent>[+-]?\d{{1,3}})(?!\d)\}}?)?
    (?:\ (?P<scale>thousand|million|billion|trillion)\b)?""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_MARKER = re.compile(
    r"\\boxed\s?\{|(?<!#)####(?!#)(?! ?\d+[.):] +\**[^\W\d])|<answer>|^A:"
    r"|\b(?i:answer)\** ?(?::|=|(?i:is)\b:?)",
    re.MULTILINE,
)
_FILLER = re.compile(
    r"(?:[\s*_`$:(\[{\"'~≈]|\b(?:about|approximately|exactly)\b)*(?:[a-z] ?= ?)?", re.IGNORECASE
)
_EQUATION = re.compile(r"[-+*/×÷^x\d\s.,$%()]*\d[\s%)]*= ?")
_NOT_FINISHED = re.compile(
    r"\^|\\(?!\w*(?:circ|quad))[a-z]|[π√²³]|:\d|,\d|\.\d|-\d| ?[+×÷] ?\d|\)? ?(?:or|to) \$?-?\d"
)
_LATEX = [
    (re.compile(r"\{,\}|(?<=\d)(?:\\,|[\u202f\u2009\u00a0])(?=\d{3}(?!\d))"), ","),
    (re.compile(r"\\[!,; ]|\\left|\\right|\\[()\[\]]|\^\\circ|\^\{\\circ\}"), ""),
    (re.compile(r"\\([$%])"), r"\1"),
    (re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}(?:\^[23]|\^\{[23]\})?"), r" \1"),
    (re.compile(r"\\times|\\cdot"), "×"),
    (re.compile(r"(?<=\d) ?(?=\\[dt]?frac)"), " "),
    (re.compile(r"\\[dt]?frac(?:\{(-?[\d.,]+)\}|(\d))(?:\{([\d.,]+)\}|(\d))"), r"\1\2/\3\4"),
    (re.compile("[\u2212\u2013]"), "-"),
]
_NOT_PLAIN = re.compile(  # of a text whose number has been replaced by 0
    r"""\\(?!boxed)[a-z] | [π√∛<>≤≥±!^] | (?<![a-z])(?:pi|sqrt)\b | 0[²³]
    | [(/-][\s$€£¥]*0 | 0\s*-\s*\Z  # in a ledger, (3) and 3- are negative""",
    re.VERBOSE,
)
_ROOT = re.compile(r"(?:sqrt|√)[({ ]*\Z")
_LOOK_AHEAD = 400
_LONGEST_NUMBER = 1000


def gold(answer: str) -> set[Fraction]:
    """The readings of a gold answer; empty unless it is beyond doubt one number, with its sign and units."""
    text = _plain(answer)
    return set() if _NOT_PLAIN.search(_NUMBER.sub("0", text)) else _only_number(text)


def final_answer(reply: str) -> set[Fraction]:
    """The readings of the last marked answer, or else of the last number."""
    text = _plain(reply)
    for marker in reversed(list(_MARKER.finditer(text))):
        rest = text[marker.end() : marker.end() + _LOOK_AHEAD + _LONGEST_NUMBER]
        if marker[0].startswith("\\boxed"):
            return _boxed(rest)
        if number := _leading_number(rest):
            return set() if _NOT_FINISHED.match(number.string, number.end()) else _readings(number)
        if marker[0] != "####":  # which is also a Markdown heading
            return _last_number(text[marker.end() :])
    return _last_number(text)


def _plain(text: str) -> str:
    for pattern, replacement in _LATEX:
        text = pattern.sub(replacement, text)
    return text


def _only_number(text: str) -> set[Fraction]:
    numbers = list(_NUMBER.finditer(text))
    return _readings(numbers[0]) if len(numbers) == 1 else set()


def _boxed(rest: str) -> set[Fraction]:
    depth = 1
    for end, character in enumerate(rest):
        depth += {"{": 1, "}": -1}.get(character, 0)
        if depth == 0:
            value = rest[:end].rpartition("=")[2]
            return set() if re.search(r"[\\π√<>]|sqrt", value) else _only_number(value)
    return set()


def _leading_number(rest: str) -> re.Match[str] | None:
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
    while numbers and re.search(
        r"[^\W\d]\^\{?\Z", text[max(0, numbers[-1].start() - 3) : numbers[-1].start()]
    ):
        numbers.pop()  # the power of a unit, as in cm^2
    if not numbers or _ROOT.search(text, max(0, numbers[-1].start() - 8), numbers[-1].start()):
        return set()
    return _readings(numbers[-1])


def _readings(number: re.Match[str]) -> set[Fraction]:
    """One value, or two for "1.2 million", since a question may ask "how many millions?"."""
    if len(number[0]) > _LONGEST_NUMBER:
        return set()
    denominator = Fraction((number["denominator"] or "1").replace(",", ""))
    if not denominator:
        return set()
    value = int(number["whole"] or 0) + Fraction(number["value"].replace(",", "")) / denominator
    value *= Fraction(10) ** int(number["exponent"] or 0)
    if number["minus"] or number["minus_inside"]:
        value = -value
    return {value, value * _SCALES.get((number["scale"] or "").lower(), 1)}
