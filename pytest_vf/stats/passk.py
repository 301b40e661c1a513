"""Unbiased estimates of pass@k and pass^k from each task's counts of scored and solved rollouts."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

Counts = Sequence[tuple[int, int]]


def pass_all(tasks: Counts) -> dict[int, float]:
    """By k, the chance that k rollouts are all solved, over the tasks that have k scored ones."""
    expected: dict[int, list[float]] = defaultdict(list)
    eligible: Counter[int] = Counter()
    for (scored, solved), alike in Counter(tasks).items():
        chance = 1.0
        for k in range(1, scored + 1):
            chance *= max(solved - k + 1, 0) / (scored - k + 1)
            expected[k].append(chance * alike)
            eligible[k] += alike
    return {k: math.fsum(terms) / eligible[k] for k, terms in expected.items()}


def pass_at(tasks: Counts) -> dict[int, float]:
    """By k, the chance that at least one of k rollouts is solved."""
    all_unsolved = pass_all([(scored, scored - solved) for scored, solved in tasks])
    rates = {k: 1 - chance for k, chance in all_unsolved.items()}
    return rates | {k: rate for k, rate in pass_all(tasks).items() if k == 1}  # free of rounding
