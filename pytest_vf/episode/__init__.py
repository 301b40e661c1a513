"""Plays and scores one task, with no pytest in it."""
