"""The history of cases in words, and as tables for a terminal."""

from collections.abc import Iterator, Sequence

from pytest_vf.report import table
from pytest_vf.stats.histories import CaseHistory, CellHistory, PastRun
from pytest_vf.text import count, one_line

MARKS = {
    "passed": (".", "passed"),
    "failed": ("F", "failed"),
    "mixed": ("f", "some rollouts failed"),
    "error": ("E", "error"),
    "repeat": ("=", "the same, cached or replayed"),
    "absent": ("_", "not played"),
}
"""For each state of a case in a run, its mark and its meaning."""
_SHOWN_CASES = 20
_SHOWN_MARKS = 30


def render(histories: Sequence[CellHistory], is_chosen: bool) -> list[str]:
    """Return a table for each cell. Cases that the user chose are all shown, and a single one run by run."""
    lines = []
    for history in histories:
        lines += [f"{table.label(history.cell)}: {span_of(history)}", *_of_the_cell(history, is_chosen), ""]
    legend = ", ".join(f"{mark} {meaning}" for mark, meaning in MARKS.values())
    return [*(line.rstrip() for line in lines), f"The latest run is on the right: {legend}"]


def span_of(history: CellHistory) -> str:
    """Say which runs a history covers."""
    runs = count(len(history.runs), "run")
    if history.earlier:
        runs = f"the last {len(history.runs):,} of {len(history.runs) + history.earlier:,} runs"
    return f"{runs}, {time_of(history.runs[0])} to {time_of(history.runs[-1])}"


def time_of(run: PastRun) -> str:
    return f"{run.started.astimezone():%Y-%m-%d %H:%M}"


def state_of(case: CaseHistory, at: int) -> str:
    """Return the key of `MARKS` for a case in the run at this position."""
    if at not in case.results:
        return "absent"
    return "repeat" if at in case.repeats else case.results[at].outcome


def facts_of(case: CaseHistory, history: CellHistory) -> table.Row:
    """Return how often a case failed, and where that began."""

    def beginning(at: int | None) -> str:
        if at is None:
            return "-"
        run = history.runs[at]
        place = one_line(run.commit or time_of(run))
        # Without a pass before it, nothing shows that this is where it began.
        return f"{place} or before" if at == min(case.counted) else place

    return {
        "failed": f"{len(case.failures):,} of {len(case.counted):,}",
        "flips": f"{case.flips:,}",
        "errors": f"{case.errors:,}",
        "first failed": beginning(min(case.failures, default=None)),
        "failing since": beginning(case.failing_since),
    }


def _of_the_cell(history: CellHistory, is_chosen: bool) -> Iterator[str]:
    cases = history.cases
    shown = cases if is_chosen else [case for case in cases if not case.always_passed][:_SHOWN_CASES]
    if shown:
        rows = [_row(case, history) for case in shown]
        yield from table.aligned(rows, names=("case", "first failed", "failing since", "latest runs"))
    if is_chosen and len(cases) == 1:
        yield ""
        yield from _run_by_run(cases[0], history)
    rest = cases[len(shown) :]
    steady = sum(case.always_passed for case in rest)
    if len(rest) > steady:
        yield f"and {count(len(rest) - steady, 'more case')} with a failure or an error, which --out shows"
    if steady:
        yield f"{count(steady, 'case')} always passed."


def _row(case: CaseHistory, history: CellHistory) -> table.Row:
    latest = range(len(history.runs))[-_SHOWN_MARKS:]
    marks = "".join(MARKS[state_of(case, at)][0] for at in latest)
    return {"case": one_line(case.name), **facts_of(case, history), "latest runs": marks}


def _run_by_run(case: CaseHistory, history: CellHistory) -> list[str]:
    rows = []
    for at, result in case.results.items():
        run = history.runs[at]
        rows.append(
            {
                "started": time_of(run),
                "commit": one_line(run.commit or "-"),
                "result": MARKS[state_of(case, at)][1],
                "solved": f"{result.solved:,} of {result.scored:,}",
                "errors": f"{result.errors:,}",
                "reward": table.number(result.reward),
                "run": one_line(str(run.path)),
            }
        )
    return table.aligned(rows, names=("started", "commit", "result", "run"))
