"""Makes each gate a result of its own, in pytest's counts, in JUnit and in the exit code."""

from collections.abc import Collection
from typing import Any

import pytest

from pytest_vf.plugin import private
from pytest_vf.plugin.names import CONTROLLER
from pytest_vf.records.summary import Gate, Summary
from pytest_vf.report import verdicts
from pytest_vf.run.plan import Plan
from pytest_vf.text import one_line

# A gate cannot be collected, so --lf must not remember it. The terminal shows it under the table.
_NOT_TOLD = ("terminalreporter", "terminalprogress", "lfplugin", "stepwiseplugin", "session", CONTROLLER)


def log_gates(config: pytest.Config, plan: Plan, summary: Summary, failed: Collection[str]) -> None:
    """Log a report for each gate. `failed` has the items that were reported as failed for their answers."""
    plugins = config.pluginmanager
    log = plugins.subset_hook_caller(
        "pytest_runtest_logreport", [*filter(None, map(plugins.getplugin, _NOT_TOLD))]
    )
    terminal: Any = plugins.getplugin("terminalreporter")
    owners = {cell.cell: cell.nodeid for cell in plan.cells}
    shown = {episode[:2] for episode in plan.episodes_of(name for name in failed if name in plan.items)}
    for gate in summary.gates:
        has_other_causes = gate.removed_tasks or gate.skipped_tasks or gate.xfail_tasks
        is_about_episodes = gate.kind == "strict" or (gate.verdict == "failed" and not has_other_causes)
        is_shown = is_about_episodes and any((gate.cell, task) in shown for task in gate.failed_tasks or ())
        if is_shown or (gate.kind == "strict" and not gate.fails):
            continue  # the episodes are its results
        name = one_line("-".join(filter(None, (gate.kind, gate.name, gate.marker, *gate.cell[1:]))))
        report = _report(f"{owners.get(gate.cell) or one_line(gate.taskset)}::gate[{name}]", gate, summary)
        log(report=report)
        end = pytest.TestReport(report.nodeid, report.location, {}, "passed", None, "teardown")
        if report.passed:  # which has no message in JUnit
            end.user_properties = [("verdict", _text_of(gate, summary))]
        log(report=end)
        if terminal and not verdicts.is_a_note(gate):
            word = "passed" if gate.verdict == "pass" else gate.verdict
            private.count_as(terminal, "failed" if gate.fails else f"gate {word}", report)


def _text_of(gate: Gate, summary: Summary) -> str:
    return "\n".join([verdicts.headline(gate, summary), *verdicts.details(gate, summary), *gate.excused])


def _report(nodeid: str, gate: Gate, summary: Summary) -> pytest.TestReport:
    path, _, name = nodeid.partition("::")
    text = _text_of(gate, summary)
    report = pytest.TestReport(nodeid, (path, None, name), {}, "passed", None, "call", vf_gate=True)
    if gate.fails:
        report.outcome = "failed"
        report.longrepr = text
    elif gate.verdict == "inconclusive":
        report.outcome = "skipped"
        report.longrepr = (path, 0, text)
    return report


def exit_code(session: pytest.Session, errors: int, passed: bool) -> int:
    """Give pytest's exit code. `errors` counts the failed items without a score, which a run may allow."""
    codes = pytest.ExitCode
    if session.exitstatus not in (codes.OK, codes.TESTS_FAILED, codes.NO_TESTS_COLLECTED):
        return session.exitstatus
    others_failed = session.exitstatus == codes.TESTS_FAILED and not 0 < errors == session.testsfailed
    return codes.OK if passed and not others_failed else codes.TESTS_FAILED
