"""Reads the labels that someone added to a run's CSV export."""

import re
from collections.abc import Iterable
from pathlib import Path

from pytest_vf.errors import DataError, suggest
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.messages import Json
from pytest_vf.report.exports import as_cell, csv_row
from pytest_vf.tasks.readers import fold, read_rows
from pytest_vf.text import count

Key = tuple[Cell, str, int]
_WORDS = dict.fromkeys(("yes", "y", "true", "pass", "passed", "correct", "right", "good"), 1.0)
_WORDS |= dict.fromkeys(("no", "n", "false", "fail", "failed", "incorrect", "wrong", "bad"), 0.0)
_OURS = re.compile(r"(rewards|metrics|reasons|mean)\..*|tags|mean")


def read_labels(path: Path, episodes: Iterable[Episode], column: str | None) -> tuple[dict[Key, float], int]:
    """Each from 0 to 1, and how many of their rows show another reply than the run has."""
    known = dict[tuple[str, str], list[tuple[Key, Json]]]()
    exported = set[str]()
    for episode in episodes:
        row = csv_row(episode)
        exported.update(row)
        own = {name: _plain(row[name]) for name in (*Cell._fields, "reply")}
        key = (episode.cell, episode.task.id, episode.rollout)
        known.setdefault((_plain(episode.task.id), str(episode.rollout)), []).append((key, own))
    rows = list(read_rows(path, ["task"]))
    column = _column_of(path, {name for _, row in rows for name in row}, exported, column)
    labels, other_replies = dict[Key, float](), 0
    for place, written in rows:
        if (label := _label(written.get(column), place)) is None:
            continue
        row = {fold(name): _plain(value) for name, value in written.items()}
        alike = known.get((row.get("task", ""), row.get("rollout", "0").removesuffix(".0")), [])
        fitting = [
            (key, own) for key, own in alike if all(row.get(a, own[a]) == own[a] for a in Cell._fields)
        ]
        if len(fitting) != 1:
            problem = "several episodes" if fitting else "no episode"
            problem += f" with this row's {', '.join(Cell._fields)}" * bool(alike)
            advice = "Keep the export's first columns, and have your spreadsheet read `task` as text."
            raise DataError(f"{place}: the task {row.get('task')!r} fits {problem}. {advice}")
        [(key, own)] = fitting
        if labels.setdefault(key, label) != label:
            raise DataError(f"{place}: the task {key[1]!r} has another label further up.")
        other_replies += row.get("reply", own["reply"]) != own["reply"]
    if 2 * other_replies > len(labels):
        raise DataError(
            f"{path} is of another run: {count(other_replies, 'labelled row')} show another reply."
        )
    return labels, other_replies


def _column_of(path: Path, columns: set[str], exported: set[str], named: str | None) -> str:
    added = sorted(name for name in columns if fold(name) not in exported and not _OURS.fullmatch(name))
    found = [name for name in columns if fold(name) in ([fold(named)] if named else ["label", "labels"])]
    if len(found := found if found or named else added) == 1:
        return found[0]
    if named:
        raise DataError(f"{path} has no column {named!r}. {suggest(named, columns)}")
    advice = f"Choose among {', '.join(added)} with --column." if added else "Add one named `label`."
    raise DataError(f"{path}: which column holds the labels? {advice}")


def _label(value: object, place: str) -> float | None:
    if not (text := "" if value is None else str(value).strip().casefold()):
        return None
    if text in _WORDS or re.fullmatch(r"0([.,]\d+)?|1([.,]0+)?", text):
        return _WORDS[text] if text in _WORDS else float(text.replace(",", "."))
    raise DataError(f"{place}: the label {value!r} is not yes or no, pass or fail, or a number from 0 to 1.")


def _plain(value: object) -> str:
    """The same before and after a spreadsheet, which may drop the export's leading apostrophe."""
    return " ".join(as_cell("" if value is None else str(value)).lstrip("'").split())
