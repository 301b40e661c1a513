"""The history of cases as one HTML file, which has no script and makes no request."""

from collections.abc import Callable, Iterator, Sequence
from html import escape
from importlib.resources import files

from pytest_vf.report import table
from pytest_vf.report.history_text import MARKS, facts_of, span_of, state_of, time_of
from pytest_vf.stats.histories import CaseHistory, CellHistory, PastRun
from pytest_vf.text import count, one_line

_MOST_SQUARES = 30_000
"""A cell's grid ends after about this many, so that a browser stays quick."""
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>History of evals</title>"""
_Shown = Callable[[float | None], str]
_FIGURES: dict[str, tuple[str, _Shown]] = {
    "mean": ("Mean", table.number),
    "cost": ("Cost per episode", table.dollars),
    "latency": ("Median latency", table.seconds),
}


def render(histories: Sequence[CellHistory], notes: Sequence[str]) -> str:
    """Make the page. It takes its colours and its type from the report's style."""
    folder = files("pytest_vf.report")
    sheets = (folder / "page" / "page.css", folder / "history.css")
    style = "".join(sheet.read_text(encoding="utf-8") for sheet in sheets)
    legend = (f'<span><i class="is-{state}"></i>{meaning}</span>' for state, (_, meaning) in MARKS.items())
    parts = [
        _HEAD,
        f"<style>{style}</style>",
        '<main class="history"><h1>History</h1>',
        f'<p class="history-legend soft">{"".join(legend)}</p>',
        *(f'<p class="soft">{_text(note)}</p>' for note in notes),
        *(part for history in histories for part in _section(history)),
        "</main></html>\n",
    ]
    return "\n".join(parts)


def _section(history: CellHistory) -> Iterator[str]:
    yield f"<section><h2>{_text(table.label(history.cell))}</h2>"
    yield f'<p class="soft">{span_of(history)}</p><div class="card" style="--runs: {len(history.runs)}">'
    joined = _comparable(history.runs)
    for figure in _FIGURES:
        yield _chart(history.runs, joined, figure)
    first, last = (_text(_name_of(history.runs[at])) for at in (0, -1))
    yield _row("", "", f'<div class="history-ends soft small"><span>{first}</span><span>{last}</span></div>')
    shown = history.cases[: max(1, _MOST_SQUARES // len(history.runs))]
    for case in shown:
        yield _case(case, history)
    yield "</div>"
    if len(joined) < len(history.runs):
        yield '<p class="soft">A grey point scored only some cases, so the line leaves it out.</p>'
    if rest := history.cases[len(shown) :]:
        steady = sum(case.always_passed for case in rest)
        yield f'<p class="soft">And {count(len(rest), "more case")}, of which {steady:,} always passed.</p>'
    yield _table_of_runs(history.runs)
    yield "</section>"


def _comparable(runs: Sequence[PastRun]) -> set[int]:
    """Return the positions of the whole runs, or else of those that played the same cases as the latest."""
    whole = {at for at, run in enumerate(runs) if run.is_whole}
    return whole or {at for at, run in enumerate(runs) if run.results.keys() == runs[-1].results.keys()}


def _chart(runs: Sequence[PastRun], joined: set[int], figure: str) -> str:
    """Draw one figure, with each run's point above its column of the grid."""
    title, shown = _FIGURES[figure]
    values = {at: getattr(run, figure) for at, run in enumerate(runs) if getattr(run, figure) is not None}
    if not values:
        return _row(title, "unknown", "")
    low = min(values.values())
    high = max(values.values())
    line = []
    points = []
    for at, value in values.items():
        depth = 100 * (high - value) / (high - low) if high > low else 50
        place = f"{at + 0.5},{depth:.1f}"
        if at in joined:
            line.append(place)
        kind = "history-point" if at in joined else "history-part"
        tip = _text(f"{_name_of(runs[at])}: {shown(value)}")
        points.append(f'<path class="{kind}" d="M{place}h0"><title>{tip}</title></path>')
    drawing = (
        f'<svg viewBox="0 0 {len(runs)} 100" preserveAspectRatio="none" role="img" aria-label="{title}">'
        f'<polyline points="{" ".join(line)}"/>{"".join(points)}</svg>'
    )
    latest = values[max(joined & values.keys() or values)]
    return _row(title, f"latest {shown(latest)}, lowest {shown(low)}, highest {shown(high)}", drawing)


def _case(case: CaseHistory, history: CellHistory) -> str:
    squares = []
    for at, run in enumerate(history.runs):
        state = state_of(case, at)
        tip = f"{_name_of(run)}: {MARKS[state][1]}"
        if at in case.results and case.results[at].scored:
            tip += f", {table.number(case.results[at].reward)}"
        kind = f"repeat is-{case.results[at].outcome}" if state == "repeat" else state
        squares.append(f'<i class="is-{kind}" title="{_text(tip)}"></i>')
    facts = facts_of(case, history)
    said = [
        f"{name} {facts[name]}" for name in ("failed", "first failed", "failing since") if facts[name] != "-"
    ]
    if case.errors:
        said.append(count(case.errors, "error"))
    return _row(case.name, ", ".join(said), f'<div class="history-grid">{"".join(squares)}</div>')


def _row(name: str, facts: str, drawing: str) -> str:
    words = f'<p><b>{_text(name)}</b> <span class="soft small">{_text(facts)}</span></p>'
    return f'<div class="history-row">{words}{drawing}</div>'


def _table_of_runs(runs: Sequence[PastRun]) -> str:
    names = ["Started", "Commit", "Cases", *(title for title, _ in _FIGURES.values()), "Folder"]
    rows = ["".join(f"<th>{name}</th>" for name in names)]
    for run in reversed(runs):
        figures = (shown(getattr(run, figure)) for figure, (_, shown) in _FIGURES.items())
        texts = [time_of(run), run.commit or "-", f"{len(run.results):,}", *figures, str(run.path)]
        rows.append("".join(f"<td>{_text(text)}</td>" for text in texts))
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<details><summary>The runs</summary><div class="card"><table>{body}</table></div></details>'


def _name_of(run: PastRun) -> str:
    return f"{time_of(run)} {run.commit or ''}".rstrip()


def _text(text: str) -> str:
    return escape(one_line(text))
