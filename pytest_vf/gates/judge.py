"""From cells and rules to verdicts."""

from collections.abc import Iterator, Sequence

from pytest_vf.gates.baseline import against_baselines
from pytest_vf.gates.by import by_parts
from pytest_vf.gates.cases import on_cases
from pytest_vf.gates.cell import GatedCell
from pytest_vf.gates.limits import against_limits
from pytest_vf.gates.pairing import Pairing
from pytest_vf.records.summary import Gate
from pytest_vf.stats.paired import paired_bounds
from pytest_vf.text import count


def judge(cells: Sequence[GatedCell]) -> list[Gate]:
    with_baseline = [gated for gated in cells if gated.rules.baseline]
    on_means = dict(zip(map(id, with_baseline), against_baselines(with_baseline), strict=True))
    gates: list[Gate] = []
    for gated in cells:
        if on_the_mean := on_means.get(id(gated)):
            gates.append(on_the_mean)
            gates += [on_cases(gated, on_the_mean, len(on_means))] if gated.rules.confirm else []
            if on_the_mean.verdict != "incomplete" and not gated.early:
                gates += by_parts(gated, len(on_means))
        gates += against_limits(gated)
        gates += _against_control(gated, cells) if gated.rules.gate.min_gain is not None else []
    return gates


def problems_of(cells: Sequence[GatedCell], unplayed: int, stop_reason: str | None = None) -> list[str]:
    """What fails a run that has no gate at all."""
    errors = sum(gated.cell.errors for gated in cells if not gated.tolerates_errors)
    return [
        *([f"The run was stopped. {stop_reason}"] if stop_reason else []),
        *([f"{count(errors, 'episode')} ended in an error."] if errors else []),
        *([f"The run left {count(unplayed, 'episode')} unplayed."] if unplayed else []),
    ]


def _against_control(gated: GatedCell, cells: Sequence[GatedCell]) -> Iterator[Gate]:
    """The control is the first cell that differs only in its variant. Its errors count at their best."""
    control, *variants = (other for other in cells if other.cell.cell[:4] == gated.cell.cell[:4])
    limit, (worst, best) = gated.rules.gate.min_gain, gated.cell.reward_range
    assert limit is not None
    if gated is control and variants:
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
        or (None if variants and pairing.by_task else "It has no control to gain on.")
    ):
        yield gated.gate("min_gain", "incomplete", gap, limit=limit)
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
