"""Comparing rewards."""


def reaches(value: float, target: float) -> bool:
    """Whether `value` is at least `target`, but for the rounding error of a weighted sum of floats."""
    return value >= target - 1e-9 * max(1, abs(target))
