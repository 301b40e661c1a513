"""Brings the model calls that an app makes with its own HTTP clients into the pipeline."""
