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
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_IN_PROSE = re.compile(r"\[[\d\s,-]*\]")
"""A citation or a box to tick."""


def json_in(reply: str) -> tuple[str, Any]:
    """Return the text and the value of the reply's last JSON, or raise a `ValueError` that says why not."""
    with suppress(ValueError):  # a string in it may hold any tag or fence
        return reply, _parsed(reply)
    text = without_thoughts(reply).strip()
    with suppress(ValueError):
        return text, _parsed(text)
    fenced = [block for block in _FENCE.findall(text) if _START.match(block.lstrip()) or _is_json(block)]
    bare = list(_bracketed(text))
    found = fenced or [one for one in bare if not _IN_PROSE.fullmatch(one)] or bare
    if not found:
        raise ValueError("The reply holds no JSON.")
    try:
        return found[-1], _parsed(found[-1])
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 20) : error.pos + 20]
        raise ValueError(f"The reply's JSON is broken near {near!r}: {error.msg}.") from None
    except ValueError as error:
        raise ValueError(f"The reply's JSON is broken: {error}.") from None


def _bracketed(text: str) -> Iterator[str]:
    """Yield each outermost object or array, so that a sound part of a broken one is never the answer."""
    at = 0
    while start := _START.search(text, at):
        depth = 0
        at = len(text)
        for token in _TOKEN.finditer(text, start.start()):
            depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token[0], 0)
            if not depth:
                at = token.end()
                break
        yield text[start.start() : at]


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
