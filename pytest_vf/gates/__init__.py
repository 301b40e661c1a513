"""Decides whether a run passes. `judge.judge` is the one way in."""
