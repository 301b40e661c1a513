"""From cells and rules to verdicts."""

from collections.abc import Iterator, Sequence

from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.pairing import Pairing
from pytest_vf.records.summary import Gate
from pytest_vf.records.tolerance import reaches
from pytest_vf.stats.paired import paired_bounds


def judge(cells: Sequence[GatedCell]) -> list[Gate]:
    compared = {}
    if with_baseline := [gated for gated in cells if gated.rules.baseline]:
        from pytest_vf.gates.baseline import against_baselines

        compared = dict(zip(map(id, with_baseline), against_baselines(with_baseline), strict=True))
    gates = []
    for gated in cells:
        gates += [compared[id(gated)]] if gated.rules.baseline else []
        gates += _against_limits(gated)
        for floor in gated.floors:
            if (part := gated.part(floor)).unchosen("min_reward") or floor.episodes:
                gates += [gate.model_copy(update={"marker": floor.owner}) for gate in _against_limits(part)]
        gates += _against_control(gated, cells) if gated.rules.gate.min_gain is not None else []
    return gates


def _against_control(gated: GatedCell, cells: Sequence[GatedCell]) -> Iterator[Gate]:
    """The control is the first cell that differs only in its variant. Its errors count at their best."""
    control, *rivals = (other for other in cells if other.cell.cell[:4] == gated.cell.cell[:4])
    limit, (worst, best) = gated.rules.gate.min_gain, gated.cell.reward_range
    assert limit is not None
    if gated is control and rivals:
        return
    hopeful = {
        name: s.model_copy(update={"rewards": [best if r is None else r for r in s.rewards]})
        for name, s in control.cell.scores.items()
    }
    pairing = Pairing.of(control.cell.model_copy(update={"scores": hopeful}), gated.cell, False, worst)
    if (
        gap := gated.gap("min_gain")
        or control.gap("min_gain")
        or gated.unchosen("min_gain")
        or control.unchosen("min_gain")
        or (None if rivals and pairing.by_task else "It has no control to gain on.")
    ):
        yield gated.gate("min_gain", "incomplete", gap, limit=limit)
        return
    level, gain = gated.rules.gate.alpha / len(rivals), float(pairing.differences.mean())
    low, _ = paired_bounds(pairing.differences, pairing.span, level)
    shown = f"The gain over {control.cell.variant} is {gain:+.3f}, and at least {low:+.3f}"
    yield gated.gate(
        "min_gain",
        "pass" if low > limit else "failed",
        f"{shown}; it must be over {limit:g}.",
        value=gain,
        limit=limit,
        alpha=level,
    )


def _against_limits(gated: GatedCell) -> Iterator[Gate]:
    cell, rules, usage = gated.cell, gated.rules, gated.cell.usage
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
        gap = gated.gap(kind) or gated.unchosen(kind)
        if gap or value is None:
            yield gated.gate(kind, "incomplete", gap or f"{name} is unknown.", value=value, limit=limit)
            continue
        is_floor = kind == "min_reward"
        holds = reaches(value, limit) if is_floor else reaches(limit, value)
        worst = ", with errors at their worst," if is_floor and cell.errors else ""
        reason = f"{name}{worst} is {value:.6g}; the {'floor' if is_floor else 'ceiling'} is {limit:g}."
        yield gated.gate(kind, "pass" if holds else "failed", reason, value=value, limit=limit)
