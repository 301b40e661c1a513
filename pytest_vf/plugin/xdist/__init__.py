"""Carries a run over the workers of pytest-xdist."""
