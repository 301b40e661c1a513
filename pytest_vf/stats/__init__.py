"""Intervals and pass rates: pure functions over numpy arrays."""
