"""Plays the collected items."""
