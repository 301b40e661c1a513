"""Plays the same Harbor tasks under Harbor's own runner and under ours."""
