"""Puts a verdict and its gates into words."""

from collections.abc import Iterator
from statistics import fmean

from pytest_vf.records.summary import BASELINE_KINDS, Example, Gate, Summary
from pytest_vf.report import table
from pytest_vf.report.comparisons import comparisons
from pytest_vf.stats.causes import causes_in
from pytest_vf.text import count, listed, named, one_line

_SHOWN_EXAMPLES = 5
_SHOWN_REWARDS = 12
_CAUSES_IN_THE_LINE = 3
_SHOWN_ERRORS = 10


def summary_lines(summary: Summary, width: int | None = None) -> list[str]:
    """Return the lines for a terminal: the table, the cells in pairs, the verdict and the gates."""
    lines = table.render(summary.cells, width, summary.run_calls)
    if pairs := comparisons(summary.cells):
        lines += ["", *table.aligned(pairs, names=("from", "to"))]
    lines += error_lines(summary)
    if summary.gates or summary.problems:
        lines += ["", "  ".join(verdict_line(summary))]
    for gate in worth_showing(summary):
        lines.append(f"  {headline(gate, summary)}")
        lines += [f"    {line}" for line in (*details(gate, summary), *example_lines(gate))]
    if excused := not_judged(summary):
        lines += ["", *excused]
    return [line.rstrip() for line in lines]


def errors_by_cause(summary: Summary) -> list[str]:
    """Return a line for each of the commonest causes of errors, and one for all the others."""
    causes = causes_in(summary.cells)[:_SHOWN_ERRORS]
    lines = [f"{count(episodes, 'episode')}: {cause}" for cause, episodes in causes]
    others = sum(cell.errors for cell in summary.cells) - sum(episodes for _, episodes in causes)
    if lines and others:
        lines.append(f"{count(others, 'episode')}: other causes")
    return lines


def error_lines(summary: Summary) -> list[str]:
    """Return the errors by cause under a heading, for a terminal."""
    lines = [f"  {one_line(line)}" for line in errors_by_cause(summary)]
    return ["", "Errors by cause:", *lines] if lines else []


def verdict_line(summary: Summary) -> tuple[str, str]:
    """Return the run's verdict as one word, and the reason for it."""
    failed_tests = [task for cell in summary.cells for task in cell.failed_tests]
    causes = [*summary.problems, *(_cause(gate, summary) for gate in worst_first(summary) if gate.fails)]
    if failed_tests:
        tests = count(len(failed_tests), "test")
        causes.append(f"{tests} failed that no gate answers for: {named(failed_tests)}.")
    causes = list(dict.fromkeys(causes))
    undecided = [gate for gate in summary.gates if gate.verdict == "inconclusive" and not is_a_note(gate)]
    if causes:
        word = "FAIL"
        said = causes[:_CAUSES_IN_THE_LINE]
        if len(causes) > _CAUSES_IN_THE_LINE:
            said.append("There is more below.")
    elif undecided:
        word = "INCONCLUSIVE"
        said = [gate.reason for gate in undecided if gate.kind == "suite"]
        if on_means := [gate for gate in undecided if gate.kind != "suite"]:
            said += ["No gate failed, but a drop is not ruled out.", _unseen(on_means)]
    else:
        word = "PASS"
        said = list(_what_holds(summary))
    return word, one_line(" ".join([*said, *_what_differs(summary)]))


def is_a_note(gate: Gate) -> bool:
    """Whether it is a test of `gate.by` that shows no drop. A tag has too few tasks to rule one out."""
    return gate.verdict == "inconclusive" and not gate.fails and gate.name is not None


def worst_first(summary: Summary) -> list[Gate]:
    """Sort the gates, and drop those of `gate.by` that hold, since a taskset may have dozens of tags."""
    gates = (gate for gate in summary.gates if gate.fails or gate.name is None)
    return sorted(gates, key=lambda gate: (not gate.fails, gate.kind != "cases"))


def worth_showing(summary: Summary) -> list[Gate]:
    """Return the gates that add to the verdict's line, which covers the cases and suites that hold."""
    gates = worst_first(summary)
    return [gate for gate in gates if gate.verdict != "pass" or gate.kind not in ("cases", "suite")]


def headline(gate: Gate, summary: Summary) -> str:
    kind = one_line(" ".join(filter(None, (gate.kind, gate.name))))
    if gate.marker and gate.marker != gate.taskset:
        kind += f" of {one_line(gate.marker.partition('::')[2] or gate.marker)}"
    word, reason = wording(gate)
    return f"{word.upper()}  {label_of(gate, summary)}, {kind}: {one_line(reason)}"


def label_of(gate: Gate, summary: Summary) -> str:
    """Name what a gate judged: its taskset, and the axes that tell it from the run's other cells."""
    if gate.kind == "suite" and all(cell.taskset != gate.taskset for cell in summary.cells):
        siblings = [cell.model_copy(update={"taskset": gate.taskset}) for cell in summary.cells]
        return table.short_label(gate.cell, siblings)
    return table.short_label(gate.cell, summary.cells)


def wording(gate: Gate) -> tuple[str, str]:
    """Return a gate's verdict and its reason, as they are shown."""
    if is_a_note(gate):
        return "note", f"The mean did not fall by more than chance explains. {_unseen([gate])}"
    return gate.verdict, gate.reason


def details(gate: Gate, summary: Summary, *, listing: bool = True) -> Iterator[str]:
    """Yield the lines under a gate's headline. Without `listing`, the lost and gained tasks are not named."""
    if gate.delta is not None and gate.ci and gate.paired:
        yield from _on_the_difference(gate, summary, listing)
    if gate.kind == "suite" and gate.verdict != "pass" and listing:
        of_its_cells = gates_of_suite(gate, summary, "cases")
        if lost := [task for one in of_its_cells for task in one.lost_tasks or ()]:
            yield listed(lost, "did worse in their own rollouts")
    if len(gate.reward_changes) > 1 and gate.kind != "cases":
        by_change = sorted(gate.reward_changes.items(), key=lambda pair: pair[1][1] - pair[1][0])
        changes = by_change[:_SHOWN_REWARDS]
        yield ", ".join(f"{one_line(name)} {old:.3f} -> {new:.3f}" for name, (old, new) in sorted(changes))
    if gate.kind in ("baseline", "cases"):
        yield from _on_the_tasks(gate, summary)


def example_lines(gate: Gate) -> Iterator[str]:
    """Yield the old and the new output of the broken cases. pytest shows a failed test itself."""
    for example in broken_examples(gate):
        yield f"{one_line(example.task)}: {change_of(example)}"
        texts = {"before": example.old_output, "now": example.new_output, "reason": example.reason}
        yield from (f"  {name:<7} {one_line(text)}" for name, text in texts.items() if text is not None)


def broken_examples(gate: Gate) -> list[Example]:
    """Return the examples of the first few broken cases."""
    broken = [example for example in gate.examples if example.task in (gate.broken_tasks or ())]
    return broken[:_SHOWN_EXAMPLES]


def change_of(example: Example) -> str:
    old = "new" if example.old_reward is None else table.number(example.old_reward)
    return f"{old} -> {table.number(example.new_reward)}"


def gates_of_suite(gate: Gate, summary: Summary, kind: str) -> list[Gate]:
    """Return the gates of this kind that judge the same suite as this gate, or one of its cells."""
    return [one for one in summary.gates if one.kind == kind and one.cell.suite == gate.cell.suite]


def not_judged(summary: Summary) -> list[str]:
    """Return a line for each part that was left out on purpose."""
    parts = list(summary.excused)
    for gate in summary.gates:
        parts += [f"{_where(gate, summary)}{line}" for line in gate.excused]
    return [f"Not judged: {line}." for line in dict.fromkeys(parts)]


def _on_the_difference(gate: Gate, summary: Summary, listing: bool) -> Iterator[str]:
    yield f"difference {gate.delta:+.3f}{_bounds(gate, summary)} over {count(gate.paired or 0, 'task')}"
    if is_a_note(gate):
        return
    if gate.stopped_early:
        yield "stopped early, so the difference is likely to be overstated"
    elif gate.detectable:
        yield f"the smallest drop that this run could detect is about {gate.detectable:.3f}"
    else:
        yield "this run is too small to detect any drop"
    if listing:
        yield listed(gate.lost_tasks or [], "lost")
        yield listed(gate.gained_tasks or [], "gained")


def _bounds(gate: Gate, summary: Summary) -> str:
    """Show the bounds of a gate's difference, unless they are the whole range and so say nothing."""
    assert gate.ci
    low, high = gate.ci
    ranges = [cell.reward_range for cell in summary.cells if cell.cell == gate.cell]
    if any(high - low >= 2 * (best - worst) for worst, best in ranges):
        return ""
    return f" ({low:+.3f} to {high:+.3f}, each bound one-sided at {gate.alpha:.2g})"


def _on_the_tasks(gate: Gate, summary: Summary) -> Iterator[str]:
    if gate.other_rules:
        can_be_rescored = any(one.cell == gate.cell and one.can_be_rescored for one in summary.ledger.cells)
        fix = "use --vf-rescore on it" if can_be_rescored else "make a new one with --vf-accept"
        yield f"the baseline was graded by other rules of vf.scoring or vf.judges: {fix}"
    for what in ("reward", "tag"):
        parts = [one for one in summary.gates if one.cell == gate.cell and one.kind == f"by_{what}"]
        held = [one for one in parts if not one.fails]
        undecided = [one for one in held if one.verdict == "inconclusive"]
        if held:
            caveat = f". {_unseen(undecided)}" if undecided else ""
            yield f"no drop is shown in {count(len(held), what)}{caveat}"
    if gate.new_tasks:
        results = [f"{task} ({table.number(gate.new_results.get(task))})" for task in gate.new_tasks]
        yield listed(results, "new since the baseline")
    if not gate.pairs_by_id:  # else an edited case is compared, and the gate's reason names one that is gone
        if gate.changed_tasks:
            yield listed(gate.changed_tasks, "changed since the baseline (gate.allow_changed pairs them)")
        if gate.removed_tasks:
            yield listed(gate.removed_tasks, "removed since the baseline")
    if gate.flaky_tasks:
        yield listed(gate.flaky_tasks, "flaky")


def _where(gate: Gate, summary: Summary) -> str:
    return f"{label_of(gate, summary)}: " if len(summary.cells) > 1 else ""


def _cause(gate: Gate, summary: Summary) -> str:
    """Say in one sentence why a gate fails the run."""
    if gate.kind == "calls":
        return "The run is incomplete, since no model call of the app was seen."
    if gate.verdict == "incomplete":
        return "The run is incomplete, so it cannot pass."
    if gate.kind == "suite" and sum(one.kind == "suite" for one in summary.gates) == 1:
        return gate.reason
    if gate.verdict == "regressed" and gate.ci and gate.delta is not None:
        what = f"The {gate.kind.removeprefix('by_')} {gate.name}" if gate.name else "The mean"
        return f"{_where(gate, summary)}{what} fell by {-gate.delta:.3f}."
    return _where(gate, summary) + gate.reason


def _what_holds(summary: Summary) -> Iterator[str]:
    """Yield the sentences that explain a pass."""
    kinds = {gate.kind for gate in summary.gates}
    suites = [gate for gate in summary.gates if gate.kind == "suite"]
    on_means = [gate for gate in summary.gates if gate.kind == "baseline"]
    if "cases" in kinds:
        yield "No case broke."
    if len(suites) == 1:
        yield suites[0].reason
    elif tested := [gate for gate in suites if gate.means]:
        yield f"All {len(suites)} suites held. {_unseen(tested)}"
    elif suites:
        yield suites[0].reason
    if len(on_means) == 1:
        yield from _on_the_mean(on_means[0])
    elif on_means:
        yield "The mean held."
    if kinds.difference(BASELINE_KINDS):
        yield "Every limit is met."
    if flaky := [task for gate in summary.gates for task in gate.flaky_tasks or ()]:
        yield f"{listed(flaky, 'flaky')}."
    if removed := [task for gate in summary.gates for task in gate.removed_tasks or ()]:
        yield f"{listed(removed, 'removed since the baseline')}."


def _on_the_mean(gate: Gate) -> Iterator[str]:
    if gate.means and gate.ci:
        old, new = gate.means
        changes = f"{gate.lost:,} lost and {gate.gained:,} gained"
        yield f"The mean held: {old:.3f} -> {new:.3f} over {count(gate.paired or 0, 'task')}, with {changes}."
    yield gate.reason


def _what_differs(summary: Summary) -> Iterator[str]:
    """Yield what a reader must know about the comparison, whatever its result."""
    gates = [gate for gate in summary.gates if gate.kind in ("baseline", "cases")]
    models = [(named(gate.models[0]), named(gate.models[1])) for gate in gates if gate.models]
    for old, new in dict.fromkeys(models):
        yield f"The baseline's model is {old}, and this run's is {new}."
    if edited := list(dict.fromkeys(task for gate in gates for task in gate.changed_tasks or ())):
        yield f"{listed(edited, 'edited since the baseline')}."
    new_results = {(gate.cell, task): score for gate in gates for task, score in gate.new_results.items()}
    if scores := [score for score in new_results.values() if score is not None]:
        tasks = count(len(new_results), "new task")
        names = named(list(dict.fromkeys(task for _, task in new_results)))
        yield f"The baseline lacks {tasks} ({names}), whose mean is {fmean(scores):.3f}."
    if any(gate.other_rules for gate in gates):
        yield "The baseline was graded by other rules of pytest-vf, which may explain a difference."
    if any(gate.by_total_only for gate in gates):
        yield "The baseline is of format 1, so only each case's total was compared: --vf-accept updates it."


def _unseen(gates: list[Gate]) -> str:
    """Say how large a drop the least sensitive of these gates could miss."""
    drops = [gate.detectable for gate in gates]
    if None in drops:
        tasks = count(min(gate.paired or 0 for gate in gates), "task")
        return f"With only {tasks}, any drop of the mean could go unseen."
    return f"A drop of the mean by less than {max(filter(None, drops)):.2f} could go unseen."
