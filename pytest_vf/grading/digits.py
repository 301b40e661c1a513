"""Rewrites the world's ways of spelling a number as ASCII digits with a decimal point."""

import re
import unicodedata

DOUBTFUL = "0/0"
"""Stands for digits that have no single reading. As a number it has no value."""
_SIGNS = str.maketrans("\u2212\u2013\uff0d\uff0e\uff1a\uff05\u066b\u066c\u2044\u2215\u2019", "---.:%.,//'")
_OTHER_DIGIT = re.compile(r"(?![0-9])\d")
_FRACTION = re.compile("(?:(?<=[0-9]) ?)?([¼-¾⅐-⅞])")
_FULL_COMMA = re.compile(r"(?<=\d)\uff0c(?=\d{3}(?!\d))")
_RUN = re.compile(
    r"(?<![\d.,])[1-9]\d{0,2}(?:[ \u00a0\u2009\u202f'_]\d{3}(?![\d/]))+(?:[.,]\d+)*|(?<!\d)\d+(?:[.,]\d+)+"
)
_WITH_POINT = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?")
_WITH_COMMA = re.compile(r"(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?")


def in_ascii(text: str, decimal_comma: bool = True) -> str:
    """Rewrite each number in the text with ASCII digits, a decimal point and no grouping.

    1,234 is a whole number and 1.234 is not. Without `decimal_comma`, 7,5 becomes `DOUBTFUL`.
    """
    if not text.isascii():
        text = _FULL_COMMA.sub(",", _OTHER_DIGIT.sub(lambda found: str(int(found[0])), text))
        text = _FRACTION.sub(_spelled, text).translate(_SIGNS)
    return _RUN.sub(lambda run: _ungrouped(run[0], decimal_comma), text)


def _spelled(fraction: re.Match[str]) -> str:
    """Spell out a sign such as ½. A space keeps 2½ from becoming 21/2."""
    follows_a_digit = fraction.string[max(0, fraction.start() - 1) : fraction.start()].isdigit()
    spelled = unicodedata.normalize("NFKC", fraction[1])
    return f" {spelled}" if follows_a_digit else spelled


def _ungrouped(run: str, decimal_comma: bool) -> str:
    digits = re.sub(r"[^\d.,]", "", run)
    if _WITH_POINT.fullmatch(digits):
        return digits.replace(",", "")
    if decimal_comma and _WITH_COMMA.fullmatch(digits):
        return digits.replace(".", "").replace(",", ".")
    return DOUBTFUL
