"""Gates, in words."""

from collections.abc import Iterator
from statistics import fmean

from pytest_vf.gates.stored import OF_A_BASELINE
from pytest_vf.records.summary import Example, Gate, Summary
from pytest_vf.report import table
from pytest_vf.report.comparisons import comparisons
from pytest_vf.text import count, listed, named, one_line

_SHOWN_EXAMPLES, _CAUSES_IN_THE_LINE = 5, 3


def summary_lines(summary: Summary, width: int | None = None) -> list[str]:
    """The table, the cells in pairs, the verdict and each gate."""
    lines = table.render(summary.cells, width)
    if pairs := comparisons(summary.cells):
        lines += ["", *table.aligned(pairs, names=("from", "to"))]
    lines += ["", "  ".join(verdict_line(summary))] if summary.gates or summary.problems else []
    for gate in worth_showing(summary):
        lines += [f"  {headline(gate, summary)}", *(f"    {line}" for line in details(gate, summary))]
        lines += [f"    {line}" for line in example_lines(gate)]
    lines += ["", *excused] if (excused := not_judged(summary)) else []
    return [line.rstrip() for line in lines]


def verdict_line(summary: Summary) -> tuple[str, str]:
    """The whole run in a word, and why."""
    failed_tests = [task for cell in summary.cells for task in cell.failed_tests]
    causes = [*summary.problems, *(_cause(gate, summary) for gate in _worst_first(summary) if gate.fails)]
    if failed_tests:
        causes.append(
            f"{count(len(failed_tests), 'test')} failed that no gate answers for: {named(failed_tests)}."
        )
    causes = list(dict.fromkeys(causes))
    undecided = [gate for gate in summary.gates if _warns(gate, summary)]
    if causes:
        more = ["There is more below."] if len(causes) > _CAUSES_IN_THE_LINE else []
        word, said = "FAIL", [*causes[:_CAUSES_IN_THE_LINE], *more]
    elif undecided:
        word = "INCONCLUSIVE"
        said = ["No gate failed, but a drop is not ruled out.", _unseen(undecided)]
    else:
        word, said = "PASS", list(_what_holds(summary))
    if any(gate.other_rules for gate in summary.gates):
        said.append("The baseline was graded by other rules of pytest-vf, which may explain a difference.")
    new = {(gate.cell, task): score for gate in summary.gates for task, score in gate.new_results.items()}
    if scores := [score for score in new.values() if score is not None]:
        said.append(f"The baseline lacks {count(len(new), 'new task')}, whose mean is {fmean(scores):.3f}.")
    return word, one_line(" ".join(said))


def is_too_small_to_tell(gate: Gate, summary: Summary) -> bool:
    """Whether it is inconclusive in a way that is normal, since other gates answer for a small suite."""
    has_cases = any(other.kind == "cases" and other.cell == gate.cell for other in summary.gates)
    return gate.verdict == "inconclusive" and not gate.fails and (has_cases or gate.name is not None)


def worth_showing(summary: Summary) -> list[Gate]:
    """A taskset may have dozens of tags, so a test of `gate.by` is shown only if it fails."""
    return [gate for gate in _worst_first(summary) if gate.fails or gate.name is None]


def headline(gate: Gate, summary: Summary) -> str:
    whose = f" of {one_line(gate.marker.partition('::')[2] or gate.marker)}" if gate.marker else ""
    whose = "" if gate.marker == gate.taskset else whose
    kind = one_line(" ".join(filter(None, (gate.kind, gate.name))))
    word, reason = wording(gate, summary)
    return f"{word.upper()}  {table.short_label(gate.cell, summary.cells)}, {kind}{whose}: {reason}"


def wording(gate: Gate, summary: Summary) -> tuple[str, str]:
    """Its verdict and its reason, as they are shown."""
    if is_too_small_to_tell(gate, summary):
        return "note", f"The mean did not fall by more than chance explains. {_unseen([gate])}"
    return gate.verdict, gate.reason


def details(gate: Gate, summary: Summary, *, listing: bool = True) -> Iterator[str]:
    is_calm = is_too_small_to_tell(gate, summary)
    if gate.delta is not None and gate.ci and gate.paired:
        bounds = f"{gate.ci[0]:+.3f} to {gate.ci[1]:+.3f}, each bound one-sided at {gate.alpha:.2g}"
        yield f"difference {gate.delta:+.3f} ({bounds}) over {count(gate.paired, 'task')}"
        if gate.stopped_early:
            yield "stopped early, so the difference is likely to be overstated"
        elif gate.detectable and not is_calm:
            yield f"the smallest drop that this run could detect is about {gate.detectable:.3f}"
        elif not is_calm:
            yield "this run is too small to detect any drop"
        if listing and not is_calm:
            yield listed(gate.lost_tasks or [], "lost")
            yield listed(gate.gained_tasks or [], "gained")
    if gate.kind == "baseline":
        yield from _beside_the_mean(gate, summary)
    if gate.failed_tasks and gate.broken_tasks:
        yield listed(gate.failed_tasks, "worse, and not confirmed")
    if gate.flaky_tasks:
        yield listed(gate.flaky_tasks, "flaky")
    yield from gate.excused


def example_lines(gate: Gate) -> Iterator[str]:
    """pytest shows a failed test itself, so these are only for the broken cases."""
    for example in [one for one in gate.examples if one.task in (gate.broken_tasks or ())][:_SHOWN_EXAMPLES]:
        yield f"{one_line(example.task)}: {change_of(example)}"
        texts = {"before": example.old_output, "now": example.new_output, "reason": example.reason}
        yield from (f"  {name:<7} {one_line(text)}" for name, text in texts.items() if text is not None)


def change_of(example: Example) -> str:
    old = "new" if example.old_reward is None else table.number(example.old_reward)
    return f"{old} -> {table.number(example.new_reward)}"


def not_judged(summary: Summary) -> list[str]:
    return [f"Not judged: {line}." for line in summary.excused]


def _beside_the_mean(gate: Gate, summary: Summary) -> Iterator[str]:
    if gate.other_rules:
        yield "the baseline was graded by other rules of vf.scoring or vf.judges: use --vf-rescore on it"
    if len(gate.reward_changes) > 1:
        yield ", ".join(
            f"{one_line(name)} {old:.3f} -> {new:.3f}" for name, (old, new) in gate.reward_changes.items()
        )
    for what in ("reward", "tag"):
        own = [one for one in summary.gates if (one.cell, one.kind) == (gate.cell, f"by_{what}")]
        if held := [one for one in own if not one.fails]:
            undecided = [one for one in held if one.verdict == "inconclusive"]
            yield f"no drop is shown in {count(len(held), what)}" + (
                f". {_unseen(undecided)}" if undecided else ""
            )
    if gate.new_tasks:
        results = [f"{task} ({table.number(gate.new_results.get(task))})" for task in gate.new_tasks]
        yield listed(results, "new since the baseline")
    if gate.changed_tasks:
        yield listed(gate.changed_tasks, "changed since the baseline (gate.allow_changed pairs them)")
    if gate.removed_tasks:
        yield listed(gate.removed_tasks, "removed since the baseline")


def _worst_first(summary: Summary) -> list[Gate]:
    return sorted(summary.gates, key=lambda gate: (not gate.fails, gate.kind != "cases"))


def _warns(gate: Gate, summary: Summary) -> bool:
    return gate.verdict == "inconclusive" and not gate.fails and not is_too_small_to_tell(gate, summary)


def _cause(gate: Gate, summary: Summary) -> str:
    if gate.verdict == "incomplete":
        return "The run is incomplete, so it cannot pass."
    where = f"{table.short_label(gate.cell, summary.cells)}: " if len(summary.cells) > 1 else ""
    if gate.verdict == "regressed" and gate.delta is not None:
        what = f"The {gate.kind.removeprefix('by_')} {gate.name}" if gate.name else "The mean"
        return f"{where}{what} fell by {-gate.delta:.3f}."
    if gate.kind == "cases" and gate.verdict == "failed" and (tasks := gate.failed_tasks):
        return f"{where}{count(len(tasks), 'case')} did worse than in the baseline: {named(tasks)}."
    return where + gate.reason


def _what_holds(summary: Summary) -> Iterator[str]:
    kinds = {gate.kind for gate in summary.gates}
    on_means = [gate for gate in summary.gates if gate.kind == "baseline"]
    if "cases" in kinds:
        yield "No case broke."
    if undecided := [gate for gate in on_means if gate.verdict == "inconclusive"]:
        yield _unseen(undecided)
    elif on_means:
        yield "The mean held."
    if kinds.difference(OF_A_BASELINE):
        yield "Every limit is met."


def _unseen(gates: list[Gate]) -> str:
    """Going by the one that sees least."""
    drops = [gate.detectable for gate in gates]
    if None in drops:
        tasks = count(min(gate.paired or 0 for gate in gates), "task")
        return f"With only {tasks}, any drop of the mean could go unseen."
    return f"A drop of the mean by less than {max(filter(None, drops)):.2f} could go unseen."
