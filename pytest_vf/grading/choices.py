"""Finds the letter that a reply chooses."""

import re
import unicodedata

from pytest_vf.grading.replies import ANSWER_MARKER, OR

_STYLE = re.compile(
    r"\\(?:text|math)(?:bf|rm|it|sf|tt)?\s?\{|\\(?:bf|rm|bm|boldsymbol|left|right)\b\s?|\\[()\[\] ,;!]|\$"
)
_OPENING = r"(?:[\s*_`(\[{\"'「【]|\\boxed){0,40}"
_CLOSING = r"[*_`)\]}\"」】]*"
_OPTION = r"(?:(?i:option|choice|letter|(?:la |a )?(?:opción|opção|letra))\s|选项)"
_ENDS = r"(?![0-9A-Za-z\u00c0-\u052f'\u2019#]|-[a-z]|\.[A-Za-z]\.|\(\w\)| ?[=^+<>]\s?[\w+\\(]|_[\w{])"
_IS_A_WORD = r" (?!(?:is|because|since|as|or|and|ist|est|es)\b)[a-z]"
_MARKED = re.compile(
    rf"(?:\\boxed\s?\{{|####|<answer>|{ANSWER_MARKER}"
    r"|\b(?i:(?:correct|best) (?:option|choice))\**\s?(?::|(?i:is)\b:?))"
    rf"{_OPENING}(?:{_OPTION}{_OPENING})?"
    rf"(?P<letter>(?![AIOY]{_IS_A_WORD})[A-Z]|[a-z](?=[*)\]}}.]*\s*$|\)))(?:(?=</answer>)|{_ENDS})",
    re.MULTILINE,
)
_JOINER = rf"(?:[,;/&、+]|\b(?:and|und|et|y|e|и|{OR}|also|maybe|perhaps|possibly|else)\b|{OR}|[和与と])"
_SECOND = re.compile(
    rf"""{_CLOSING}(?:
        (?:\ ?\([^()\n]{{2,60}}\))? (?:[ ]*{_JOINER}){{1,3}} [ ]* {_OPTION}?
      | [ ]+(?=[(*]*[A-Z]{_CLOSING}\.?[ ]*$)
      | (?:(?!\b[A-Z]\b)[^\n]){{1,80}}?\bor[ ](?=\([A-Z]\)[ ]|[A-Z][.)][ ]\w)
    )(?:[*_`(\[{{]|\\boxed)*
    (?![AI]{_IS_A_WORD.replace(" ", "[ ]")})(?P<letter>[A-Z]|[b-h](?=[).]?[ ]*$))
    (?![\w'\u2019])(?!\)?\**[ ](?:is|are|was|would|does)[ ])""",
    re.VERBOSE | re.MULTILINE,
)
_LEADING = re.compile(rf"\A{_OPENING}(?P<letter>[A-Za-z])(?:[*`)\]}}.。]*\s*\Z|\**[.):]\**\s|\**\n)")
_LISTED = re.compile(r"^[ \t*(]*([A-Z])\**[.):]", re.MULTILINE)


def chosen(reply: str) -> str | None:
    """None if it chooses no letter, or hedges between several."""
    text = _STYLE.sub("", unicodedata.normalize("NFKC", reply)).strip()
    if marked := list(_MARKED.finditer(text)):
        last = marked[-1]
        before = _second_after(marked[-2]) if len(marked) > 1 else None
        is_hedge = _second_after(last) or (before and before.start("letter") == last.start("letter"))
        return None if is_hedge else last["letter"].upper()
    if alone := re.fullmatch(r"[*(\s]*([A-Z])[*)}.\s]*", text.rpartition("\n")[2]):
        return None if re.search(rf"^[*(]*(?!{alone[1]})[A-Z][*).]*$", text, re.MULTILINE) else alone[1]
    leading = _LEADING.match(text)
    goes_through_options = len(set(_LISTED.findall(text))) > 1
    return (
        leading["letter"].upper()
        if leading and not (goes_through_options or _second_after(leading))
        else None
    )


def _second_after(first: re.Match[str]) -> re.Match[str] | None:
    second = _SECOND.match(first.string, first.end("letter"))
    return second if second and second["letter"].upper() != first["letter"].upper() else None
