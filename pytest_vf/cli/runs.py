"""`vf runs`"""

from argparse import Namespace
from collections.abc import Iterable
from datetime import datetime

from pytest_vf.errors import ConfigError, DataError
from pytest_vf.gates.stored import summary_of
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.runs import list_runs
from pytest_vf.report import table
from pytest_vf.text import count, one_line

_TEXTS = ("run", "started", "taskset", "model", "state")


def main(arguments: Namespace) -> None:
    rows = list(map(_row, list_runs()))
    print(
        "\n".join(line.rstrip() for line in table.aligned(rows, _TEXTS)) if rows else "There is no run here."
    )


def _row(folder: RunFolder) -> table.Row:
    row = dict.fromkeys([*_TEXTS[:-1], "episodes", "errors", "mean", "state"], "-") | {
        "run": one_line(str(folder.path))
    }
    try:
        summary, started = summary_of(folder), datetime.fromisoformat(folder.config()["started"])
    except (ConfigError, DataError):
        return row | {"state": "unreadable"}
    cells = summary.cells
    gates = sorted(summary.gates, key=lambda gate: (not gate.fails, gate.verdict == "pass"))
    return row | {
        "started": f"{started.astimezone():%Y-%m-%d %H:%M}",
        "taskset": _one_or_count((cell.taskset for cell in cells), "taskset"),
        "model": _one_or_count((cell.model for cell in cells), "model"),
        "episodes": str(sum(cell.episodes for cell in cells)),
        "errors": str(sum(cell.errors for cell in cells)),
        "mean": table.number(cells[0].mean) if len(cells) == 1 else count(len(cells), "cell"),
        "state": gates[0].verdict if gates else "finished" if summary.complete else "unfinished",
    }


def _one_or_count(names: Iterable[str], noun: str) -> str:
    distinct = set(names)
    return one_line(distinct.pop()) if len(distinct) == 1 else count(len(distinct), noun)
