"""Summaries and gates of runs that are on disk."""

import shlex
from dataclasses import replace
from pathlib import Path

from pytest_vf.config.base import Table, merge, validate
from pytest_vf.config.rules import LIMITS, GateSettings, Rules
from pytest_vf.errors import ConfigError
from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.coverage import is_cut_by_path
from pytest_vf.gates.judge import judge
from pytest_vf.gates.owed import Unjudged
from pytest_vf.gates.pairing import baseline_for, comparable, digest_of
from pytest_vf.records.folder import RunFolder, read_summary
from pytest_vf.records.scope import Scope
from pytest_vf.records.stored import scoring_change
from pytest_vf.records.summary import Gate, Summary
from pytest_vf.stats.tally import Tally
from pytest_vf.text import count


def summary_of(folder: RunFolder) -> Summary:
    """A run that is still going, or was killed, is summed up as far as it got."""
    if (folder.path / "summary.json").exists():
        return read_summary(folder.path)
    tallies = {cell: Tally.of(stored) for cell, stored in folder.cells().items()}
    for episode in folder.episodes():
        tallies[episode.cell].add(episode)
    cells = [tally.summary() for tally in tallies.values()]
    return Summary(complete=not any(cell.missing for cell in cells), cells=cells, scope=folder.scope())


def compared(
    baseline: Path, run: Summary, folder: RunFolder | None, overrides: Table
) -> tuple[Summary, list[GatedCell]]:
    """The run with only this baseline's gates, and its cells beside the baseline's.

    Each cell keeps the gate settings that its run had, under `overrides`. Without any, a cell that was
    gated against these very scores keeps its verdict, since an early stop cannot be worked out afterwards.
    """
    theirs, stored = read_summary(baseline), folder.cells() if folder else {}
    mine = [cell.cell for cell in run.cells]
    cells, kept = [], {}
    for cell in run.cells:
        own = stored[cell.cell].rules.gate.model_dump(exclude=set(LIMITS)) if cell.cell in stored else {}
        settings = validate(GateSettings, merge(own, overrides), prefix="gate.")
        old = baseline_for(cell.cell, mine, theirs)
        gated = GatedCell(cell, Rules(baseline=str(baseline), gate=settings), old)
        live = next((gate for gate in run.gates if _was_given_for(gate, gated)), None)
        removed = list[str]() if old and run.scope and is_cut_by_path(old, run.scope) else None
        cells.append(replace(gated, known_removed=live.removed_tasks if live else removed))
        if live and not overrides:
            kept[cell.cell] = live
        else:
            _check(gated)
    unjudged = Unjudged()
    unjudged.add_absent(theirs, run.cells, run.scope or _scope_in_words(folder))
    gates = [kept.get(gate.cell, gate) for gate in judge(cells)] + unjudged.gates
    return run.model_copy(update={"gates": gates, "excused": unjudged.excused}), cells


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
    lost, gained, changes = gate.lost_tasks or [], gate.gained_tasks or [], gated.pairing.by_task
    same = len(changes) - len(gated.pairing.lost) - len(gated.pairing.gained)
    return (
        set(lost) <= set(gated.pairing.lost)
        and set(gained) <= set(gated.pairing.gained)
        and same >= (gate.paired or 0) - len(lost) - len(gained)
        and abs(sum(changes[task] for task in lost + gained) - (gate.delta or 0) * (gate.paired or 0)) < 1e-6
        and gated.old.scorer == gated.cell.scorer
        and not gated.old.missing
    )


def _scope_in_words(folder: RunFolder | None) -> Scope:
    """An older run has only the words that selected it, and the keys that it was given."""
    config = folder.config() if folder else {}
    words = shlex.split(config.get("selected_by", ""))
    ends = [words.index(flag) for flag in ("-k", "-m") if flag in words]
    paths = [Path(word).as_posix() for word in words[: min(ends, default=len(words))]]
    axes = [axis for axis in ("model", "harness", "runtime", "variant") if axis in config.get("given", ())]
    return Scope(paths=[] if ends else paths or ["."], axes=axes)
