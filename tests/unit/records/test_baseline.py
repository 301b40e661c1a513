import json
import math
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.errors import DataError
from pytest_vf.records.baseline import Baseline, baseline_text, parse_baseline
from pytest_vf.records.summary import ScoredCell, TaskUsage
from support.case_simulation import scores_from

PATH = Path("baseline.json")
CELL = {"taskset": "test_a.py", "model": "app", "harness": "pytest", "runtime": "r", "variant": None}
episodes = st.none() | st.booleans() | st.dictionaries(st.text(min_size=1), st.floats(0, 1), max_size=2)


def baseline_of(tasks, harness="pytest", **fields):
    scores = {task: scores_from(played) for task, played in tasks.items()}
    usage = {task: TaskUsage(seconds=[len(task)]) for task in tasks}
    names = CELL | {"harness": harness}
    cell = ScoredCell(**names, reward_range=(0, 1), scorer="s", scores=scores, task_usage=usage, **fields)
    return Baseline(cells=[cell])


@given(
    st.dictionaries(st.text(min_size=1), st.lists(episodes, min_size=1, max_size=3), min_size=1, max_size=4),
    st.sampled_from(["pytest", "null"]),
    st.booleans(),
)
def test_it_reads_back_whole_and_has_a_line_for_each_task(tasks, harness, one_differs):
    digests = {"": "usual"} | ({min(tasks): "own"} if one_differs else {})
    baseline = baseline_of(tasks, harness, reward_inputs={"reward": {"name": digests}})
    text = baseline_text(baseline)
    [old], [new] = baseline.cells, parse_baseline(text, PATH).cells
    assert (new.scores, new.task_usage) == (old.scores, old.task_usage)
    assert [new.inputs_of(task) for task in tasks] == [old.inputs_of(task) for task in tasks]
    assert sum('"hash": "same"' in line for line in text.split("\n")) == len(tasks)
    assert baseline_text(Baseline(cells=[new])) == text


def merged(tmp_path, *versions):
    """The exit code and the text of git's merge of ours, the common one, and theirs."""
    for number, tasks in enumerate(versions):
        (tmp_path / str(number)).write_text(baseline_text(baseline_of(tasks)))
    done = subprocess.run(["git", "merge-file", "-p", *"012"], cwd=tmp_path, capture_output=True, text=True)
    return done.returncode, done.stdout


BASE = {name: [True] for name in "bdf"}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"a": [True]}, {"g": [True]}),
        ({"c": [True]}, {"e": [False]}),
        ({"b": [False]}, {"d": [False]}),
        ({"e": [True]}, {"b": [False]}),
    ],
    ids=["first and last", "two new ones", "neighbours", "new and changed"],
)
def test_git_merges_two_branches(tmp_path, ours, theirs):
    result = merged(tmp_path, BASE | ours, BASE, BASE | theirs)
    assert result == (0, baseline_text(baseline_of(BASE | ours | theirs)))


def test_a_conflict_is_named_with_the_way_on(tmp_path):
    _, text = merged(tmp_path, BASE | {"d": [False]}, BASE, BASE | {"d": [None]})
    with pytest.raises(DataError, match=r"line 16: it has git's conflict marks.*pytest --vf-accept"):
        parse_baseline(text, PATH)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"format": 3, "cells": []}, "Upgrade"),
        ({"format": 2}, "cells: Field required"),
        ({"format": 2, "cells": [{"scores": {"a": 1}}]}, "cells.0.scores.a"),
        ({"format": 2, "cells": [{"scores": {}}]}, "cells.0.taskset"),
        ({"format": 2, "cells": [{"scores": {}, **CELL, "reward_range": [0, math.nan]}]}, "finite"),
        ([], "not a pytest-vf record"),
    ],
)
def test_a_file_of_another_form_is_refused_by_its_cause(record, cause):
    with pytest.raises(DataError, match=cause):
        parse_baseline(json.dumps(record), PATH)
