"""The summary as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pytest_vf.gates.cell import GatedCell
from pytest_vf.records.summary import CellSummary, Gate, Summary
from pytest_vf.report import table, verdicts
from pytest_vf.report.comparisons import comparisons
from pytest_vf.text import clip, count, duration, one_line

COMMENT_MARK = "<!-- pytest-vf -->"
"""By this first line a workflow finds its earlier comment."""
_MOST_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters."""
_LONGEST_TEXT, _KEPT_FOR_THE_REST = 2000, 0.5
_BEFORE_A_JOINER = re.compile(r"(?<=www)(?=\.)|(?<=:)(?=//)|(?<=@)|(?:(?<=#)|(?<=GH-))(?=\d)", re.IGNORECASE)
_CUT = "_There is more than fits here. `vf view` shows all of it._"


def render(summary: Summary) -> str:
    """For a job's summary."""
    cells = summary.cells
    blocks = ["## Evals", *_verdict(summary), *_gates(summary), *_examples(summary)]
    blocks += ["\n".join(_table(table.rows(cells)))] if cells else []
    blocks += map(_text, table.notes(cells))
    if compared := comparisons(cells):
        blocks.append("\n".join(_table(compared)))
    return "\n\n".join(blocks) + "\n"


def comment(summary: Summary, cells: Sequence[GatedCell]) -> str:
    """For a pull request. Each part is cut between two of its lines, and leaves room for those after it."""
    parts = [
        [COMMENT_MARK, "## Evals", *_verdict(summary)],
        list(_examples(summary)),
        [block for gated in cells for block in _before_and_after(gated, summary)],
        list(_gates(summary)),
    ]
    texts, room = [], _MOST_BYTES
    for part in filter(None, parts):
        text = "\n\n".join(part).encode()
        if len(text) > (own := room if part is parts[-1] else int(room * (1 - _KEPT_FOR_THE_REST))):
            text = text[:own].rpartition(b"\n")[0] + f"\n\n{_CUT}".encode()
        texts.append(text.decode())
        room -= len(text)
    return "\n\n".join(texts) + "\n"


def _verdict(summary: Summary) -> list[str]:
    word, why = verdicts.verdict_line(summary)
    return [f"**{word}** {_text(why)}"] if summary.gates or summary.problems else []


def _gates(summary: Summary) -> Iterator[str]:
    lines = []
    for gate in verdicts.worth_showing(summary):
        verdict, _, rest = verdicts.headline(gate, summary).partition("  ")
        lines += [
            f"- **{verdict}** {_text(rest)}",
            *(f"  - {_text(d)}" for d in verdicts.details(gate, summary)),
        ]
    yield from ["\n".join(lines)] if lines else []
    yield from map(_text, verdicts.not_judged(summary))


def _examples(summary: Summary) -> Iterator[str]:
    rows = {}
    for gate in sorted(summary.gates, key=lambda gate: gate.kind not in ("cases", "strict")):
        where = f"{table.short_label(gate.cell, summary.cells)}: " if len(summary.cells) > 1 else ""
        for one in (one for one in gate.examples if (gate.cell, one.task) not in rows):
            rows[gate.cell, one.task] = {
                "case": where + clip(one.task, 200),
                "reward": verdicts.change_of(one),
                "old output": "-" if one.old_output is None else one.old_output,
                "new output": "-" if one.new_output is None else one.new_output,
                "reason": one.reason or "-",
            }
    if rows:
        yield "\n".join(_table(list(rows.values())))
    worse = {(gate.cell, task) for gate in summary.gates if gate.examples for task in _worse(gate)}
    if rows and (left_out := len(worse - rows.keys())):
        yield f"And {count(left_out, 'more case')}."


def _worse(gate: Gate) -> list[str]:
    lost = gate.lost_tasks if gate.verdict == "regressed" else None
    return [*(gate.broken_tasks or ()), *(gate.failed_tasks or ()), *(lost or ())]


def _before_and_after(gated: GatedCell, summary: Summary) -> Iterator[str]:
    old = _figures(gated.old) if gated.old else {}
    new = _figures(gated.cell)
    label = table.short_label(gated.cell.cell, summary.cells)
    rows = [(name, old.get(name, "-"), new.get(name, "-")) for name in new | old]
    known = [row for row in rows if row[1:] != ("-", "-")]
    yield "\n".join([_row([label, "before", "after"]), "|---|--:|--:|", *map(_row, known)])


def _figures(cell: CellSummary) -> dict[str, str]:
    usage = cell.usage
    scored = max(1, cell.episodes - cell.errors)
    seconds = {"median latency": cell.latency, "p95 latency": cell.p95_latency}
    return {
        "tasks": f"{cell.tasks:,}",
        "mean": table.number(cell.mean),
        **{f"reward {name}": table.number(mean) for name, mean in cell.rewards.items()},
        "tokens per episode": f"{(usage.input_tokens + usage.output_tokens) / scored:,.0f}" if usage else "-",
        "cost per episode": table.dollars(usage.cost / scored if usage and usage.cost is not None else None),
        **{name: "-" if value is None else duration(value) for name, value in seconds.items()},
    }


def _table(rows: list[dict[str, str]]) -> Iterator[str]:
    yield _row(rows[0])
    yield "|---" * len(rows[0]) + "|"
    yield from (_row(row.values()) for row in rows)


def _row(texts: Iterable[str]) -> str:
    return f"| {' | '.join(map(_text, texts))} |"


def _text(text: str) -> str:
    """Entities keep it from becoming markup. A word joiner keeps it from becoming a link or a mention."""
    text = re.sub(_BEFORE_A_JOINER, "\u2060", one_line(clip(text, _LONGEST_TEXT)))
    return re.sub(r"[\\`*_\[\]<>&|~#$!]|^[-+=](?= )", lambda found: f"&#{ord(found[0])};", text)
