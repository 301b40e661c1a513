"""Keeps model replies by request, in files that are meant to be committed."""
