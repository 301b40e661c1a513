"""Unbiased estimates of pass@k and pass^k from each task's counts of scored and solved rollouts."""

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


def pass_all(scored: Counts, solved: Counts) -> dict[int, float]:
    """By k, the chance that k rollouts are all solved, over the tasks that have k scored ones."""
    rates = {}
    chance = np.ones(len(scored))
    for k in range(1, int(scored.max(initial=0)) + 1):
        chance *= np.maximum(solved - k + 1, 0) / np.maximum(scored - k + 1, 1)
        rates[k] = float(chance[scored >= k].mean())
    return rates


def pass_at(scored: Counts, solved: Counts) -> dict[int, float]:
    """By k, the chance that at least one of k rollouts is solved."""
    rates = {k: 1 - all_unsolved for k, all_unsolved in pass_all(scored, scored - solved).items()}
    return rates | {k: rate for k, rate in pass_all(scored, solved).items() if k == 1}  # free of rounding
