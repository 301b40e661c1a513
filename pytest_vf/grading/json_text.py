"""Finds the JSON in a reply, which may stand in a code fence or in prose."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pytest_vf.grading.reply_text import without_thoughts
from pytest_vf.records.jsonl import TOO_DEEP, shallow, without_repeats

_FENCE = re.compile(r"```(?:json[c5]?)?[ \t]*\n(.*?)\n[ \t]*```(?!\w)", re.DOTALL | re.IGNORECASE)
_START = re.compile(r"""\{\s*(?:["'}]|\w+\s*:)|\[\s*(?:["'{\[\]\d-]|true|false|null)""")
_LINK = r"\[(?:[^\[\]\n]|\[[^\[\]\n]*+\])*+\]\((?:[^()\n]|\([^()\n]*+\))*+\)"
_INTERVAL = r"\[-?[\d.]++, ?[^\s\[\]{}()\"]++\)"
_SUBSCRIPT = r"""(?<=[A-Za-z0-9_)\]])\[(?:"[^"\n]*+"|'[^'\n]*+')\]"""
_NEXT = re.compile(rf"(?P<prose>{_LINK}|{_INTERVAL}|{_SUBSCRIPT})|{_START.pattern}")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_LINE_END = re.compile(r"[ \t\r]*$", re.MULTILINE)
_NUMBERS = re.compile(r"\[++[\d\s,.-]*+\]++")
"""It may be an array, or a citation or a box to tick."""
_WORDS = re.compile(r"""\[(?!\s*')(?:"[^"\n]*" )?[^"{}\n]*\]""")
"""Unless it is valid JSON, it is a remark, such as [1, p. 3]."""


def json_in(reply: str, *, has_schema: bool) -> tuple[str, Any]:
    """Return the text and the value of the reply's last JSON, or raise a `ValueError` that says why not.

    What may be a citation counts only if there is no other JSON. Inside a sentence it also needs a schema.
    """
    with suppress(ValueError):  # a string in it may hold any tag or fence
        return reply, _parsed(reply)
    text = without_thoughts(reply).strip()
    with suppress(ValueError):
        return text, _parsed(text)
    fenced = [block for block in _FENCE.findall(text) if _START.match(block.lstrip()) or _is_json(block)]
    bare = list(_bracketed(text))
    found = fenced or [one for one, _ in bare if not _may_be_prose(one)]
    found = found or [one for one, is_apart in bare if is_apart]
    if has_schema:
        found = found or [one for one, _ in bare]
    elif not fenced and ("{}", True) not in bare:  # in a sentence, it may be a placeholder
        found = [one for one in found if one != "{}"]
    if not found:
        raise ValueError("The reply holds no JSON.")
    try:
        return found[-1], _parsed(found[-1])
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        raise ValueError(f"The reply's JSON is broken near {near!r}: {error.msg}.") from None
    except ValueError as error:
        raise ValueError(f"The reply's JSON is broken: {error}.") from None


def _may_be_prose(text: str) -> bool:
    return bool(_NUMBERS.fullmatch(text) or (_WORDS.fullmatch(text) and not _is_json(text)))


def _bracketed(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each outermost object or array, and whether it stands apart, on its own lines or as code.

    So a sound part of a broken one is never the answer, and nor is a Markdown link or `row["key"]`.
    """
    at = 0
    while start := _NEXT.search(text, at):
        if start["prose"]:
            at = start.end()
            continue
        depth = 0
        at = len(text)
        for token in _TOKEN.finditer(text, start.start()):
            depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token[0], 0)
            if not depth:
                at = token.end()
                break
        before = text[text.rfind("\n", 0, start.start()) + 1 : start.start()]
        is_code = before.endswith("`") and text.startswith("`", at)
        has_own_lines = not before.strip() and _LINE_END.match(text, at) is not None
        yield text[start.start() : at], is_code or has_own_lines


def _parsed(text: str) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"JSON has no {constant}")

    try:
        return shallow(json.loads(text, parse_constant=refuse, object_pairs_hook=without_repeats))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None


def _is_json(text: str) -> bool:
    with suppress(ValueError):
        _parsed(text)
        return True
    return False
