"""Makes Python's cycle collector run less often while we import and play, to save CPU."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

WHILE_PLAYING = (50_000, 2, 2)  # full passes must still come, for the traces that an exception holds


@contextmanager
def fewer_collections() -> Iterator[None]:
    """A caller that has already made them rarer, or turned them off, keeps its setting."""
    before = gc.get_threshold()
    if not 0 < before[0] < WHILE_PLAYING[0]:
        yield
        return
    gc.set_threshold(*WHILE_PLAYING)
    try:
        yield
    finally:
        gc.set_threshold(*before)
