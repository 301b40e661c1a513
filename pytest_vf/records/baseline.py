"""A baseline, and the file that holds it.

The file is made to be merged by git. Each task has one line, the lines are sorted, and nothing in the file is
computed from several tasks. A blank line stands between two tasks, since git takes changes of adjacent lines
for a conflict.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pytest_vf.config.files import open_text
from pytest_vf.config.secrets import redact
from pytest_vf.errors import DataError
from pytest_vf.records.folder import check_format, parse_summary, summary_file, validated
from pytest_vf.records.jsonl import parse_json
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import FORMAT, OTHER_TASKS, ScoredCell, TaskUsage

DEFAULT_BASELINE = "baseline.json"
_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)", re.MULTILINE)
_BY_TASK = {"scores", "task_usage", "reward_inputs"}


class Baseline(BaseModel):
    cells: list[ScoredCell] = []


def read_baseline(path: Path) -> Baseline:
    """Read a baseline's file, or else a run's folder or its `summary.json`."""
    file = summary_file(path)
    with open_text(file) as opened:
        return parse_baseline(opened.read(), file)


def parse_baseline(text: str, path: Path) -> Baseline:
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise DataError(
            f"{path}, line {line}: it has git's conflict marks. Keep either side of each conflict. "
            "Then run pytest --vf-accept, which adds the cases that are missing."
        )
    record = parse_json(text, path)
    check_format(record, str(path), FORMAT)
    if "complete" in record:  # a run's summary serves as a baseline too
        return Baseline(cells=[*parse_summary(record, path).cells])
    _Shape.check(record, path)
    return validated(Baseline, {"cells": [_read_cell(cell) for cell in record["cells"]]}, str(path))


def baseline_text(baseline: Baseline) -> str:
    cells = sorted(baseline.cells, key=lambda cell: [axis or "" for axis in cell.cell])
    body = ",\n".join("\n".join(_cell_lines(cell)) for cell in cells)
    return f'{{\n  "format": {FORMAT},\n  "cells": [\n{body}\n  ]\n}}\n'


class _Shape(BaseModel):
    """The part of the file's form that `_read_cell` relies on, which is checked before it runs."""

    class Cell(BaseModel):
        class Line(BaseModel):
            inputs: dict[str, dict[str, str]] = {}

        inputs: dict[str, dict[str, str]] = {}
        scores: dict[str, Line]

    cells: list[Cell]

    @classmethod
    def check(cls, record: Json, path: Path) -> None:
        validated(cls, record, str(path))


def _read_cell(record: Json) -> Json:
    """Turn a cell of the file into the fields of a `ScoredCell`, which keeps inputs and usage apart."""
    lines = record["scores"]
    for line in lines.values():
        if isinstance(line.get("output"), str):  # the run that wrote it may not have known a secret
            line["output"] = redact(line["output"])
    inputs: Json = {}
    for task, holder in [(OTHER_TASKS, record), *lines.items()]:
        for reward, names in holder.get("inputs", {}).items():
            for name, digest in names.items():
                inputs.setdefault(reward, {}).setdefault(name, {})[task] = digest
    usage = {task: line["usage"] for task, line in lines.items() if "usage" in line}
    return record | {"reward_inputs": inputs, "task_usage": usage}


def _cell_lines(cell: ScoredCell) -> Iterator[str]:
    """Yield a cell's text. A taskset's reward inputs are written once if all of its tasks share them."""
    head = cell.model_dump(include=ScoredCell.model_fields.keys() - _BY_TASK, exclude_defaults=True)
    # A task's line has its tags, and an eval test's has all of its marks.
    marks = [mark for mark in head.pop("marks", ()) if not mark.startswith("tag_")]
    inputs = {task: cell.inputs_of(task) for task in cell.scores}
    if not cell.is_eval_test:
        head["marks"] = marks
        if len({_encode(own) for own in inputs.values()}) == 1:
            head["inputs"] = inputs.popitem()[1]
            inputs = {}
    yield "    {"
    yield from (f"      {_encode(key)}: {_encode(value)}," for key, value in head.items())
    yield '      "scores": {\n'
    lines = (
        f"        {_encode(task)}: {_line(cell, task, inputs.get(task))}" for task in sorted(cell.scores)
    )
    yield ",\n\n".join(lines)
    yield "\n      }\n    }"


def _line(cell: ScoredCell, task: str, inputs: Json | None) -> str:
    scores = cell.scores[task]
    line = scores.model_dump(exclude_defaults=True)
    if scores.named_rollouts is not None:
        line.pop("named_rewards", None)
    if inputs:
        line["inputs"] = inputs
    usage = cell.task_usage.get(task, TaskUsage()).model_dump(exclude_defaults=True, exclude={"cached"})
    if usage:
        line["usage"] = usage
    return _encode(line)


def _encode(value: Any) -> str:
    return json.dumps(value, allow_nan=False)
