"""`vf profile` prints the spread of each reward and metric."""

import json
from argparse import Namespace
from collections.abc import Iterator

from pytest_vf.records.episode import Cell
from pytest_vf.records.messages import Json
from pytest_vf.records.run_lookup import find_run
from pytest_vf.report import table
from pytest_vf.report.time_profile import OUTCOMES, profile
from pytest_vf.text import listed, one_line

_WORDS = {
    "always": "always solved",
    "mixed": "mixed",
    "never": "never solved",
    "unscored": "with only errors",
}


def main(arguments: Namespace) -> None:
    cells = profile(find_run(arguments.run).episodes())
    if arguments.json:
        print(json.dumps(cells, indent=2))
    else:
        blocks = ["\n".join(_lines(cell, arguments.tasks)) for cell in cells]
        print("\n\n".join(blocks) or "The run has no episodes.")


def _lines(cell: Json, every_task: bool) -> Iterator[str]:
    yield table.label(Cell(*(cell[axis] for axis in Cell._fields)))
    for outcome in OUTCOMES:
        names = [name for name, task in cell["tasks"].items() if task["outcome"] == outcome]
        if names:
            yield f"  {listed(names, _WORDS[outcome])}"
    rows = _rows("(all)", cell["spread"])
    for name, task in cell["tasks"].items():
        if every_task or task["outcome"] == "mixed":
            rows += _rows(name, task["spread"])
    if rows:
        yield from ("", *table.aligned(rows, names=("task", "of")))


def _rows(task: str, spreads: Json) -> list[table.Row]:
    return [
        {"task": one_line(task), "of": one_line(name)}
        | {key: str(value) if key == "n" else table.number(value) for key, value in spread.items()}
        for name, spread in spreads.items()
    ]
