"""The one function from a run's scores, its ledger and its baselines to a verdict."""

from collections.abc import Iterator, Mapping, Sequence

from pytest_vf.records.baseline import Baseline
from pytest_vf.records.ledger import Ledger
from pytest_vf.records.summary import CellSummary, Gate, Summary, error_problems
from pytest_vf.verdict.accepting import unfinished_work
from pytest_vf.verdict.backstop import without_calls
from pytest_vf.verdict.by import by_parts
from pytest_vf.verdict.cell import GatedCell, gated_cells
from pytest_vf.verdict.differences import obstacle_of
from pytest_vf.verdict.limits import against_control, against_limits, on_strict_tasks
from pytest_vf.verdict.mean import on_means
from pytest_vf.verdict.missing import missing_from
from pytest_vf.verdict.single_cases import on_cases
from pytest_vf.verdict.suite import Suite, can_be_tested, suites_of


def decide(cells: Sequence[CellSummary], ledger: Ledger, baselines: Mapping[str, Baseline]) -> Summary:
    """Judge a run. The rules are in its ledger, and `baselines` are by their names in those rules."""
    gated = gated_cells(cells, ledger, baselines)
    summary = Summary(
        complete=not (ledger.unfinished_shards or any(cell.missing for cell in cells)),
        cells=list(cells),
        problems=ledger.problems + error_problems(cells, ledger),
        scope=ledger.scope,
        run_calls=ledger.run_calls,
        ledger=ledger,
    )
    backstop = list(without_calls(gated, ledger, baselines))
    if ledger.accepting:
        summary.problems += [gate.reason for gate in backstop]
        summary.problems = summary.problems or unfinished_work(gated, ledger)
        return summary

    if ledger.shard:
        summary.gates = list(_gates_of_a_shard(gated))
    else:
        summary.gates = [*backstop, *_gates_of_cells(gated), *_gates_of_suites(gated)]
    missing = missing_from(ledger, cells, baselines)
    summary.gates += [Gate(**dict(gate), verdict="incomplete", fails=True) for gate in missing.gates]
    summary.excused = missing.excused
    summary.cells = [
        one.cell.model_copy(update={"failed_tests": _failed_tests(one, summary.gates)}) for one in gated
    ]
    unpaired = _unpaired_tests(gated)
    if unpaired and not ledger.shard and not any(gate.fails for gate in summary.gates):
        reason = "No case pairs with one of the baseline, so nothing was compared."
        summary.gates.append(unpaired.gate("baseline", "incomplete", reason, excused=[]))
    return summary


def _gates_of_cells(cells: Sequence[GatedCell]) -> Iterator[Gate]:
    # The suite's test takes the place of the test on the mean, except where the early test has decided.
    means = on_means(
        [one for one in cells if one.rules.baseline and (not one.confirms or one.counted_early is not None)]
    )
    for gated in cells:
        if gated in means:
            yield means[gated]
        if gated.confirms:
            yield on_cases(gated)
        if gated.paired and gated.counted_early is None and not obstacle_of(gated):
            yield from by_parts(gated)
        yield from against_limits(gated)
        yield from against_control(gated, cells)


def _gates_of_a_shard(cells: Sequence[GatedCell]) -> Iterator[Gate]:
    """Yield the gates that judge each case by itself. Any other could fail a part of a run that passes.

    A shard has every cell of the whole run, also those of which it plays nothing. So each case gets the
    same share of alpha as it does there.
    """
    for gated in cells:
        if not (gated.cell.episodes or gated.cell.missing):
            continue
        if gated.confirms:
            yield on_cases(gated)
        yield from on_strict_tasks(gated)


def _gates_of_suites(cells: Sequence[GatedCell]) -> Iterator[Gate]:
    for members in suites_of(cells):
        # Any other suite is red already, by a gate of one of its cells.
        if can_be_tested(members) and any(one.paired for one in members):
            yield Suite(members).gate()


def _unpaired_tests(cells: Sequence[GatedCell]) -> GatedCell | None:
    """Return a cell of eval tests that has a baseline, if not a single such test of the run pairs."""
    tests = [gated for gated in cells if gated.cell.is_eval_test and gated.rules.baseline]
    return tests[0] if tests and not any(gated.paired for gated in tests) else None


def _failed_tests(gated: GatedCell, gates: Sequence[Gate]) -> list[str]:
    """Return the eval tests that failed, and that no gate answers for or names."""
    if not gated.cell.is_eval_test:
        return []
    named = {task for gate in gates if gate.cell == gated.cell.cell for task in gate.failed_tasks or ()}
    answered = gated.answered_for(gated.cell.scores)
    return [task for task in gated.failing if task not in answered and task not in named]
