"""From cells and rules to verdicts."""

from collections.abc import Iterator, Sequence

from pytest_vf.records.summary import Gate
from pytest_vf.records.tolerance import reaches
from pytest_vf.report.case import Case
from pytest_vf.report.pairing import Pairing
from pytest_vf.stats.paired import paired_bounds


def judge(cases: Sequence[Case]) -> list[Gate]:
    compared = {}
    if with_baseline := [case for case in cases if case.rules.baseline]:
        from pytest_vf.report.baseline import against_baselines

        compared = dict(zip(map(id, with_baseline), against_baselines(with_baseline), strict=True))
    gates = []
    for case in cases:
        gates += [compared[id(case)]] if case.rules.baseline else []
        gates += _against_limits(case)
        gates += _against_control(case, cases) if case.rules.gate.min_gain is not None else []
    return gates


def _against_control(case: Case, cases: Sequence[Case]) -> Iterator[Gate]:
    """The control is the first cell that differs only in its variant. Its errors count at their best."""
    control, *rivals = (other for other in cases if other.cell.cell[:4] == case.cell.cell[:4])
    limit, (worst, best) = case.rules.gate.min_gain, case.cell.reward_range
    assert limit is not None
    if case is control and rivals:
        return
    hopeful = {
        name: s.model_copy(update={"rewards": [best if r is None else r for r in s.rewards]})
        for name, s in control.cell.scores.items()
    }
    pairing = Pairing.of(control.cell.model_copy(update={"scores": hopeful}), case.cell, False, worst)
    if (
        gap := case.gap
        or control.gap
        or case.unchosen
        or (None if rivals and pairing.by_task else "It has no control to gain on.")
    ):
        yield case.gate("min_gain", "incomplete", gap, limit=limit)
        return
    level, gain = case.rules.gate.alpha / len(rivals), float(pairing.differences.mean())
    low, _ = paired_bounds(pairing.differences, pairing.span, level)
    shown = f"The gain over {control.cell.variant} is {gain:+.3f}, and at least {low:+.3f}"
    yield case.gate(
        "min_gain",
        "pass" if low > limit else "failed",
        f"{shown}; it must be over {limit:g}.",
        value=gain,
        limit=limit,
        alpha=level,
    )


def _against_limits(case: Case) -> Iterator[Gate]:
    cell, rules, usage = case.cell, case.rules, case.cell.usage
    per_episode = 1 / max(1, cell.episodes - cell.errors)  # what errors used is charged to the others
    tokens = (usage.input_tokens + usage.output_tokens) * per_episode if usage else None
    cost = usage.cost * per_episode if usage and usage.cost is not None else None
    unsolved = cell.episodes - cell.solved - cell.errors
    limits = [
        ("min_reward", "The mean", cell.mean_range and cell.mean_range[0], rules.min_reward),
        ("strict", "The count of unsolved episodes", unsolved, 0 if rules.strict else None),
        ("max_mean_tokens", "The mean of tokens", tokens, rules.gate.max_mean_tokens),
        ("max_mean_cost", "The mean cost", cost, rules.gate.max_mean_cost),
        ("max_median_latency", "The median latency", cell.latency, rules.gate.max_median_latency),
    ]
    for kind, name, value, limit in limits:
        if limit is None:
            continue
        gap = case.gap or (case.unchosen if kind != "strict" else None)
        if gap or value is None:
            yield case.gate(kind, "incomplete", gap or f"{name} is unknown.", value=value, limit=limit)
            continue
        is_floor = kind == "min_reward"
        holds = reaches(value, limit) if is_floor else reaches(limit, value)
        worst = ", with errors at their worst," if is_floor and cell.errors else ""
        reason = f"{name}{worst} is {value:.6g}; the {'floor' if is_floor else 'ceiling'} is {limit:g}."
        yield case.gate(kind, "pass" if holds else "failed", reason, value=value, limit=limit)
