"""The summary as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator

from pytest_vf.records.summary import Summary
from pytest_vf.report import table, verdicts
from pytest_vf.report.comparisons import comparisons


def render(summary: Summary) -> str:
    cells = summary.cells
    blocks = ["## Evals"]
    for gate in summary.gates:
        verdict, _, rest = verdicts.headline(gate, cells).partition("  ")
        blocks.append(
            "\n".join([f"**{verdict}** {_text(rest)}", *(f"- {_text(d)}" for d in verdicts.details(gate))])
        )
    blocks += map(_text, verdicts.not_judged(summary))
    blocks += ["\n".join(_table(table.rows(cells)))] if cells else []
    blocks += map(_text, table.notes(cells))
    if compared := comparisons(cells):
        blocks.append("\n".join(_table(compared)))
    return "\n\n".join(blocks) + "\n"


def _table(rows: list[dict[str, str]]) -> Iterator[str]:
    yield _row(rows[0])
    yield "|---" * len(rows[0]) + "|"
    yield from (_row(row.values()) for row in rows)


def _row(texts: Iterable[str]) -> str:
    return f"| {' | '.join(map(_text, texts))} |"


def _text(text: str) -> str:
    """Entities keep a task's id from becoming markup. A word joiner keeps it from becoming a link."""
    text = re.sub(r"(?<=www)(?=\.)|(?<=:)(?=//)|(?<=@)", "\u2060", text)
    return re.sub(r"[\\`*_\[\]<>&|~#$!]|^[-+=](?= )", lambda found: f"&#{ord(found[0])};", text)
