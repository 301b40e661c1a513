import json
import shutil

import pytest

from pytest_vf.records import migrate
from pytest_vf.records.folder import RunFolder, read_summary
from pytest_vf.records.ledger import CellLedger
from pytest_vf.records.messages import Message
from pytest_vf.records.summary import Gate
from pytest_vf.records.trace import Node, Trace
from support.project import REPO

TASKSET = REPO / "tests/stored/format_1/run"
EVAL_TESTS = REPO / "tests/stored/format_1_eval_tests/run"
AXES = {"taskset": "T", "model": "m", "harness": "null", "runtime": "r", "variant": None}


def test_an_old_summary_gets_its_rules_from_its_folder():
    folder = RunFolder(TASKSET)
    summary = folder.summary()
    [stored] = folder.cells().values()
    assert stored.rules.baseline
    assert [entry.rules for entry in summary.ledger.cells] == [stored.rules]
    assert summary.problems == ["1 episode ended in an error."]


def test_an_old_summary_that_stands_alone_keeps_a_failed_limit(tmp_path):
    record = json.loads((TASKSET / "summary.json").read_text())
    record["gates"][0] |= {"kind": "min_reward", "verdict": "failed", "reason": "Too low."}
    (tmp_path / "summary.json").write_text(json.dumps(record))
    assert read_summary(tmp_path).ledger.problems == ["Too low."]


def test_only_the_eval_tests_of_format_1_have_former_hashes(tmp_path):
    [tests] = read_summary(EVAL_TESTS).cells
    assert migrate.former_hashes(tests) == {task: one.hash for task, one in tests.scores.items()}
    assert migrate.possible_marks(tests, "test_plain") == tests.marks != []
    assert migrate.former_hashes(read_summary(TASKSET).cells[0]) == {}

    renamed = migrate.with_todays_ids(tests, {tests.scores["test_plain"].hash: ("test_new", "today")})
    assert renamed.scores["test_new"].hash == "today"
    assert migrate.former_hashes(renamed).keys() == tests.scores.keys() - {"test_plain"}
    assert migrate.possible_marks(renamed, "test_new") == []


@pytest.mark.parametrize(("words", "paths"), [("", ["."]), ("evals/a", ["evals/a"]), ("-k t1", [])])
def test_a_killed_run_with_no_scope_gets_it_from_its_arguments(tmp_path, words, paths):
    config = json.loads((TASKSET / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"selected_by": words}))
    shutil.copy(TASKSET / "episodes.jsonl", tmp_path)
    folder = RunFolder(tmp_path)
    assert folder.summary() is None
    assert folder.first_ledger().scope.paths == paths


@pytest.mark.parametrize(
    ("digest", "changes", "counted"),
    [
        (None, {"a": -1, "b": 0, "c": 0}, ["a", "b"]),
        ("this", {"a": -1, "b": 0, "c": 0}, ["a", "b"]),
        ("another", {"a": -1, "b": 0, "c": 0}, None),
        (None, {"a": -0.5, "b": 0, "c": 0}, None),
    ],
)
def test_an_early_stop_is_restored_only_against_the_baseline_that_it_had(digest, changes, counted):
    figures = {"paired": 2, "delta": -0.5, "lost_tasks": ["a"], "baseline_digest": digest}
    gate = Gate(**AXES, **figures, kind="baseline", verdict="regressed", fails=True, reason="")
    gate.stopped_early = True
    entry = CellLedger(**AXES)
    migrate.restore_early_stop(entry, [gate], "this", changes)
    assert entry.stopped_after == counted


@pytest.mark.parametrize(
    ("fields", "title"),
    [({"grades": "tone"}, "Is kind\nand brief"), ({"grades": "tone", "title": "own"}, "own"), ({}, None)],
)
def test_a_judges_trace_with_no_title_is_named_by_its_criterion(fields, title):
    message = Message(role="user", content="<criterion>\nIs kind\nand brief\n</criterion>")
    trace = Trace(nodes=[Node(parent=None, sampled=False, message=message)], **fields)
    assert migrate.title_of(trace) == title
