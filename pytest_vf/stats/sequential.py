"""Bounds that stay valid however often one looks, found by betting against each value of the mean."""

import math
from collections import Counter

from pytest_vf.stats import Floats

EARLY_SHARE = 0.2
"""The part of alpha that early stopping spends. The final test gets the rest."""
_STAKES = (0.03, 0.07, 0.15, 0.3, 0.5, 0.7, 0.9)


class Bet:
    """Bets that the mean is below `claim`. If it is not, the chance of ever winning is at most alpha."""

    def __init__(self, claim: float, span: float) -> None:
        self._claim = claim
        self._span = span
        self._log_wealth = [0.0] * len(_STAKES)

    def add(self, difference: float, times: int = 1) -> None:
        if self._claim < self._span and difference != self._claim:
            gain = (self._claim - difference) / (self._span - self._claim)  # never below -1
            for index, stake in enumerate(_STAKES):
                self._log_wealth[index] += times * math.log1p(gain * stake)

    def has_won(self, alpha: float) -> bool:
        if self._claim >= self._span:
            return True
        best = max(self._log_wealth)
        needed = -math.log(alpha)
        if best < needed:  # then so is the mean over the stakes
            return False
        mean = sum(math.exp(wealth - best) for wealth in self._log_wealth) / len(_STAKES)
        return best + math.log(mean) >= needed


def sequential_bounds(differences: Floats, span: float, alpha: float) -> tuple[float, float]:
    """Return a lower and an upper bound on the mean difference, each one-sided at `alpha`."""
    return -_upper(-differences, span, alpha), _upper(differences, span, alpha)


def _upper(differences: Floats, span: float, alpha: float) -> float:
    """Find, by bisection, the lowest claim against which a bet on these differences wins."""
    low = -span
    high = span
    counts = Counter(differences.tolist())
    for _ in range(50):
        middle = (low + high) / 2
        bet = Bet(middle, span)
        for difference, times in counts.items():
            bet.add(difference, times)
        if bet.has_won(alpha):
            high = middle
        else:
            low = middle
    return high
