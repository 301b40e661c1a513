"""The verdict on single cases: did one of them break?"""

from pytest_vf.records.summary import Gate, Verdict
from pytest_vf.text import count, named
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.differences import differences_of, obstacle_of
from pytest_vf.verdict.snapshot import unaccepted


def on_cases(gated: GatedCell) -> Gate:
    """Make the `cases` gate of a cell."""
    findings = gated.findings
    broken = [task for task, finding in findings.items() if finding.state == "broken"]
    flaky = [task for task, finding in findings.items() if finding.state == "flaky"]
    unconfirmed = [task for task, finding in findings.items() if finding.state == "unconfirmed"]
    shortfall = unaccepted(gated)
    obstacle = obstacle_of(gated)

    causes = []
    if broken:
        causes.append(f"{count(len(broken), 'case')} broke: {named(broken)}.")
    if unconfirmed:
        causes.append(
            f"{count(len(unconfirmed), 'case')} did worse than in the baseline: {named(unconfirmed)}."
        )
        causes.append(findings[unconfirmed[0]].doubt)
    causes += shortfall.sentences(gated)

    verdict: Verdict
    if gated.other_judges:  # then no score says anything about the app
        verdict = "incomplete"
        causes = [obstacle or ""]
        broken = []
    elif broken:
        verdict = "regressed"
    elif obstacle:
        verdict = "incomplete"
        causes = [obstacle, *shortfall.sentences(gated)]
    elif causes:
        verdict = "failed"
    else:
        verdict = "pass"
        causes = [f"No case broke, of {len(findings):,} that pair with the baseline."]
    gate = gated.gate("cases", verdict, " ".join(causes), **differences_of(gated))
    gate.broken_tasks = broken
    gate.flaky_tasks = flaky
    gate.failed_tasks = unconfirmed + shortfall.new_and_failing
    return gate
