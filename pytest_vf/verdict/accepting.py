"""The baseline that results from accepting a run. What the run did not play stays as the old one has it."""

from collections.abc import Collection, Mapping, Sequence

from pytest_vf.errors import ConfigError
from pytest_vf.records.baseline import Baseline
from pytest_vf.records.ledger import Ledger
from pytest_vf.records.stored import scoring_change
from pytest_vf.records.summary import RewardInputs, ScoredCell, TaskScores, TaskUsage
from pytest_vf.text import count, named
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.further import Played, for_the_suites, is_edited, is_outdated
from pytest_vf.verdict.missing import absent_cells
from pytest_vf.verdict.rollouts import joined

Taken = Mapping[str, TaskScores]
"""By task, the rollouts that go into the baseline."""
_DESCRIPTION = ("tags", "cluster", "file", "marks")


def unfinished_work(cells: Sequence[GatedCell], ledger: Ledger) -> list[str]:
    """Say why a run under `--vf-accept` cannot update its baseline, although it had no error."""
    for gated in cells:
        gap = gated.gap("accept") if gated.cell.stale else None
        if gap:
            return [gap]
    if lacking := [task for _, task in for_the_suites(cells, ledger)]:
        cause = f"The baseline needs more rollouts of {named(lacking)}, and they could not be played."
        return [f"{cause} To accept only those that were, run vf accept."]
    return []


def chosen_by_the_gates(gated: GatedCell, ledger: Ledger) -> Taken:
    """Choose what `pytest --vf-accept` takes: the cases played afresh, and the outdated ones."""
    taken = {}
    for task in gated.cell.scores:
        played = Played.of(gated, task)
        if played.fresh:
            taken[task] = played.fresh.model_copy(update={"xfail": played.own.xfail})
        elif is_outdated(gated, task, played.own, ledger):
            taken[task] = joined(played.own, played.confirming)
    return taken


def as_played(gated: GatedCell, only: Collection[str] | None) -> Taken:
    """Choose what `vf accept` takes: the tasks that `only` names, or else all that lose no rollouts by it.

    A task with fewer rollouts than the baseline's is taken only if it is new, edited or confirmed to differ.
    """
    taken = {}
    for task, own in gated.cell.scores.items():
        if only is not None and task not in only:
            continue
        old = gated.old.scores.get(task) if gated.old else None
        if old is None or len(own.rewards) >= len(old.rewards):
            taken[task] = own
        elif only or is_edited(gated, task, own) or task in gated.other_judges or _is_confirmed(gated, task):
            taken[task] = joined(own, gated.cell.confirming.get(task))
    return taken


def accepted(
    baseline: Baseline,
    cells: Mapping[GatedCell, Taken],
    run: Sequence[ScoredCell],
    ledger: Ledger,
    only: Collection[str] | None = None,
) -> Baseline:
    """Put what is taken of these cells into the baseline, and drop what is gone.

    `run` has all of the run's cells, also those of other baselines. `only` limits the change to some tasks.
    """
    result = {old.cell: old for old in baseline.cells}
    if only is None:
        for old in absent_cells(baseline, run, ledger.scope):
            del result[old.cell]
    for gated, taken in cells.items():
        if gated.old:
            del result[gated.old.cell]
        merged = _merged(gated, taken, only)
        result[merged.cell] = merged
    return Baseline(cells=[cell for cell in result.values() if cell.scores])


def _is_confirmed(gated: GatedCell, task: str) -> bool:
    own, confirming, _ = Played.of(gated, task)
    return any(
        gated.suspects(upwards).examine(task, own, confirming).has_changed for upwards in (False, True)
    )


def _merged(gated: GatedCell, taken: Taken, only: Collection[str] | None) -> ScoredCell:
    """Make a baseline's new cell from the tasks that are taken and the old ones that stay."""
    new = gated.cell
    old = gated.old or new.model_copy(update={"scores": {}})
    gone = {task for task in (*(gated.removed or ()), *new.skipped) if only is None or task in only}
    taken = {task: scores for task, scores in taken.items() if scores.scored and task not in gone}
    kept = {task: scores for task, scores in old.scores.items() if task not in taken and task not in gone}
    # `scorer` also covers constants that the taskset ignores.
    is_other = old.scorer != new.scorer and scoring_change(old, new, old.scores.keys() & new.scores.keys())
    if kept and taken and is_other:
        raise ConfigError(
            f"The baseline of {new.taskset} was scored in another way, so a part cannot be mixed into it. "
            f"Accept a whole run: this one lacks {count(len(kept), 'task')}."
        )
    sources = dict.fromkeys(kept, old) | dict.fromkeys(taken, new)
    for task in kept.keys() & new.scores.keys():
        description = {name: getattr(new.scores[task], name) for name in _DESCRIPTION}
        kept[task] = kept[task].model_copy(update=description)
    head = old if kept else new
    fields = {name: getattr(head, name) for name in ScoredCell.model_fields}
    merged = kept | taken
    fields["scores"] = merged
    fields["task_usage"] = {task: _usage_of(task, source, old, merged) for task, source in sources.items()}
    fields["reward_inputs"] = _inputs_of(sources)
    if kept.keys() <= new.scores.keys():  # the run knows where all of its tasks are
        fields |= {"defined_in": new.defined_in, "marks": new.marks}
    return ScoredCell(**fields)


def _usage_of(task: str, source: ScoredCell, old: ScoredCell, scores: Taken) -> TaskUsage:
    """Choose the usage to store. The old one stays if only its seconds would change the task's line."""
    usage = source.task_usage.get(task, TaskUsage())
    before = old.task_usage.get(task)
    if before is None or task not in old.scores:
        return usage
    return before if _line(old.scores[task], before) == _line(scores[task], usage) else usage


def _line(scores: TaskScores, usage: TaskUsage) -> object:
    """Return what a task's line holds, apart from its seconds."""
    return scores.model_dump(exclude={"named_rewards"}), usage.model_dump(exclude={"seconds", "cached"})


def _inputs_of(sources: Mapping[str, ScoredCell]) -> RewardInputs:
    """Merge the digests of what rewards read. Each task keeps those of the run that scored it."""
    merged: RewardInputs = {}
    for task, source in sources.items():
        for reward, names in source.inputs_of(task).items():
            for name, digest in names.items():
                merged.setdefault(reward, {}).setdefault(name, {})[task] = digest
    return merged
