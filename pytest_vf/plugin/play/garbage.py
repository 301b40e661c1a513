"""Keeps Python's cycle collector off the items, which last the whole run. That saves a third of the CPU."""

import atexit
import gc
from contextlib import ExitStack

import pytest

from pytest_vf.run.garbage import WHILE_PLAYING

_WHILE_COLLECTING = (100_000, 10, 10)
_UNDO = pytest.StashKey[ExitStack]()


def prepare(config: pytest.Config) -> None:
    """Early, so that it is undone after pytest's own last pass."""
    config.add_cleanup(config.stash.setdefault(_UNDO, ExitStack()).close)


def before_collecting(config: pytest.Config) -> None:
    if gc.get_threshold() == _WHILE_COLLECTING:
        return
    undo = config.stash[_UNDO]
    undo.callback(gc.set_threshold, *gc.get_threshold())
    undo.callback(gc.unfreeze)
    atexit.register(gc.freeze)  # Python's last passes promise no finalizer, and would visit every item
    gc.set_threshold(*_WHILE_COLLECTING)


def after_collecting() -> None:
    if gc.get_threshold() == _WHILE_COLLECTING:
        gc.freeze()
        gc.set_threshold(*WHILE_PLAYING)
