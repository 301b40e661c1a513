"""Makes Python's cycle collector run less often while we import, collect and play.

Tasks and items last the whole run, so each pass over them is wasted. Every setting is put back afterwards.
"""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

WHILE_PLAYING = (100_000, 2, 2)
"""A few hundred episodes in flight start no pass. Full ones still come, for traces that exceptions hold."""
_WHILE_MAKING_ITEMS = (100_000, 10, 10)


@contextmanager
def fewer_collections() -> Iterator[None]:
    """Collect seldom in this block. A caller that has made it rarer still, or turned it off, keeps that."""
    before = gc.get_threshold()
    if not 0 < before[0] < WHILE_PLAYING[0]:
        yield
        return
    gc.set_threshold(*WHILE_PLAYING)
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def importing() -> Iterator[None]:
    """Collect nothing in this block, and treat what its imports have made as old."""
    if not gc.isenabled():
        yield
        return
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():
            # This moves every object to the oldest generation, which would otherwise take two passes.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


def before_making_items(undo: ExitStack) -> None:
    """Collect hardly at all from now on, until `after_making_items`. Closing `undo` reverts both."""
    if gc.get_threshold() == _WHILE_MAKING_ITEMS:
        return
    undo.callback(gc.set_threshold, *gc.get_threshold())
    undo.callback(gc.unfreeze)
    atexit.register(gc.freeze)  # Python's last passes promise no finalizer, and would visit every item
    gc.set_threshold(*_WHILE_MAKING_ITEMS)


def after_making_items() -> None:
    """Keep the collector off all that exists now."""
    if gc.get_threshold() == _WHILE_MAKING_ITEMS:
        gc.freeze()
        gc.set_threshold(*WHILE_PLAYING)
