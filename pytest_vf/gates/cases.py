"""The verdict on single cases: did one of them break?"""

from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.suspects import Suspects
from pytest_vf.records.summary import Gate, Verdict
from pytest_vf.text import count, named


def on_cases(gated: GatedCell, on_the_mean: Gate, cells: int) -> Gate:
    """`cells` counts those that have a baseline."""
    cell, findings = gated.cell, {}
    if gated.old and gated.pairing:
        suspects = Suspects(gated.old, cell, gated.rules, cells)
        findings = {
            task: suspects.examine(task, cell.scores[task], cell.confirming.get(task))
            for task in gated.pairing.by_task
        }
    broken, flaky, unconfirmed = (
        [task for task, finding in findings.items() if finding.state == state]
        for state in ("broken", "flaky", "unconfirmed")
    )
    verdict: Verdict
    if broken:
        verdict = "regressed"
        reason = f"{count(len(broken), 'case')} broke: {named(broken)}."
    elif on_the_mean.verdict == "incomplete":
        verdict, reason = "incomplete", on_the_mean.reason
    elif unconfirmed:
        verdict = "failed"
        reason = f"{count(len(unconfirmed), 'case')} did worse than in the baseline: {named(unconfirmed)}."
        reason += f" {findings[unconfirmed[0]].doubt}"
    else:
        verdict = "pass"
        reason = f"No case broke, of {len(findings):,} that pair with the baseline."
    shared = on_the_mean.model_dump(include={"new_tasks", "new_results", "removed_tasks"})
    lists = {"broken_tasks": broken, "flaky_tasks": flaky, "failed_tasks": unconfirmed}
    return gated.gate("cases", verdict, reason, paired=len(findings), excused=[], **lists, **shared)
