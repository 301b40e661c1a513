"""`vf runs` lists the stored runs."""

from argparse import Namespace
from collections.abc import Iterable
from datetime import datetime

from pytest_vf.cli.stored_runs import summary_of
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.playing import now_playing
from pytest_vf.records.run_lookup import list_runs
from pytest_vf.records.summary import Summary
from pytest_vf.report import table, verdicts
from pytest_vf.text import count, one_line

_COLUMNS = ("run", "started", "commit", "taskset", "model", "episodes", "errors", "mean", "state")
_TEXTS = ("run", "started", "commit", "taskset", "model", "state")


def main(arguments: Namespace) -> None:
    rows = list(map(_row, list_runs()))
    if not rows:
        print("There is no run here.")
        return
    for line in table.aligned(rows, _TEXTS):
        print(line.rstrip())


def _row(folder: RunFolder) -> table.Row:
    row = dict.fromkeys(_COLUMNS, "-")
    row["run"] = one_line(str(folder.path))
    try:
        summary = summary_of(folder)
        config = folder.config()
    except (ConfigError, DataError):
        return row | {"state": "unreadable"}
    cells = summary.cells
    started = datetime.fromisoformat(config["started"])
    if git := config.get("git"):
        row["commit"] = one_line(git["commit"][:8])
        if git["dirty"]:
            row["commit"] += "+"
    return row | {
        "started": f"{started.astimezone():%Y-%m-%d %H:%M}",
        "taskset": _one_or_count((cell.taskset for cell in cells), "taskset"),
        "model": _one_or_count((cell.model for cell in cells), "model"),
        "episodes": str(sum(cell.episodes for cell in cells)),
        "errors": str(sum(cell.errors for cell in cells)),
        "mean": table.number(cells[0].mean) if len(cells) == 1 else count(len(cells), "cell"),
        "state": _state(summary) if now_playing(folder.path) is None else "playing",
    }


def _state(summary: Summary) -> str:
    if not summary.gates:
        return "finished" if summary.complete else "unfinished"
    for gate in summary.gates:
        if gate.fails:
            return gate.verdict
    word = verdicts.verdict_line(summary)[0]
    return "failed" if word == "FAIL" else word.lower()


def _one_or_count(names: Iterable[str], noun: str) -> str:
    distinct = set(names)
    return one_line(distinct.pop()) if len(distinct) == 1 else count(len(distinct), noun)
