"""The verdict on a suite of eval tests in which no call of the app was seen."""

import json

import pytest

from pytest_vf.config.rules import Rules
from pytest_vf.records.baseline import Baseline, baseline_text, parse_baseline
from pytest_vf.records.ledger import CellLedger, Ledger, RunCalls
from pytest_vf.records.summary import TaskUsage
from pytest_vf.verdict.decide import decide
from support.cells import cell_of
from support.project import REPO

USAGE = {
    "c": TaskUsage(),
    "-": TaskUsage(no_calls=True),
    "r": TaskUsage(no_calls=True, reads_calls=True),
}
OWN = RunCalls(calls=1, cached=0, usage=None)


def cells(files, model="app"):
    """A word for each file, and a sign for each case: it called, it did not, or it read an empty trace."""
    return [
        cell_of(
            [1] * len(signs),
            taskset=f"file{number}",
            harness="pytest",
            model=model,
            task_usage={f"t{n}": USAGE[sign] for n, sign in enumerate(signs)},
        )
        for number, signs in enumerate(files.split())
    ]


def verdict(run, old=None, marked=(), mapped=(), **facts):
    rules = Rules(baseline="old" if old else None, confirm=True)
    entries = [
        CellLedger(**cell.cell._asdict(), rules=rules, call_no_model=marked, mapped_models=mapped)
        for cell in run
    ]
    return decide(run, Ledger(cells=entries, **facts), {"old": Baseline(cells=old)} if old else {})


def reasons(summary):
    gates = [gate for gate in summary.gates if gate.kind == "calls"]
    assert all(gate.fails and gate.verdict == "incomplete" for gate in gates)
    return [gate.reason.partition("although ")[2].partition(". If")[0] for gate in gates]


NAMED = "the run names the model m"
READ = "a test read the trace's calls"
HAD = "the baseline had calls"
TABLE = {
    "nothing needs a call": (cells("--"), {}, None),
    "a named model": (cells("--", "m"), {}, NAMED),
    "a mapped model": (cells("--"), {"mapped": ["m"]}, NAMED),
    "offline": (cells("--"), {"is_offline": True}, "the cache is offline"),
    "a read": (cells("-r"), {}, READ),
    "two reasons": (cells("- r", "m"), {}, f"{NAMED} and {READ}"),
    "a baseline with calls": (cells("--"), {"old": cells("cc")}, HAD),
    "a baseline with none": (cells("--"), {"old": cells("--")}, None),
    "a baseline with none excuses nothing": (cells("--", "m"), {"old": cells("--")}, NAMED),
    "a call in another file": (cells("-r c", "m"), {"is_offline": True}, None),
    "a call of another model": (cells("c", "other") + cells("-", "m"), {}, NAMED),
    "all are marked": (cells("-r", "m"), {"marked": ["t0", "t1"]}, None),
    "one is marked": (cells("-r", "m"), {"marked": ["t1"]}, NAMED),
    "it had none where another case had some": (cells("r", "m"), {"old": cells("-c")}, None),
    "it had none where another file had some": (cells("r", "m"), {"old": cells("- c")}, None),
    "a new case beside one that had none": (cells("--"), {"old": cells("- c")}, HAD),
    "the run's own call": (cells("-", "m"), {"run_calls": OWN, "old": cells("c")}, None),
    "the run's own call is in no trace": (cells("r", "m"), {"run_calls": OWN}, READ),
    "a taskset": ([cell_of([1], task_usage={"t0": USAGE["-"]})], {"is_offline": True}, None),
}


@pytest.mark.parametrize(("run", "facts", "reason"), TABLE.values(), ids=TABLE)
def test_table(run, facts, reason):
    assert reasons(verdict(run, **facts)) == ([reason] if reason else [])


def test_such_a_run_is_not_accepted():
    [problem] = verdict(cells("-", "m"), accepting=True).problems
    assert NAMED in problem


@pytest.mark.parametrize(("without_calls", "expected"), [(0, [HAD]), (5, [HAD]), (20, [])])
def test_a_baseline_of_format_1_had_calls_unless_no_episode_had(without_calls, expected):
    path = REPO / "tests/stored/format_1_eval_tests/baseline.json"
    record = json.loads(path.read_text())
    if without_calls == 20:
        record["cells"][0]["usage"] = None
    record["cells"][0]["without_calls"] = without_calls
    old = parse_baseline(json.dumps(record), path)
    assert reasons(verdict(cells("-"), old.cells)) == expected
    assert reasons(verdict(cells("-"), parse_baseline(baseline_text(old), path).cells)) == expected
