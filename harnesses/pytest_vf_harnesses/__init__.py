"""The harnesses that come with pytest-vf, one module each."""
