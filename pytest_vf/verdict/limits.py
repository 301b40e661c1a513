"""Floors, ceilings and strict tasks: the gates that need nothing to compare with."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from pytest_vf.errors import suggest
from pytest_vf.records.summary import CellSummary, Gate
from pytest_vf.records.tolerance import reaches
from pytest_vf.text import count, named, one_line
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.pairing import named_score


class _Limit(NamedTuple):
    kind: str
    subject: str
    value: float | None
    limit: float | None
    is_floor: bool = False
    counts_errors: bool = False
    hint: str = ""
    """For a value that is unknown."""


def against_limits(gated: GatedCell) -> Iterator[Gate]:
    rules = gated.rules
    yield from _judged(gated, [_floor(gated.cell, rules.min_reward)])
    if rules.strict:
        yield _strictly(gated)
    elif tasks := gated.strict_tasks:
        xfails = {task: len(s.rewards) for task, s in gated.cell.scores.items() if s.xfail and task in tasks}
        part = gated.part(tasks - xfails.keys(), gated.ledger.strict_episodes - sum(xfails.values()))
        yield from (
            [_strictly(part)] if part.cell.episodes or part.cell.missing or part.unchosen("strict") else []
        )
    yield from _judged(gated, [*_on_usage(gated), *_on_names(gated)])
    for floor in gated.ledger.floors:
        if (part := gated.part(floor.tasks, floor.episodes)).unchosen("min_reward") or floor.episodes:
            gates = _judged(part, [_floor(part.cell, floor.limit)])
            yield from (gate.model_copy(update={"marker": floor.owner}) for gate in gates)


def _floor(cell: CellSummary, limit: float | None) -> _Limit:
    return _Limit("min_reward", "The mean", cell.mean_range and cell.mean_range[0], limit, True, True)


def _on_usage(gated: GatedCell) -> list[_Limit]:
    cell, settings, usage = gated.cell, gated.rules.gate, gated.cell.usage
    per_episode = 1 / max(1, cell.episodes - cell.errors)  # what errors used is charged to the others
    tokens = (usage.input_tokens + usage.output_tokens) * per_episode if usage else None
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
    cell = gated.cell
    for section, name, end, limit in gated.rules.gate.bounds():
        is_reward, is_floor = section == "rewards", end == "min"
        known: Mapping[str, float | None] = cell.rewards if is_reward else cell.metrics | cell.aggregates
        value = _with_errors(cell, name, is_floor) if is_reward and name in known else known.get(name)
        if not is_reward and name in cell.metrics and name in cell.aggregates:
            value = None
            hint = " A metric and an aggregate both have that name. Rename one."
        elif name in known:
            hint = " Its aggregate gave no number, or a test failed before it recorded its label."
        elif not is_reward and name in cell.labels:
            hint = " It is a label, which has no mean."
        else:
            hint = f" No scored episode has it. {suggest(name, known)}"
            hint += f" If it belongs to another taskset, set it under [tool.vf.tasksets.NAME.gate.{section}]."
        subject = f"The {section[:-1]} {one_line(name)}"
        if (having := cell.counts.get(f"{section}.{name}")) and value is not None:
            subject += f", which {having:,} of {count(cell.episodes - cell.errors, 'scored episode')} have,"
        yield _Limit(f"{section}.{name}.{end}", subject, value, limit, is_floor, is_reward, hint)


def _with_errors(cell: CellSummary, name: str, is_floor: bool) -> float:
    worst = cell.reward_ranges.get(name, (0, 1))[0 if is_floor else 1]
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
        reason = f"{subject}{worst} is {value:.6g}; the {'floor' if is_floor else 'ceiling'} is {limit:g}."
        yield gated.gate(kind, "pass" if holds else "failed", reason, value=value, limit=limit)


def _strictly(gated: GatedCell) -> Gate:
    cell = gated.cell
    unsolved = cell.episodes - cell.solved - cell.errors
    failed = [t for t, s in cell.scores.items() if s.has_unsolved]
    figures = {"value": unsolved, "limit": 0, "failed_tasks": failed}
    if gap := gated.gap("strict") or gated.unchosen("strict"):
        return gated.gate("strict", "incomplete", gap, **figures)
    if unsolved:
        return gated.gate(
            "strict", "failed", f"{count(len(failed), 'strict case')} failed: {named(failed)}.", **figures
        )
    return gated.gate("strict", "pass", f"No strict case failed, of {len(cell.scores):,}.", **figures)
