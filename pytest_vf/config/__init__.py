"""Typed settings and their sources."""
