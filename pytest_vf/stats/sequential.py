"""Bounds that stay valid however often one looks, found by betting against each value of the mean."""

import numpy as np

from pytest_vf.stats import Floats

EARLY_SHARE = 0.2
"""The part of alpha that early stopping spends. The final test gets the rest."""
_STAKES = np.array([0.03, 0.07, 0.15, 0.3, 0.5, 0.7, 0.9])


class Bet:
    """Bets that the mean is below `claim`. If it is not, the chance of ever winning is at most alpha."""

    def __init__(self, claim: float, span: float) -> None:
        self._claim, self._span = claim, span
        self._log_wealth = np.zeros(len(_STAKES))

    def add(self, differences: Floats) -> None:
        if self._claim < self._span:
            gains = (self._claim - differences) / (self._span - self._claim)  # never below -1
            self._log_wealth += np.log1p(np.outer(gains, _STAKES)).sum(axis=0)

    def has_won(self, alpha: float) -> bool:
        return self._claim >= self._span or bool(
            np.logaddexp.reduce(self._log_wealth) >= np.log(len(_STAKES) / alpha)
        )


def sequential_bounds(differences: Floats, span: float, alpha: float) -> tuple[float, float]:
    """A lower and an upper bound, each one-sided at `alpha`."""
    return -_upper(-differences, span, alpha), _upper(differences, span, alpha)


def _upper(differences: Floats, span: float, alpha: float) -> float:
    low, high = -span, span
    for _ in range(50):
        bet = Bet(middle := (low + high) / 2, span)
        bet.add(differences)
        low, high = (low, middle) if bet.has_won(alpha) else (middle, high)
    return high
