"""The runtimes that come with pytest-vf."""
