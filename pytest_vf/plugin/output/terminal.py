"""What a run shows: a header, a letter for each episode, and the table."""

import sys
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from pytest_vf.plugin.output import commands
from pytest_vf.plugin.output.progress import Progress
from pytest_vf.records.episode import Episode
from pytest_vf.records.summary import Gate, Summary
from pytest_vf.report import table, verdicts
from pytest_vf.report.comparisons import comparisons
from pytest_vf.report.rescoring import Rescored
from pytest_vf.run.writer import RunWriter
from pytest_vf.text import count, one_line

_STATUSES = {
    "solved": ("solved", ".", "SOLVED"),
    "unsolved": ("unsolved", "u", ("UNSOLVED", {"yellow": True})),
    "valid": ("valid", ".", "VALID"),
    "requeued": ("requeued", "R", "REQUEUED"),
}
_SHOWN_OF_EACH_ERROR = 2


class Terminal:
    def __init__(self, config: pytest.Config, reporter: RunWriter) -> None:
        self.stop_reason: str | None = None
        self.is_resumable = False
        self._config, self._reporter = config, reporter
        self._rescored = Rescored()
        plan = reporter.plan
        self._ended, self._to_play = 0, len(plan.episodes_of(plan.items.keys() - set(plan.done)))
        self._out: Any = config.pluginmanager.getplugin("terminalreporter")
        self._quiet = self._out is None or config.get_verbosity() < 0
        self._progress = Progress(config)
        self._notes: set[str] = set()
        self._causes: dict[str, str] = {}
        self._cause_of_line: dict[str, str] = {}
        config.pluginmanager.register(self)

    def begin(self, notes: list[str]) -> None:
        plan = self._reporter.plan
        if self._out:
            self._out.stats.setdefault("solved", [])  # pytest's last line follows this order
        settings = self._reporter.settings
        for cell in plan.cells:
            kind = "rescore" if settings.rescore else "replay" if cell.model.startswith("replay:") else None
            others = any(not model.startswith("replay:") for model in cell.live_models)
            called = "only other roles' models may be" if others else "no model is"
            unplayed = f" (a {kind}: {called} called)" if kind else ""
            self.note(f"{table.label(cell.cell)}: {count(cell.episodes, 'episode')}{unplayed}")
        if settings.resume:
            self.note(f"resuming {settings.resume}: {count(self._to_play, 'episode')} left to play")
        for note in (*plan.notes, *notes):
            self.note(note)

    def note(self, text: str) -> None:
        if not self._quiet and text not in self._notes:  # every worker says the same
            self._notes.add(text)
            self._progress.clear()
            self._out.ensure_newline()
            self._out.write("\n" * bool(self._out.config.get_terminal_writer().width_of_current_line))
            self._out.write_line(f"vf: {one_line(text)}")
            self._out.flush()

    def add(self, report: pytest.TestReport, episode: Episode) -> None:
        self._progress.add(episode)
        self._rescored.add(episode)
        if episode.error:
            # A task's id is no part of a cause, but a line may also hold one by chance, as 127.0.0.1 does.
            line = episode.error.message.partition("\n")[0]
            cause = self._cause_of_line.setdefault(line, line.replace(episode.task.id, ""))
            self._causes[report.nodeid] = cause

    def show_progress(self, nodeid: str) -> None:
        self._ended += len(self._reporter.plan.items[nodeid].rollouts)
        self._progress.show(self._ended, self._to_play)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        return None if report.failed else _STATUSES.get(getattr(report, "vf_status", ""))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self) -> Generator[None]:
        """A wrong key fails every episode in flight in the same way. That is one message, not sixty-four."""
        stats = self._out.stats
        whole = {kind: stats[kind] for kind in ("failed", "error") if kind in stats}
        seen: Counter[str] = Counter()
        left_out = 0
        for kind, reports in whole.items():
            episodes = [report for report in reports if not hasattr(report, "vf_gate")]  # gates come last
            stats[kind] = [report for report in episodes if self._is_shown(report, seen)]
            left_out += len(episodes) - len(stats[kind])
        try:
            yield
        finally:
            stats.update(whole)
        if left_out:
            self._out.write_line(
                f"and {count(left_out, 'more episode')} with the same cause, in episodes.jsonl"
            )
        self._write_table()

    def _is_shown(self, report: pytest.TestReport, seen: Counter[str]) -> bool:
        if (cause := self._causes.get(report.nodeid)) is None:
            return True
        seen[cause] += 1
        return seen[cause] <= (1 if self.stop_reason else _SHOWN_OF_EACH_ERROR)

    def _write_table(self) -> None:
        out, summary = self._out, self._reporter.summary
        if summary is None:
            return
        out.write_sep("=", "vf summary")
        if self._reporter.settings.validating:
            for cell in summary.cells:
                valid = (
                    f"{cell.episodes - cell.errors:,} of {count(cell.episodes + cell.missing, 'task')} valid"
                )
                out.write_line(f"{table.short_label(cell.cell, summary.cells)}: {valid}")
            return
        width = out.config.get_terminal_writer().fullwidth if sys.stdout.isatty() else None
        for line in table.render(summary.cells, width):
            out.write_line(line.rstrip())
        for rows in filter(None, (comparisons(summary.cells), self._rescored.rows(summary.cells))):
            out.write_line("\n".join(["", *table.aligned(rows, names=("from", "to", "rescored"))]))
        for gate in summary.gates:
            self._write_gate(gate, summary)
        if self.stop_reason:
            out.write_line(f"\nThe run was stopped. {self.stop_reason}", red=True, bold=True)
        out.write_line(f"\nRecords: {self._reporter.place} (to browse them: vf view)")
        if self.is_resumable and not self._reporter.settings.rescore:
            resume = commands.with_flags(self._config, f"--vf-resume={self._reporter.place}")
            out.write_line(f"To play what has no score: {one_line(resume)}")

    def _write_gate(self, gate: Gate, summary: Summary) -> None:
        colour = "red" if gate.fails else "green" if gate.verdict == "pass" else "yellow"
        warning = "WARNING: " if colour == "yellow" else ""
        self._out.write_line(
            f"\n{warning}{verdicts.headline(gate, summary.cells)}", bold=True, **{colour: True}
        )
        for line in verdicts.details(gate):
            self._out.write_line(f"  {line}")
        if gate.lost_tasks:
            plan, worst = self._reporter.plan, (gate.cell, gate.lost_tasks[0])
            nodeid = next(
                name for name, e in plan.items.items() if (plan.cells[e.cell].cell, e.task) == worst
            )
            self._out.write_line(
                f"  to rerun one: {one_line(commands.rerun(self._config, nodeid, gate.model))}"
            )
