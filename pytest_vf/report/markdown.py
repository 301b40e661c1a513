"""The summary as GitHub-flavoured Markdown."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from statistics import median

from pytest_vf.records.summary import CellSummary, ScoredCell, Summary, TaskUsage
from pytest_vf.report import changes, table, verdicts
from pytest_vf.report.comparisons import comparisons
from pytest_vf.report.examples import worse_tasks
from pytest_vf.stats.figures import mean_if_known, p95, reward_means
from pytest_vf.text import clip, count, one_line
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.differences import reward_changes
from pytest_vf.verdict.pairing import mean_of_tasks, task_score

COMMENT_MARK = "<!-- pytest-vf -->"
"""By this first line a workflow finds its earlier comment."""
_MOST_BYTES = 60_000
"""GitHub refuses a comment of over 65,536 characters."""
_KEPT_FOR_THE_REST = 0.5
"""The share of the room that a part of the comment leaves for the parts after it."""
_LONGEST_TEXT = 2000
_MOST_ROWS = 50
_BEFORE_A_JOINER = re.compile(r"(?<=www)(?=\.)|(?<=:)(?=//)|(?<=@)|(?:(?<=#)|(?<=GH-))(?=\d)", re.IGNORECASE)
# An underscore inside a word is no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<&|~#$!]|(?<!-)>|(?<![^\W_])_|_(?![^\W_])|^[-+=](?= )")
_NEEDS_A_SPAN = re.compile(r"[_*\[\]<>&~#$!@]")
_CUT = "_There is more than fits here. `vf view` shows all of it._"


def render(summary: Summary) -> str:
    """Make the text of a job's summary."""
    page = _Page(summary)
    blocks = ["## Evals", *page.verdict(), *page.errors(), *page.gates(), *page.examples()]
    if summary.cells:
        blocks.append(page.table(table.rows(summary.cells)))
    blocks += map(page.text, table.notes(summary.cells, summary.run_calls))
    if compared := comparisons(summary.cells):
        blocks.append(page.table(compared))
    return "\n\n".join(blocks) + "\n"


def comment(
    summary: Summary, cells: Sequence[GatedCell], accepted: list[changes.CellChange] | None = None
) -> str:
    """Make a pull request's comment. A part that is too long is cut, and leaves room for the rest."""
    accepted = accepted or []
    olds = [gated.old for gated in cells]
    olds += [side for change in accepted for side in (change.old, change.new)]
    page = _Page(summary, [cell for cell in olds if cell])
    parts = [
        [COMMENT_MARK, "## Evals", *page.verdict(accepted), *page.errors()],
        list(page.examples()),
        list(page.accepted(accepted)),
        list(page.gates()),
        [page.before_and_after(gated) for gated in cells],
    ]
    texts = []
    room = _MOST_BYTES
    for part in filter(None, parts):
        text = "\n\n".join(part).encode()
        own_room = room if part is parts[-1] else int(room * (1 - _KEPT_FOR_THE_REST))
        if len(text) > own_room:
            text = text[:own_room].rpartition(b"\n")[0] + f"\n\n{_CUT}".encode()
        texts.append(text.decode())
        room -= len(text)
    return "\n\n".join(texts) + "\n"


class _Page:
    """The blocks of one run's Markdown, in which no text from a task or a model can become markup."""

    def __init__(self, summary: Summary, others: Sequence[ScoredCell] = ()) -> None:
        self._summary = summary
        self._names = _pattern_of_names(summary, others)

    def verdict(self, accepted: Sequence[changes.CellChange] = ()) -> Iterator[str]:
        if not (self._summary.gates or self._summary.problems):
            return
        word, why = verdicts.verdict_line(self._summary)
        totals = Counter[str]()
        for change in accepted:
            totals.update({what: len(tasks) for what, tasks in change.tasks.items()})
        if totals:
            shown = [f"{totals[what]:,} {what}" for what in changes.KINDS if totals[what]]
            why = f"This change edits the baseline: {'; '.join(shown)}. Against that new baseline: {why}"
        yield f"**{word}** {self.text(why)}"

    def errors(self) -> Iterator[str]:
        if lines := verdicts.errors_by_cause(self._summary):
            yield "\n".join(f"- {self.text(line)}" for line in lines)

    def gates(self) -> Iterator[str]:
        lines = []
        for gate in verdicts.worth_showing(self._summary):
            verdict, _, rest = verdicts.headline(gate, self._summary).partition("  ")
            lines.append(f"- **{verdict}** {self.text(rest)}")
            lines += [f"  - {self.text(line)}" for line in verdicts.details(gate, self._summary)]
        if lines:
            yield "\n".join(lines)
        yield from map(self.text, verdicts.not_judged(self._summary))

    def examples(self) -> Iterator[str]:
        summary = self._summary
        rows = {}
        for gate in sorted(summary.gates, key=lambda gate: gate.kind not in ("cases", "strict")):
            where = f"{table.short_label(gate.cell, summary.cells)}: " if len(summary.cells) > 1 else ""
            for one in gate.examples:
                if (gate.cell, one.task) in rows:
                    continue
                rows[gate.cell, one.task] = {
                    "case": where + clip(one.task, 200),
                    "reward": verdicts.change_of(one),
                    "old output": _output(one.old_output),
                    "new output": _output(one.new_output),
                    "reason": one.reason or "-",
                }
        if not rows:
            return
        yield self.table(list(rows.values()))
        with_examples = (gate for gate in summary.gates if gate.examples)
        worse = {
            (gate.cell, task) for gate in with_examples for task in worse_tasks(gate, summary, with_lost=True)
        }
        if left_out := len(worse - rows.keys()):
            yield f"And {count(left_out, 'more case')}."

    def accepted(self, accepted: Sequence[changes.CellChange]) -> Iterator[str]:
        if not accepted:
            return
        yield "### Accepted into the baseline"
        lines = []
        rows: list[dict[str, str]] = []
        for change in accepted:
            lines.append(f"- {self.text(changes.headline(change))}")
            lines += [f"  - {self.text(line)}" for line in changes.details(change)]
            rows += _accepted_as_worse(change)
        yield "\n".join(lines)
        if rows:
            yield self.table(rows[:_MOST_ROWS])

    def before_and_after(self, gated: GatedCell) -> str:
        """Make a table of a cell's figures and its baseline's, over the tasks that both have."""
        tasks = list(gated.paired) or list(gated.cell.scores)
        before = {}
        after = _figures(gated.cell, tasks)
        if gated.old and gated.paired:
            before = _figures(gated.old, tasks)
            for name, (old, new) in reward_changes(gated.old, gated.cell, tasks).items():
                before[f"reward {name}"] = table.number(old)
                after[f"reward {name}"] = table.number(new)
        rows = [(name, before.get(name, "-"), after.get(name, "-")) for name in after | before]
        known = [row for row in rows if row[1:] != ("-", "-")]
        label = table.short_label(gated.cell.cell, self._summary.cells)
        return "\n".join([self._row([label, "before", "after"]), "|---|--:|--:|", *map(self._row, known)])

    def table(self, rows: list[dict[str, str]]) -> str:
        rule = "|---" * len(rows[0]) + "|"
        return "\n".join([self._row(rows[0]), rule, *(self._row(row.values()) for row in rows)])

    def text(self, text: str) -> str:
        """Put the names of cases, rewards and models into code spans, and escape the rest."""
        # The split gives plain text and names in turn.
        pieces = self._names.split(one_line(clip(text, _LONGEST_TEXT)))
        return "".join(f"`{piece}`" if at % 2 else _escaped(piece) for at, piece in enumerate(pieces))

    def _row(self, texts: Iterable[str]) -> str:
        return f"| {' | '.join(map(self.text, texts))} |"


def _pattern_of_names(summary: Summary, others: Sequence[ScoredCell]) -> re.Pattern[str]:
    """Make a pattern for the names that would need escapes, where one stands as a word."""
    names = {gate.taskset for gate in summary.gates}
    for gate in summary.gates:
        names.update(gate.removed_tasks or (), gate.skipped_tasks or ())
    for cell in (*summary.cells, *others):
        names.update(filter(None, cell.cell), cell.scores)
        for scores in cell.scores.values():
            names.update(scores.named_rewards, scores.tags)
    # A backtick would end the span, and a bar the table's cell.
    fit = (name for name in names if name == name.strip() and not set(name) & set("`|"))
    longest_first = sorted(filter(_NEEDS_A_SPAN.search, fit), key=len, reverse=True)
    either = "|".join(map(re.escape, longest_first)) or "(?!)"  # which never matches
    return re.compile(rf"(?<![^\s(])({either})(?=[,.:;)]?(?:[\s,.]|$))")


def _escaped(text: str) -> str:
    """Turn markup into entities, and break up links and mentions with a word joiner."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", _BEFORE_A_JOINER.sub("\u2060", text))


def _output(text: str | None) -> str:
    if text is None:
        return "-"
    return text if text.strip() else "(empty)"


def _accepted_as_worse(change: changes.CellChange) -> Iterator[dict[str, str]]:
    if change.old and change.new:
        for task in change.tasks.get("worse", ()):
            old = change.old.scores[task]
            new = change.new.scores[task]
            means = [table.number(task_score(side.rewards, None)) for side in (old, new)]
            yield {
                "accepted as worse": clip(task, 200),
                "reward": " -> ".join(means),
                "old output": _output(old.output),
                "new output": _output(new.output),
            }


def _figures(cell: ScoredCell, tasks: Collection[str]) -> dict[str, str]:
    scores = [cell.scores[task] for task in tasks]
    tokens, cost, latency, p95_latency = _usage(cell, tasks)
    return {
        "tasks": f"{len(tasks):,}",
        "mean": table.number(mean_of_tasks(one.rewards for one in scores)),
        **{f"reward {name}": table.number(mean) for name, mean in reward_means(scores).items()},
        "tokens per episode": "-" if tokens is None else f"{tokens:,.0f}",
        "cost per episode": table.dollars(cost),
        "median latency": table.seconds(latency),
        "p95 latency": table.seconds(p95_latency),
    }


def _usage(cell: ScoredCell, tasks: Collection[str]) -> tuple[float | None, ...]:
    """Return the tokens and the cost of a scored episode of these tasks, and their median and p95 latency."""
    if isinstance(cell, CellSummary) and len(tasks) == len(cell.scores) and cell.episodes and not cell.errors:
        total = cell.usage
        tokens = total.total_tokens / cell.episodes if total else None
        cost = total.cost / cell.episodes if total and total.cost is not None else None
        return tokens, cost, cell.latency, cell.p95_latency
    usages = [cell.task_usage.get(task, TaskUsage()) for task in tasks if cell.scores[task].scored]
    seconds = [one for usage in usages for one in usage.seconds]
    if not (usages and all(usage.seconds for usage in usages)):
        return None, None, None, None
    return (
        mean_if_known([usage.tokens for usage in usages]),
        mean_if_known([usage.cost for usage in usages]),
        median(seconds),
        p95(seconds),
    )
