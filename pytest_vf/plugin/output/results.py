"""Makes each gate a result of its own, in pytest's counts, in JUnit and in the exit code."""

from collections.abc import Sequence
from typing import Any

import pytest

from pytest_vf.gates.cell import GatedCell
from pytest_vf.plugin import private
from pytest_vf.plugin.xdist.bridge import CONDUCTOR
from pytest_vf.records.summary import Gate, Summary
from pytest_vf.report import verdicts
from pytest_vf.run.plan import Plan
from pytest_vf.text import one_line

# A gate cannot be collected, so --lf must not remember it. The terminal shows it under the table.
_NOT_TOLD = ("terminalreporter", "terminalprogress", "lfplugin", "stepwiseplugin", "session", CONDUCTOR)


def log_gates(config: pytest.Config, plan: Plan, summary: Summary, failed_strictly: bool) -> None:
    plugins = config.pluginmanager
    log = plugins.subset_hook_caller(
        "pytest_runtest_logreport", [*filter(None, map(plugins.getplugin, _NOT_TOLD))]
    )
    terminal: Any = plugins.getplugin("terminalreporter")
    owners = {cell.cell: cell.nodeid for cell in plan.cells}
    for gate in summary.gates:
        if gate.kind == "strict" and (failed_strictly or not gate.fails):
            continue  # the episodes are its results
        name = one_line("-".join(filter(None, (gate.kind, *gate.cell[1:]))))
        report = _report(f"{owners[gate.cell]}::gate[{name}]", gate, summary)
        log(report=report)
        log(report=pytest.TestReport(report.nodeid, report.location, {}, "passed", None, "teardown"))
        if terminal:
            word = "passed" if gate.verdict == "pass" else gate.verdict
            private.count_as(terminal, "failed" if gate.fails else f"gate {word}", report)


def _report(nodeid: str, gate: Gate, summary: Summary) -> pytest.TestReport:
    path, _, name = nodeid.partition("::")
    text = "\n".join([verdicts.headline(gate, summary.cells), *verdicts.details(gate)])
    report = pytest.TestReport(nodeid, (path, None, name), {}, "passed", None, "call", vf_gate=True)
    if gate.fails:
        report.outcome, report.longrepr = "failed", text
    elif gate.verdict == "inconclusive":
        report.outcome, report.longrepr = "skipped", (path, 0, text)
    return report


def exit_code(
    session: pytest.Session, cases: Sequence[GatedCell], errors_now: dict[Any, int], broken: bool
) -> int:
    """`errors_now` counts by cell the errors that pytest saw as failures."""
    tolerated = sum(errors_now.get(case.cell.cell, 0) for case in cases if case.tolerates_errors)
    if session.exitstatus not in (
        pytest.ExitCode.OK,
        pytest.ExitCode.TESTS_FAILED,
        pytest.ExitCode.NO_TESTS_COLLECTED,
    ):
        return session.exitstatus
    others_failed = (
        session.exitstatus == pytest.ExitCode.TESTS_FAILED and not 0 < tolerated == session.testsfailed
    )
    return pytest.ExitCode.TESTS_FAILED if broken or others_failed else pytest.ExitCode.OK
