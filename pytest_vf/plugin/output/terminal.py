"""What a run shows: a header, a letter for each episode, and the table."""

import sys
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from pytest_vf.plugin import options
from pytest_vf.plugin.output import commands
from pytest_vf.plugin.output.progress_line import ProgressLine
from pytest_vf.plugin.output.reasons import Reasons
from pytest_vf.records.episode import Episode
from pytest_vf.records.summary import Gate, Summary
from pytest_vf.report import table, verdicts
from pytest_vf.report.comparisons import comparisons
from pytest_vf.report.rescoring import Rescored
from pytest_vf.run.plan import Plan
from pytest_vf.run.run import Run
from pytest_vf.stats.causes import causes_of, error_line
from pytest_vf.text import count, one_line

_STATUSES = {
    "solved": ("solved", ".", "SOLVED"),
    "unsolved": ("unsolved", "u", ("UNSOLVED", {"yellow": True})),
    "valid": ("valid", ".", "VALID"),
    "requeued": ("requeued", "R", "REQUEUED"),
}
_SHOWN_OF_EACH_ERROR = 2


class Terminal:
    def __init__(self, config: pytest.Config, run: Run, plan: Plan) -> None:
        self._config = config
        self._run = run
        self._plan = plan
        self._rescored = Rescored()
        self._progress = ProgressLine(config, plan.episodes_left, run.spending)
        self._ended = 0
        self._out: Any = config.pluginmanager.getplugin("terminalreporter")
        self._reasons = Reasons(config, plan)
        self._notes: set[str] = set()
        self._errors: dict[str, tuple[str, str]] = {}
        if self._out:
            self._out.stats.setdefault("solved", [])  # pytest's last line follows this order
        config.pluginmanager.register(self)

    def note(self, text: str) -> None:
        if self._config.get_verbosity() >= 0 and text not in self._notes:  # every worker says the same
            self._notes.add(text)
            self.say(text)

    def say(self, text: str) -> None:
        """Print a line, also under `-q`."""
        if self._out:
            self._progress.clear()
            self._out.ensure_newline()
            if self._config.get_terminal_writer().width_of_current_line:
                self._out.write("\n")
            self._out.write_line(f"vf: {one_line(text)}")
            self._out.flush()

    def add(self, nodeid: str, episode: Episode) -> None:
        self._progress.add(episode)
        self._rescored.add(episode)
        self._reasons.add(nodeid, episode)
        if episode.error:
            self._errors[nodeid] = (episode.task.id, error_line(episode.error))

    def show_progress(self, nodeid: str) -> None:
        self._ended += len(self._plan.items[nodeid].rollouts)
        if self._progress.is_live:
            self._progress.show(self._ended)
        elif self._config.get_verbosity() >= -1 and (line := self._progress.line_for_a_log(self._ended)):
            self.say(line)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Any:
        is_final = report.passed or report.skipped  # a rerun plugin has an outcome of its own
        return _STATUSES.get(getattr(report, "vf_status", "")) if is_final else None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self) -> Generator[None]:
        """Show each cause of errors once or twice, and then the table. A wrong key fails every episode."""
        stats = self._out.stats
        whole = {kind: stats[kind] for kind in ("failed", "error") if kind in stats}
        causes = dict(zip(self._errors, causes_of(list(self._errors.values())), strict=True))
        seen: Counter[str] = Counter()
        left_out = 0
        for kind, reports in whole.items():
            episodes = [report for report in reports if not hasattr(report, "vf_gate")]  # gates come last
            stats[kind] = [report for report in episodes if self._is_shown(causes.get(report.nodeid), seen)]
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

    def _is_shown(self, cause: str | None, seen: Counter[str]) -> bool:
        if cause is None:
            return True
        seen[cause] += 1
        return seen[cause] <= (1 if self._run.stop_reason else _SHOWN_OF_EACH_ERROR)

    def _write_table(self) -> None:
        out = self._out
        summary = self._run.summary
        if summary is None:
            return
        out.write_sep("=", "vf summary")
        if self._run.settings.validating:
            for cell in summary.cells:
                valid = (
                    f"{cell.episodes - cell.errors:,} of {count(cell.episodes + cell.missing, 'task')} valid"
                )
                out.write_line(f"{table.short_label(cell.cell, summary.cells)}: {valid}")
            if options.may_have_gates(self._config):
                out.write_line("No gate was judged, since --vf-validate plays no model.")
            return
        width = out.config.get_terminal_writer().fullwidth if sys.stdout.isatty() else None
        for line in table.render(summary.cells, width, summary.run_calls):
            out.write_line(line.rstrip())
        for rows in filter(None, (comparisons(summary.cells), self._rescored.rows(summary.cells))):
            out.write_line("\n".join(["", *table.aligned(rows, names=("from", "to", "rescored"))]))
        for line in (*self._reasons.lines(), *verdicts.error_lines(summary)):
            out.write_line(line)
        # A rerun plugin hides a failure from pytest, but its score stands.
        hides_a_failure = any(cell.failed_tests for cell in summary.cells) and not out.stats.get("failed")
        if summary.gates or hides_a_failure or (self._run.own_faults and not self._run.accepted):
            self._write_verdict(summary)
        if self._run.accepted:
            out.write_line(
                "\n".join(["", *summary.problems, *self._run.accepted]), red=bool(summary.problems)
            )
        if excused := verdicts.not_judged(summary):
            out.write_line("\n".join(["", *excused]))
        for warning in self._run.warnings:
            out.write_line(f"\nWARNING: {one_line(warning)}", yellow=True)
        if self._run.stop_reason:
            out.write_line(f"\nThe run was stopped. {self._run.stop_reason}", red=True, bold=True)
        out.write_line(f"\nRecords: {self._run.writer.place} (to browse them: vf view)")
        if self._run.is_resumable and not self._run.settings.rescore:
            resume = commands.resume(self._config, self._run.writer.place)
            out.write_line(f"To play what has no score: {one_line(resume)}")

    def _write_verdict(self, summary: Summary) -> None:
        word, why = verdicts.verdict_line(summary)
        colour = {"PASS": "green", "FAIL": "red"}.get(word, "yellow")
        heading = f"WARNING: {word}" if colour == "yellow" else word
        self._out.write_line(f"\n{heading}  {why}", bold=True, **{colour: True})
        if self._config.get_verbosity() > 0:
            shown = verdicts.worst_first(summary)
        elif word == "PASS":  # a green run is that one line
            shown = []
        else:
            shown = verdicts.worth_showing(summary)
        for gate in shown:
            self._write_gate(gate, summary)
        if any(map(_can_be_accepted, summary.gates)):
            self._out.write_line(f"  If that is what you meant: {one_line(commands.accept(self._config))}")

    def _write_gate(self, gate: Gate, summary: Summary) -> None:
        self._out.write_line(f"  {verdicts.headline(gate, summary)}", red=gate.fails)
        for line in (*verdicts.details(gate, summary), *verdicts.example_lines(gate)):
            self._out.write_line(f"    {line}")
        tasks = gate.broken_tasks if gate.kind == "cases" else gate.lost_tasks
        if tasks and not verdicts.is_a_note(gate):
            plan = self._plan
            worst = (gate.cell, tasks[0])
            nodeid = next(
                name for name, e in plan.items.items() if (plan.cells[e.cell].cell, e.task) == worst
            )
            command = commands.rerun(self._config, nodeid, plan.cells[plan.items[nodeid].cell])
            self._out.write_line(f"    to rerun one: {one_line(command)}")


def _can_be_accepted(gate: Gate) -> bool:
    """Whether it is red for a reason that `--vf-accept` ends."""
    is_of_single_cases = gate.kind in ("cases", "suite") or (gate.kind == "baseline" and gate.is_eval_test)
    return is_of_single_cases and gate.verdict in ("regressed", "failed")
