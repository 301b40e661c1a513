"""The gates that need no baseline: floors, ceilings, strict tasks and the gain over a control."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from pytest_vf.errors import suggest
from pytest_vf.records.episode import reaches
from pytest_vf.records.summary import CellSummary, Gate
from pytest_vf.stats.paired import paired_bounds
from pytest_vf.text import count, named, one_line
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.pairing import Pairing, named_score


class _Limit(NamedTuple):
    """A floor or a ceiling, and the value that it bounds. A `limit` of None is not set."""

    kind: str
    subject: str
    value: float | None
    limit: float | None
    is_floor: bool = False
    counts_errors: bool = False
    hint: str = ""
    """What to say if the value is unknown."""


def against_limits(gated: GatedCell) -> Iterator[Gate]:
    """Yield a gate for each floor and each ceiling that is set, and one for the strict tasks."""
    yield from _judged(gated, [_floor(gated.cell, gated.rules.min_reward)])
    yield from on_strict_tasks(gated)
    yield from _judged(gated, [*_on_usage(gated), *_on_names(gated)])
    for floor in gated.ledger.floors:
        part = gated.part(floor.tasks, floor.episodes)
        if floor.episodes or part.unchosen("min_reward"):
            for gate in _judged(part, [_floor(part.cell, floor.limit)]):
                gate.marker = floor.owner
                yield gate


def on_strict_tasks(gated: GatedCell) -> Iterator[Gate]:
    """Yield the gate for the tasks that must always be solved, if the cell has any."""
    if strict := _strict_part(gated):
        yield _strictly(strict)


def against_control(gated: GatedCell, cells: Sequence[GatedCell]) -> Iterator[Gate]:
    """Yield a variant's `min_gain` gate. The control is the first cell that differs only in that axis."""
    limit = gated.rules.gate.min_gain
    if limit is None:
        return
    axes = gated.cell.cell._replace(variant=None)
    control, *variants = (other for other in cells if other.cell.cell._replace(variant=None) == axes)
    if gated is control and variants:
        return
    # An error must never add to the gain, so the control's count at their best.
    worst, best = gated.cell.reward_range
    hopeful = _with_errors_at(control.cell, best)
    pairing = Pairing.of(hopeful, gated.cell, allow_changed=False, errors_at=worst)
    gap = gated.gap("min_gain") or control.gap("min_gain")
    gap = gap or gated.unchosen("min_gain") or control.unchosen("min_gain")
    if gap or not (variants and pairing.by_task):
        yield gated.gate("min_gain", "incomplete", gap or "It has no control to gain on.", limit=limit)
        return
    level = gated.rules.gate.alpha / len(variants)
    gain = float(pairing.differences.mean())
    low, _ = paired_bounds(pairing.differences, pairing.span, level, pairing.clusters)
    shown = f"The gain over {control.cell.variant} is {gain:+.3f}, and at least {low:+.3f}"
    yield gated.gate(
        "min_gain",
        "pass" if low > limit else "failed",
        f"{shown}; it must be over {limit:g}.",
        value=gain,
        limit=limit,
        alpha=level,
    )


def _with_errors_at(cell: CellSummary, reward: float) -> CellSummary:
    """Return a copy of a cell in which each error has this reward."""
    scores = {}
    for task, own in cell.scores.items():
        rewards = [reward if one is None else one for one in own.rewards]
        scores[task] = own.model_copy(update={"rewards": rewards})
    return cell.model_copy(update={"scores": scores})


def _strict_part(gated: GatedCell) -> GatedCell | None:
    """Return the part of a cell that must be solved in every episode, if it has one."""
    if gated.rules.strict:
        return gated
    tasks = gated.strict_tasks
    if not tasks:
        return None
    scores = gated.cell.scores
    xfails = {task for task in tasks if task in scores and scores[task].xfail}
    episodes = gated.ledger.strict_episodes - sum(len(scores[task].rewards) for task in xfails)
    part = gated.part(tasks - xfails, episodes)
    if part.cell.episodes or part.cell.missing or part.unchosen("strict"):
        return part
    return None


def _floor(cell: CellSummary, limit: float | None) -> _Limit:
    mean = cell.mean_range[0] if cell.mean_range else None
    return _Limit("min_reward", "The mean", mean, limit, is_floor=True, counts_errors=True)


def _on_usage(gated: GatedCell) -> list[_Limit]:
    cell = gated.cell
    settings = gated.rules.gate
    usage = cell.usage
    per_episode = 1 / max(1, cell.episodes - cell.errors)  # what errors used is charged to the others
    tokens = usage.total_tokens * per_episode if usage else None
    cost = usage.cost * per_episode if usage and usage.cost is not None else None
    return [
        _Limit("max_mean_tokens", "The mean of tokens", tokens, settings.max_mean_tokens),
        _Limit("max_mean_cost", "The mean cost", cost, settings.max_mean_cost),
        _Limit("max_median_latency", "The median latency", cell.latency, settings.max_median_latency),
        _Limit(
            "max_p95_latency", "The 95th percentile of latency", cell.p95_latency, settings.max_p95_latency
        ),
    ]


def _on_names(gated: GatedCell) -> Iterator[_Limit]:
    """Yield the limits under `gate.rewards` and `gate.metrics`."""
    cell = gated.cell
    for section, name, end, limit in gated.rules.gate.bounds():
        is_reward = section == "rewards"
        is_floor = end == "min"
        known: Mapping[str, float | None] = cell.rewards if is_reward else cell.metrics | cell.aggregates
        value = known.get(name)
        if is_reward and name in known:
            value = _with_errors(cell, name, is_floor)
        if not is_reward and name in cell.metrics and name in cell.aggregates:
            value = None
            hint = " A metric and an aggregate both have that name. Rename one."
        elif not is_reward and name.partition(".")[0] in gated.ledger.uncomputed_aggregates:
            value = None
            hint = " A merge computes no aggregate. pytest --vf-resume on the merged run does."
        elif name in known:
            hint = " Its aggregate gave no number, or a test failed before it recorded its label."
        elif not is_reward and name in cell.labels:
            hint = " It is a label, which has no mean."
        else:
            hint = f" No scored episode has it. {suggest(name, known)}"
            hint += f" If it belongs to another taskset, set it under [tool.vf.tasksets.NAME.gate.{section}]."
        subject = f"The {section[:-1]} {one_line(name)}"
        having = cell.counts.get(f"{section}.{name}")
        if having and value is not None:
            subject += f", which {having:,} of {count(cell.episodes - cell.errors, 'scored episode')} have,"
        yield _Limit(f"{section}.{name}.{end}", subject, value, limit, is_floor, is_reward, hint)


def _with_errors(cell: CellSummary, name: str, is_floor: bool) -> float:
    """Return a reward's mean, with each error at the end of its range that is worst for this limit."""
    low, high = cell.range_of(name)
    worst = low if is_floor else high
    tasks = (task for task in cell.scores.values() if name in task.named_rewards or not task.scored)
    return fmean(named_score(task, name, worst) for task in tasks)


def _judged(gated: GatedCell, limits: list[_Limit]) -> Iterator[Gate]:
    for kind, subject, value, limit, is_floor, counts_errors, hint in limits:
        if limit is None:
            continue
        gap = gated.gap(kind) or gated.unchosen(kind)
        if gap or value is None:
            yield gated.gate(
                kind, "incomplete", gap or f"{subject} is unknown.{hint}", value=value, limit=limit
            )
            continue
        holds = reaches(value, limit) if is_floor else reaches(limit, value)
        worst = ", with errors at their worst," if counts_errors and gated.cell.errors else ""
        bound = "floor" if is_floor else "ceiling"
        reason = f"{subject}{worst} is {value:.6g}; the {bound} is {limit:g}."
        yield gated.gate(kind, "pass" if holds else "failed", reason, value=value, limit=limit)


def _strictly(gated: GatedCell) -> Gate:
    cell = gated.cell
    unsolved = cell.episodes - cell.solved - cell.errors
    failed = [task for task, scores in cell.scores.items() if scores.has_unsolved]
    figures = {"value": unsolved, "limit": 0, "failed_tasks": failed}
    if gap := gated.gap("strict") or gated.unchosen("strict"):
        return gated.gate("strict", "incomplete", gap, **figures)
    if unsolved:
        return gated.gate(
            "strict", "failed", f"{count(len(failed), 'strict case')} failed: {named(failed)}.", **figures
        )
    return gated.gate("strict", "pass", f"No strict case failed, of {len(cell.scores):,}.", **figures)
