"""How many failures in a row show that one case has changed, whatever its true pass rate is.

`level` is the chance of a false alarm that one case may have. docs/explanation/statistics.md derives these.
"""

import math
from bisect import bisect_left
from functools import lru_cache

_RATES = 4001
"""How many true pass rates are tried, in even steps from 0 to 1."""


@lru_cache(maxsize=256)
def failures_needed(rollouts: int, level: float, most: int) -> dict[int, int]:
    """Return the streak that shows a break, by how many of its rollouts the case passed in the baseline.

    The best count comes first, and each gets the shortest streak that the ones before leave room for.
    A count that needs a streak of over `most` is absent.
    """
    import numpy as np

    rates = np.linspace(0, 1, _RATES)[1:-1]
    spent = np.zeros_like(rates)  # the chance of a false alarm so far, at each true pass rate
    needed = {}
    for passed in range(rollouts, rollouts // 2, -1):
        ways = math.log(math.comb(rollouts, passed))
        failed = rollouts - passed
        chance = np.exp(ways + passed * np.log(rates) + failed * np.log1p(-rates))
        streak = bisect_left(
            range(most + 1), True, lo=1, key=lambda n: (spent + chance * (1 - rates) ** n).max() <= level
        )
        if streak > most:
            break
        needed[passed] = streak
        spent = spent + chance * (1 - rates) ** streak
    return needed


@lru_cache(maxsize=256)
def low_scores_needed(rollouts: int, level: float, most: int) -> int | None:
    """Return how many scores must all be under the baseline's lowest. By chance, any order is as likely."""
    return next((n for n in range(1, most + 1) if math.comb(rollouts + n, n) * level >= 1), None)


def rollouts_needed(level: float, most: int) -> int:
    """Return the smallest baseline in which `most` failures confirm a case that always passed."""

    def is_enough(rollouts: int) -> bool:
        worst = rollouts / (rollouts + most)
        return bool(worst**rollouts * (1 - worst) ** most <= level)

    return bisect_left(range(10**9), True, lo=1, key=is_enough)
