"""Groups errors by cause. Errors have one cause if they differ only in a task's id, a number or a path.

A cause is worded as its errors are, with a gap wherever they differ:

    provider error: HTTP 503 for request req_81f2
    provider error: HTTP 503 for request req_07aa    ->    provider error: HTTP 503 for request …
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from pytest_vf.config.secrets import redact
from pytest_vf.records.episode import Error
from pytest_vf.records.summary import CellSummary
from pytest_vf.text import clip

_GAP = "…"
_COMPARED_LENGTH = 2000
_SHOWN_LENGTH = 200
_WORD = r"[\w/\\~…-]+(?:[.:,][\w/\\~…-]+)*"
_MAY_DIFFER = re.compile(r"[\d/\\…]|\.[a-z]{1,5}$")
"""Finds a word that has a digit, as numbers and ids do, or that is a path or a file's name."""


def error_line(error: Error) -> str:
    """Return an error's kind and first line, with any key hidden."""
    line = redact(error.message).strip().partition("\n")[0]
    return f"{error.kind} error: {line[:_COMPARED_LENGTH]}"


def causes_of(errors: Sequence[tuple[str, str]]) -> list[str]:
    """Return the cause of each error, which is given as its task's id and its `error_line`."""
    distinct = set(errors)
    tasks_with = Counter(line for _, line in distinct)
    groups: dict[tuple[str, ...], dict[tuple[str, str], list[str]]] = defaultdict(dict)
    for task, line in distinct:
        # A line that several tasks share holds the id of one of them only by chance.
        pieces = _pieces(line, task if tasks_with[line] == 1 else "")
        groups[tuple(pieces[::2])][task, line] = pieces
    causes: dict[tuple[str, str], str] = {}
    for members in groups.values():
        columns = map(set, zip(*members.values(), strict=True))
        text = "".join(column.pop() if len(column) == 1 else _GAP for column in columns)
        causes |= dict.fromkeys(members, clip(text, _SHOWN_LENGTH))
    return [causes[error] for error in errors]


def causes_in(cells: Sequence[CellSummary]) -> list[tuple[str, int]]:
    """Return the causes that these cells have stored, each with its episodes, the commonest first."""
    stored = [pair for cell in cells for pair in cell.error_causes.items()]
    counts = Counter[str]()
    for cause, (_, episodes) in zip(causes_of([("", line) for line, _ in stored]), stored, strict=True):
        counts[cause] += episodes
    return counts.most_common()


def _pieces(line: str, task: str) -> list[str]:
    """Split a line into text that must be equal and words that may differ, in turn."""
    pattern = _WORD
    if task and task in line and not re.fullmatch(_WORD, task):  # an id of several words counts as one
        pattern = rf"{re.escape(task)}(?![.:,]?[\w/\\~…-])|{_WORD}"
    pieces = []
    end = 0
    for word in re.finditer(pattern, line):
        if word[0] == task or _MAY_DIFFER.search(word[0]) or (task and task in re.split("[-_.]", word[0])):
            pieces += [line[end : word.start()], word[0]]
            end = word.end()
    return [*pieces, line[end:]]
