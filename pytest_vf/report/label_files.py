"""Reads the labels that someone added to a run's CSV export."""

import re
from collections.abc import Iterable
from pathlib import Path

from pytest_vf.config.secrets import redact_data
from pytest_vf.errors import DataError, suggest
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.messages import Json
from pytest_vf.report.exports import as_cell, csv_row
from pytest_vf.tasks.readers import fold, read_rows
from pytest_vf.text import count

Key = tuple[Cell, str, int]
"""An episode's cell, task and rollout."""
_Exported = dict[tuple[str, str], list[tuple[Key, Json]]]
"""By the texts of a task and a rollout, each such episode with the texts of its axes and its reply."""
_WORDS = dict.fromkeys(("yes", "y", "true", "pass", "passed", "correct", "right", "good"), 1.0)
_WORDS |= dict.fromkeys(("no", "n", "false", "fail", "failed", "incorrect", "wrong", "bad"), 0.0)
_OURS = re.compile(r"(rewards|metrics|reasons|mean)\..*|tags|mean")


def key_of(episode: Episode) -> Key:
    return episode.cell, episode.task.id, episode.rollout


def read_labels(path: Path, episodes: Iterable[Episode], column: str | None) -> tuple[dict[Key, float], int]:
    """Return each episode's label, from 0 to 1, and how many rows show another reply than the run has."""
    exported: _Exported = {}
    our_columns = set[str]()
    for episode in episodes:
        row = csv_row(episode)
        our_columns.update(row)
        texts = {name: _plain(row[name]) for name in (*Cell._fields, "reply")}
        exported.setdefault((_plain(episode.task.id), str(episode.rollout)), []).append(
            (key_of(episode), texts)
        )
    rows = list(read_rows(path, ["task"]))
    column = _column_of(path, {name for _, row in rows for name in row}, our_columns, column)
    labels: dict[Key, float] = {}
    other_replies = 0
    for place, written in rows:
        label = _label(written.get(column), place)
        if label is None:
            continue
        row = {fold(name): _plain(value) for name, value in written.items()}
        key, texts = _episode_of(row, exported, place)
        if labels.setdefault(key, label) != label:
            raise DataError(f"{place}: the task {key[1]!r} has another label further up.")
        if "reply" in row and redact_data(row["reply"]) != redact_data(texts["reply"]):
            other_replies += 1
    if 2 * other_replies > len(labels):
        raise DataError(
            f"{path} is of another run: {count(other_replies, 'labelled row')} show another reply."
        )
    return labels, other_replies


def _episode_of(row: Json, exported: _Exported, place: str) -> tuple[Key, Json]:
    """Find the one episode that a row of the spreadsheet is about."""
    rollout = row.get("rollout", "0").removesuffix(".0")
    candidates = exported.get((row.get("task", ""), rollout), [])
    axes = [axis for axis in Cell._fields if axis in row]
    fitting = [(key, texts) for key, texts in candidates if all(row[axis] == texts[axis] for axis in axes)]
    if len(fitting) == 1:
        return fitting[0]
    problem = "several episodes" if fitting else "no episode"
    if candidates:
        problem += f" with this row's {', '.join(Cell._fields)}"
    advice = "Keep the export's first columns, and have your spreadsheet read `task` as text."
    raise DataError(f"{place}: the task {row.get('task')!r} fits {problem}. {advice}")


def _column_of(path: Path, columns: set[str], exported: set[str], named: str | None) -> str:
    """Choose the column of labels: the named one, one called `label`, or the only one that was added."""
    added = sorted(name for name in columns if fold(name) not in exported and not _OURS.fullmatch(name))
    wanted = [fold(named)] if named else ["label", "labels"]
    found = [name for name in columns if fold(name) in wanted]
    if not found and not named:
        found = added
    if len(found) == 1:
        return found[0]
    if named:
        raise DataError(f"{path} has no column {named!r}. {suggest(named, columns)}")
    advice = f"Choose among {', '.join(added)} with --column." if added else "Add one named `label`."
    raise DataError(f"{path}: which column holds the labels? {advice}")


def _label(value: object, place: str) -> float | None:
    text = "" if value is None else str(value).strip().casefold()
    if not text:
        return None
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"0([.,]\d+)?|1([.,]0+)?", text):
        return float(text.replace(",", "."))
    raise DataError(f"{place}: the label {value!r} is not yes or no, pass or fail, or a number from 0 to 1.")


def _plain(value: object) -> str:
    """Return text that is the same before and after a spreadsheet, which may drop a leading apostrophe."""
    return " ".join(as_cell("" if value is None else str(value)).lstrip("'").split())
