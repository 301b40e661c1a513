"""Seeded pairs of simulated models, judged by the gate's own statistics."""

from collections import Counter

import numpy as np

from pytest_vf.stats.paired import paired_bounds
from pytest_vf.stats.sequential import EARLY_SHARE, Bet

ALPHA, MARGIN = 0.05, 0.02


def verdicts(tasks, rollouts, *, continuous=False, drop=0.0, early=False, trials=1000):
    """The share of each verdict. Tasks' pass rates come from Beta(1.6, 0.4), whose mean is 0.8."""
    random = np.random.default_rng([tasks, rollouts, continuous])
    rates = random.beta(1.6, 0.4, (trials, tasks, 1)).clip(1e-6, 1 - 1e-6)

    def scores(means):
        shape = (trials, tasks, rollouts)
        drawn = random.beta(4 * means, 4 * (1 - means), shape) if continuous else random.random(shape) < means
        return drawn.mean(axis=2)

    differences = scores(rates * (1 - drop / 0.8)) - scores(rates)
    counts = Counter((early and _early(row)) or _final(row, early) for row in differences)
    return {name: counts[name] / trials for name in ("regressed", "pass", "inconclusive")}


def _early(differences):
    on_drop, on_no_drop = Bet(0, 1), Bet(MARGIN, 1)
    for difference in differences[:-1, None]:
        on_drop.add(difference)
        on_no_drop.add(-difference)
        if on_no_drop.has_won(ALPHA * EARLY_SHARE):
            return "pass"
        if on_drop.has_won(ALPHA * EARLY_SHARE):
            return "regressed"
    return None


def _final(differences, early):
    low, high = paired_bounds(differences, 1, ALPHA * (1 - EARLY_SHARE * early))
    return "pass" if low > -MARGIN else "regressed" if high < 0 else "inconclusive"
