"""How the tests against a baseline share the chance of a false alarm."""

from pytest_vf.config.rules import Rules
from pytest_vf.stats.sequential import EARLY_SHARE


def share_of_alpha(rules: Rules, cells: int) -> float:
    """The level that one cell brings to each kind of test. `cells` counts the run's cells with a baseline.

    The kinds are the test on the mean or the suite, the tests on single cases, and those of `gate.by`.
    """
    kinds = 1 + bool(rules.confirm) + bool(rules.gate.by)
    return rules.gate.alpha * (1 - EARLY_SHARE * rules.early_stop) / kinds / cells


def early_alpha(rules: Rules, cells: int) -> float:
    """The level of one cell's early test."""
    return rules.gate.alpha * EARLY_SHARE / cells
