"""What a Dockerfile says that hosted platforms leave out when they build it."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_HERE_DOCUMENT = re.compile(
    r"""^((?i:run|copy|add)\s.*?)<<-?(["']?)(\w+)\2.*\n(?:.*\n)*?\s*\3$""", re.MULTILINE
)


class StartSettings(NamedTuple):
    user: str | None
    entrypoint: list[str]


def start_settings(dockerfile: Path) -> StartSettings:
    """Return the USER and ENTRYPOINT of the last stage, which may have them from an earlier one."""
    text = dockerfile.read_text(encoding="utf-8-sig")
    text = re.sub(r"(?m)^\s*#.*\n", "", text)  # drop comments
    text = re.sub(r"\\[ \t]*\n", "", text)  # join continued lines
    text = _HERE_DOCUMENT.sub(r"\1", text)  # their lines are no instructions
    stages: dict[str, dict[str, str]] = {}
    last: dict[str, str] = {}
    for word, value in re.findall(r"(?im)^\s*(from|user|entrypoint)[ \t]+(\S.*?)\s*$", text):
        if word.lower() == "from":
            # FROM [--flags] BASE [AS NAME]
            names = [name for name in value.lower().split() if not name.startswith("--")]
            last = dict(stages.get(names[0], {}))
            stages |= dict.fromkeys(names[2:], last)
        else:
            last[word.lower()] = value
    return StartSettings(last.get("user"), _argv(last.get("entrypoint", "[]")))


def _argv(value: str) -> list[str]:
    with suppress(ValueError):
        words = json.loads(value)
        if isinstance(words, list):
            return words
    return ["/bin/sh", "-c", value]
