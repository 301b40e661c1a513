"""The verdict on a suite of eval tests in which no model call of the app was seen.

An app may reach its model by a way that we cannot see. Its tests then pass whichever model the run names,
an offline run is not offline, and a check that forbids a tool has nothing to look at.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_vf.models.upstream import APP
from pytest_vf.records.baseline import Baseline
from pytest_vf.records.ledger import Ledger
from pytest_vf.records.summary import Gate, ScoredCell, TaskUsage
from pytest_vf.text import count, named
from pytest_vf.verdict.cell import GatedCell

_ADVICE = (
    "If the app does call a model, it does so by a way that pytest-vf cannot see. "
    "Mark a test that is meant to call none with vf_eval(calls=False)."
)


def without_calls(
    cells: Sequence[GatedCell], ledger: Ledger, baselines: Mapping[str, Baseline]
) -> Iterator[Gate]:
    """Yield a failing gate of kind `calls` for each suite that needed a call and had none."""
    suites = defaultdict(list)
    for gated in cells:
        if gated.cell.is_eval_test:
            suites[gated.cell.cell.suite].append(gated)
    for members in suites.values():
        if any(_has_calls(gated.cell) for gated in members):
            continue
        # Such a suite is red already, and its errors may be the very calls.
        if not all(gated.tolerates_errors for gated in members):
            continue
        if gate := _gate_of(members, ledger, baselines):
            yield gate


def _gate_of(members: Sequence[GatedCell], ledger: Ledger, baselines: Mapping[str, Baseline]) -> Gate | None:
    silent: list[str] = []
    needs: dict[str, GatedCell] = {}
    for gated in members:
        baseline = baselines.get(gated.rules.baseline or "", Baseline())
        had_calls = any(old.is_eval_test and _has_calls(old) for old in baseline.cells)
        tasks = _not_exempt(gated, had_calls)
        if not tasks:
            continue
        silent += tasks
        for need in _needs(gated, tasks, ledger, had_calls):
            needs.setdefault(need, gated)
    if not needs:
        return None
    cases = f"{count(len(silent), 'case')} ({named(silent)})"
    reason = f"No model call of the app was seen in {cases}, although {' and '.join(needs)}. {_ADVICE}"
    return next(iter(needs.values())).gate("calls", "incomplete", reason, excused=[])


def _not_exempt(gated: GatedCell, had_calls: bool) -> list[str]:
    """Return the scored cases that are not known to call no model. `had_calls` is about the baseline."""
    exempt = set(gated.ledger.call_no_model)
    if had_calls and gated.old:
        exempt.update(task for task in gated.old.scores if _usage(gated.old, task).no_calls)
    return [task for task, scores in gated.cell.scores.items() if scores.scored and task not in exempt]


def _needs(gated: GatedCell, tasks: list[str], ledger: Ledger, had_calls: bool) -> Iterator[str]:
    """Yield each reason why these cases cannot pass without a call."""
    if any(_usage(gated.cell, task).reads_calls for task in tasks):
        yield "a test read the trace's calls"
    # The run's own calls are the app's too. They are in no test's trace, so they did not count above.
    if ledger.run_calls:
        return
    models = [model for model in (gated.cell.model, *gated.ledger.mapped_models) if model != APP]
    if models:
        yield f"the run names the model {models[0]}"
    if ledger.is_offline:
        yield "the cache is offline"
    if had_calls:
        yield "the baseline had calls"


def _has_calls(cell: ScoredCell) -> bool:
    return any(scores.scored and not _usage(cell, task).no_calls for task, scores in cell.scores.items())


def _usage(cell: ScoredCell, task: str) -> TaskUsage:
    return cell.task_usage.get(task) or TaskUsage()
