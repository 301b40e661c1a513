"""Pay for shifts, each shorter than a day."""

from clock import minutes


def length(start, end):
    return abs(minutes(end) - minutes(start))


def pay(shifts, cents_per_minute):
    return sum(length(start, end) for start, end in shifts) * cents_per_minute
