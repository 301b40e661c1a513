"""The names by which parts of the plugin find each other in pytest's plugin manager and its stash."""

from contextlib import ExitStack

import pytest

CONTROLLER = "vf-controller"
NO_EPISODES = "vf-no-episodes"
LAST_CLEANUP = pytest.StashKey[ExitStack]()
"""What is undone after pytest's own clean-up, which ends with a pass of the cycle collector."""
