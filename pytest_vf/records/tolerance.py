"""Comparing rewards."""


def reaches(value: float, target: float) -> bool:
    """A weighted sum of floats may fall a rounding error short."""
    return value >= target - 1e-9 * max(1, abs(target))
