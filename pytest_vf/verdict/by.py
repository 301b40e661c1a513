"""The baseline's test for each reward and each tag, which `gate.by` asks for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pytest_vf.records.summary import Gate, ScoredCell
from pytest_vf.stats.paired import holm_levels
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.mean import NO_CHANGE, on_differences
from pytest_vf.verdict.pairing import Pairing, named_score, span_of

_MAKE_ANOTHER = "Make a new baseline with vf accept."
Parts = Iterator[tuple[str | None, Pairing | str]]
"""Each reward or tag, with its differences or with the reason why it has none."""


def by_parts(gated: GatedCell) -> Iterator[Gate]:
    """Yield a gate for each reward or tag. The cell must be one that can be judged against its baseline."""
    assert gated.old
    assert gated.pairing
    parts = []
    for what in dict.fromkeys(gated.rules.gate.by):
        split = _rewards if what == "reward" else _tags
        parts += [(f"by_{what}", name, found) for name, found in split(gated.old, gated.cell, gated.pairing)]
    samples = [found.sample for _, _, found in parts if isinstance(found, Pairing)]
    levels = iter(holm_levels(samples, gated.level))
    is_repeated = bool(parts) and all(map(gated.repeats_the_baseline, gated.cell.scores))
    for kind, name, found in parts:
        if isinstance(found, str):
            yield gated.gate(kind, "incomplete", found, name=name, excused=[])
            continue
        level = next(levels)
        if is_repeated and not (found.lost or found.gained):
            yield gated.gate(kind, "pass", "Nothing changed.", name=name, excused=[], **NO_CHANGE)
        else:
            yield on_differences(gated, kind, found, level, name=name, excused=[])


def _rewards(old: ScoredCell, new: ScoredCell, pairing: Pairing) -> Parts:
    """Split a pairing by reward. A reward that a task lacks on one side is 0, and an error is its worst."""
    if not any(scores.named_rewards for scores in old.scores.values()):
        yield None, f"The baseline does not hold its tasks' named rewards. {_MAKE_ANOTHER}"
        return
    holders = defaultdict(list)
    for task in pairing.by_task:
        for name in {*old.scores[task].named_rewards, *new.scores[task].named_rewards}:
            holders[name].append(task)
    for name in sorted(holders):
        low, high = new.range_of(name)
        is_penalty = name in new.penalties
        sign = -1 if is_penalty else 1
        worst = high if is_penalty else low
        span = span_of(old.range_of(name), new.range_of(name))
        before = {task: sign * old.scores[task].named_rewards.get(name, 0) for task in holders[name]}
        by_task = {task: sign * named_score(new.scores[task], name, worst) - before[task] for task in before}
        yield name, replace(pairing, by_task=by_task, before=before, span=span)


def _tags(old: ScoredCell, new: ScoredCell, pairing: Pairing) -> Parts:
    """Split a pairing by tag. A task counts under its old tags too, so that removing one hides no drop."""
    if not any(scores.tags for scores in old.scores.values()):
        advice = "Tag the tasks, or set gate.by only for tasksets with tags."
        if any(scores.tags for scores in new.scores.values()):
            advice = _MAKE_ANOTHER
        yield None, f"The baseline holds no tags. {advice}"
        return
    members: dict[str, dict[str, float]] = defaultdict(dict)
    for task, difference in pairing.by_task.items():
        for tag in (*old.scores[task].tags, *new.scores[task].tags):
            members[tag][task] = difference
    yield from ((tag, replace(pairing, by_task=members[tag])) for tag in sorted(members))
