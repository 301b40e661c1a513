"""How a cell differs from its baseline, and whether the two can be compared at all."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from pytest_vf.records.episode import reaches
from pytest_vf.records.migrate import grading_rules_of
from pytest_vf.records.summary import Range, ScoredCell, TaskScores
from pytest_vf.text import count, named
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.coverage import tasks_expected
from pytest_vf.verdict.pairing import digest_of, models_changed, task_score
from pytest_vf.verdict.snapshot import unaccepted

_HOW_TO_ACCEPT = "If tasks were changed or removed on purpose, make a new baseline with vf accept."


def obstacle_of(gated: GatedCell) -> str | None:
    """Say why the cell cannot be judged against its baseline, if it cannot."""
    if gap := gated.gap("baseline") or gated.unchosen("baseline"):
        return gap
    if gated.old is None:
        return None if gated.is_a_new_file else "No cell of the baseline pairs with this."
    if gated.other_judges:
        models = sorted({model for models in gated.other_judges.values() for model in models})
        return (
            f"The judge or simulated user of {count(len(gated.other_judges), 'case')} is now "
            f"{named(models)}, which had no part in the baseline, so the scores cannot be compared. "
            "Make a new baseline with --vf-accept. "
            "If the change cannot affect a score, add --vf-set=gate.allow_other_scorer=true."
        )
    if gated.cell.is_eval_test:  # each case that does not pair is judged by itself
        return None
    if gated.is_a_shard:  # whether enough tasks pair shows only in the whole run
        return None
    if not gated.paired:
        return f"No task pairs with one of the baseline. {_HOW_TO_ACCEPT}"
    whole = tasks_expected(gated.old.scores, gated.cell.scores, gated.removed)
    coverage = gated.rules.gate.min_coverage
    # The coverage of an early test was checked before it was allowed to decide.
    if gated.counted_early is None and not reaches(len(gated.paired), coverage * whole):
        share = f"Only {len(gated.paired):,} of the baseline's {count(round(whole), 'task')} pair"
        return f"{share}, and gate.min_coverage is {coverage:g}. {_HOW_TO_ACCEPT}"
    return None


def differences_of(gated: GatedCell) -> dict[str, Any]:
    """Return the fields of a gate that say what differs. Old and new figures cover the same tasks."""
    old = gated.old
    cell = gated.cell
    new = {
        task: task_score(scores.rewards, None)
        for task, scores in cell.scores.items()
        if not old or task not in old.scores
    }
    fields: dict[str, Any] = {"paired": len(gated.paired), "new_tasks": list(new), "new_results": new}
    if old is None or gated.pairing is None:
        return fields
    shortfall = unaccepted(gated)
    fields |= gated.pairing.gate_fields()
    return fields | {
        "changed_tasks": gated.pairing.changed,
        "removed_tasks": gated.removed,
        "skipped_tasks": shortfall.skipped,
        "xfail_tasks": shortfall.xfail,
        "reward_changes": reward_changes(old, cell, list(gated.paired)),
        "models": models_changed(old, cell, gated.paired),
        "by_total_only": gated.confirms and any(_has_only_means(old.scores[task]) for task in gated.paired),
        "other_rules": cell.grading_rules is not None and grading_rules_of(old) != cell.grading_rules,
        "baseline_digest": digest_of(old),
    }


def reward_changes(old: ScoredCell, new: ScoredCell, tasks: list[str]) -> dict[str, Range]:
    """Return each reward's old and new mean, over those of these tasks that have it on either side."""
    pairs = defaultdict(list)
    for task in tasks:
        before = old.scores[task].named_rewards
        after = new.scores[task].named_rewards
        if before and after:  # a task with no named rewards on one side says nothing about them
            for name in {*before, *after}:
                pairs[name].append((before.get(name, 0), after.get(name, 0)))
    return {
        name: (fmean(before for before, _ in pairs[name]), fmean(after for _, after in pairs[name]))
        for name in sorted(pairs)
    }


def _has_only_means(scores: TaskScores) -> bool:
    """Whether a task has several named rewards, and lacks their scores in each rollout."""
    return scores.named_rollouts is None and len(scores.named_rewards) > 1
