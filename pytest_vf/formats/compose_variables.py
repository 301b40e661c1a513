"""Compose's variables: `$NAME` and its longer forms, and the `.env` file."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from pytest_vf.config import secrets
from pytest_vf.config.files import open_text
from pytest_vf.errors import DataError

Variables = Mapping[str, str | None]
"""The variables that a file may read. None stands for one that is known to be unset, and reads as empty.

Compose reads any other as empty too. We refuse it, since a task that lacks its key would just score 0.
"""

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
# What follows an operator runs to the line's last brace here. `_closing_brace` finds where it really ends.
_REFERENCE = re.compile(
    rf"\$(?:(?P<dollar>\$)|(?P<bare>{_NAME})"
    rf"|\{{(?:(?P<name>{_NAME})(?:(?P<operator>:?[-+?])(?P<word>.*))?\}})?)"
)
_ASSIGNMENT = re.compile(
    r"""(?:export[ \t]+)? (?P<name>[\w.-]+) [ \t]*
    (?: [=:] [ \t]*
        (?: '(?P<single>(?:\\.|[^'\\])*)' | "(?P<double>(?:\\.|[^"\\])*)" | (?!['" \t]) (?P<plain>[^\n]*) )
      | (?=\n|\Z) )""",
    re.VERBOSE | re.DOTALL,
)
_SPACE_AND_COMMENTS = re.compile(r"(?:\s+|#.*)*")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$$"}


def interpolate(text: str, variables: Variables) -> str:
    """Fill in the variables of one value, or raise a `ValueError`."""
    pieces = []
    start = 0
    while found := _REFERENCE.search(text, start):
        pieces.append(text[start : found.start()])
        start = found.end()
        name = found["bare"] or found["name"]
        if found["dollar"]:
            pieces.append("$")
        elif name is None:
            raise ValueError(f"{text!r} has a ${{ that starts no variable. Write $$ for a dollar sign.")
        elif found["operator"]:
            word = found["word"][: _closing_brace(found["word"])]
            start = found.start("word") + len(word) + 1
            pieces.append(_apply(name, found["operator"], word, variables))
        elif name in variables:
            pieces.append(variables[name] or "")
        else:
            raise ValueError(asking_for(name))
    return "".join([*pieces, text[start:]])


def of_host(passed: Collection[str]) -> dict[str, str]:
    """Return those variables of this machine that the user has passed to the tasks."""
    values = {name: os.environ[name] for name in passed if name in os.environ}
    for value in values.values():
        secrets.remember(value)
    return values


def asking_for(name: str) -> str:
    """Return the reason to refuse a task that needs a variable which it does not get."""
    return f"The task asks for ${name}. Set it, and list it in taskset.pass_env."


def _closing_brace(word: str) -> int:
    depth = 1
    for brace in re.finditer(r"\{.?|\}", word):  # Compose skips the character after an opening brace
        depth += -1 if brace[0] == "}" else 1
        if not depth:
            return brace.start()
    return len(word)


def _apply(name: str, operator: str, word: str, variables: Variables) -> str:
    value = variables.get(name)
    is_set = bool(value) if operator.startswith(":") else value is not None
    if operator.endswith("+"):
        return interpolate(word, variables) if is_set else ""
    if is_set:
        return value or ""
    if operator.endswith("?"):
        raise ValueError(f"{asking_for(name)} {word}".strip())
    return interpolate(word, variables)


def with_env_file(path: Path, variables: Variables) -> Variables:
    """Add the variables of a `.env` file, if it exists. Those that are set already keep their values."""
    if not path.is_file():
        return variables
    if not path.resolve().is_relative_to(path.parent.resolve()):
        raise DataError(f"{path}: a link out of its folder is not supported")
    with open_text(path) as file:
        text = file.read().replace("\r\n", "\n")
    merged = dict(variables)
    start = 0
    while (start := _after_comments(text, start)) < len(text):
        found = _ASSIGNMENT.match(text, start)
        try:
            if found is None:
                raise ValueError("expected NAME=value")
            value = _value_of(found, merged)
        except ValueError as error:
            line = text.count("\n", 0, start) + 1
            raise DataError(f"{path}, line {line}: {error}") from None
        if value is not None and variables.get(found["name"]) is None:
            merged[found["name"]] = value
        start = found.end()
    return merged


def _after_comments(text: str, start: int) -> int:
    found = _SPACE_AND_COMMENTS.match(text, start)
    return found.end() if found else start


def _value_of(found: re.Match[str], variables: Variables) -> str | None:
    if found["single"] is not None:
        return found["single"].replace("\\'", "'")
    if found["double"] is not None:
        text = re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[0]), found["double"])
        return interpolate(text, variables)
    if found["plain"] is not None:
        return interpolate(found["plain"].partition(" #")[0].rstrip(), variables)
    return None
