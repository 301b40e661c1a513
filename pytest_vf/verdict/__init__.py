"""Decides whether a run passes, with no I/O and no pytest. `decide.decide` is the one way to a verdict."""
