"""Summaries and gates of runs that are on disk."""

import shlex
from dataclasses import replace
from pathlib import Path

from pytest_vf.config.base import AXES, Table, merge, validate
from pytest_vf.config.rules import LIMITS, GateSettings, Rules
from pytest_vf.errors import ConfigError
from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.coverage import is_cut_by_path
from pytest_vf.gates.judge import judge, problems_of
from pytest_vf.gates.owed import Unjudged
from pytest_vf.gates.pairing import baseline_for, comparable, digest_of
from pytest_vf.records.episode import TEST_HARNESS
from pytest_vf.records.folder import RunFolder, read_summary
from pytest_vf.records.scope import Scope
from pytest_vf.records.stored import scoring_change
from pytest_vf.records.summary import CellSummary, Gate, Summary
from pytest_vf.stats.tally import Tally
from pytest_vf.text import count

OF_A_BASELINE = ("baseline", "cases", "by_reward", "by_tag")


def summary_of(folder: RunFolder) -> Summary:
    """A run that is still going, or was killed, is summed up as far as it got."""
    if has_ended := (folder.path / "summary.json").exists():
        summary = read_summary(folder.path)
        if "problems" in summary.model_fields_set:
            return summary
    else:
        cells = tallied(folder)
        summary = Summary(complete=not any(cell.missing for cell in cells), cells=cells, scope=folder.scope())
    stored = folder.cells()  # an older summary does not say why its run failed
    gated = [GatedCell(cell, stored[cell.cell].rules, None) for cell in summary.cells if cell.cell in stored]
    unended = [] if has_ended else ["The run has not ended: it is still going, or was killed."]
    return summary.model_copy(update={"problems": unended + problems_of(gated, unplayed=0)})


def tallied(folder: RunFolder) -> list[CellSummary]:
    tallies = {cell: Tally.of(stored) for cell, stored in folder.cells().items()}
    for episode in folder.episodes(with_confirming=True):
        tallies[episode.cell].add(episode)
    return [tally.summary() for tally in tallies.values()]


def compared(
    baseline: Path, run: Summary, folder: RunFolder | None, overrides: Table, with_other_gates: bool = False
) -> tuple[Summary, list[GatedCell]]:
    """The run with this baseline's gates, and its cells beside the baseline's.

    Each cell keeps the gate settings that its run had, under `overrides`. Without any, a cell that was
    gated against these very scores keeps its verdicts, since an early stop cannot be worked out afterwards.
    """
    theirs = read_summary(baseline)
    stored = folder.cells() if folder else {}
    cells, kept = [], set()
    for cell in run.cells:
        own = stored[cell.cell].rules.gate.model_dump(exclude=set(LIMITS)) if cell.cell in stored else {}
        settings = validate(GateSettings, merge(own, overrides), prefix="gate.")
        kinds = {gate.kind for gate in run.gates if gate.cell == cell.cell}
        by_default = "cases" in kinds or (cell.harness == TEST_HARNESS and "baseline" not in kinds)
        confirm = stored[cell.cell].rules.confirm if cell.cell in stored else by_default
        gated, is_as_live = beside(
            theirs, cell, run, Rules(baseline=str(baseline), confirm=confirm, gate=settings)
        )
        if is_as_live and not overrides:
            kept.add(cell.cell)
        else:
            _check(gated)
            failed = _failed_tests(gated, was_paired="baseline" in kinds)
            gated = replace(gated, cell=cell.model_copy(update={"failed_tests": failed}))
        cells.append(gated)
    unjudged = Unjudged()
    unjudged.add_absent(theirs, run.cells, run.scope or scope_in_words(folder))
    gates = [gate for gate in run.gates if gate.cell in kept and gate.kind in OF_A_BASELINE]
    gates += [gate for gate in judge(cells) if gate.cell not in kept] + unjudged.gates
    gates += [gate for gate in run.gates if with_other_gates and gate.kind not in OF_A_BASELINE]
    changes = {"cells": [gated.cell for gated in cells], "gates": gates, "excused": unjudged.excused}
    return run.model_copy(update=changes | ({} if with_other_gates else {"problems": []})), cells


def beside(baseline: Summary, cell: CellSummary, run: Summary, rules: Rules) -> tuple[GatedCell, bool]:
    """A stored cell with its baseline's, and whether the run was gated against those very scores."""
    old = baseline_for(cell.cell, [other.cell for other in run.cells], baseline)
    gated = GatedCell(cell, rules, old)
    live = next((gate for gate in run.gates if _was_given_for(gate, gated)), None)
    removed = list[str]() if old and run.scope and is_cut_by_path(old, run.scope) else None
    return replace(gated, known_removed=live.removed_tasks if live else removed), live is not None


def _failed_tests(gated: GatedCell, was_paired: bool) -> list[str]:
    """Those for which this baseline does not answer. If the run had no baseline, a floor may have."""
    cell = gated.cell
    paired = gated.pairing.by_task if gated.pairing else {}
    if cell.harness != TEST_HARNESS:
        return []
    failing = (task for task, scores in cell.scores.items() if scores.has_unsolved and not scores.xfail)
    return [task for task in failing if task not in paired and (was_paired or task in cell.failed_tests)]


def _check(gated: GatedCell) -> None:
    cell, old, settings = gated.cell, gated.old, gated.rules.gate
    if old and old.unfinished:
        lacks = count(old.unfinished, "episode")
        raise ConfigError(f"{gated.rules.baseline} lacks {lacks}. Finish it with --vf-resume.")
    hashes = {task: scores.hash for task, scores in cell.scores.items()}
    change = old and scoring_change(old, cell, comparable(old, hashes, settings.allow_changed))
    if change and not settings.allow_other_scorer:
        raise ConfigError(
            f"The two runs of {cell.taskset} were scored differently ({change}). Use --vf-rescore on one.\n"
            "If the change cannot affect a score, add --set gate.allow_other_scorer=true."
        )


def _was_given_for(gate: Gate, gated: GatedCell) -> bool:
    if gate.kind != "baseline" or gate.cell != gated.cell.cell or not (gated.old and gated.pairing):
        return False
    if gate.baseline_digest or not gate.stopped_early:
        return gate.baseline_digest == digest_of(gated.old)
    # An older run names no baseline, so this one must at least give the changes that it reported.
    lost = gate.lost_tasks or []
    gained = gate.gained_tasks or []
    changes = gated.pairing.by_task
    same = len(changes) - len(gated.pairing.lost) - len(gated.pairing.gained)
    return (
        set(lost) <= set(gated.pairing.lost)
        and set(gained) <= set(gated.pairing.gained)
        and same >= (gate.paired or 0) - len(lost) - len(gained)
        and abs(sum(changes[task] for task in lost + gained) - (gate.delta or 0) * (gate.paired or 0)) < 1e-6
        and gated.old.scorer == gated.cell.scorer
        and not gated.old.missing
    )


def scope_in_words(folder: RunFolder | None) -> Scope:
    """An older run has only the words that selected it, and the keys that it was given."""
    config = folder.config() if folder else {}
    words = shlex.split(config.get("selected_by", ""))
    ends = [words.index(flag) for flag in ("-k", "-m") if flag in words]
    paths = [Path(word).as_posix() for word in words[: min(ends, default=len(words))]]
    axes = [axis for axis in AXES if axis in config.get("given", ())]
    return Scope(paths=[] if ends else paths or ["."], axes=axes)
