"""Raises the limit on open files, usually 1,024 or 256, since each episode in flight holds sockets."""

import sys
from contextlib import suppress

_FOR_EACH_EPISODE = 8
_FOR_THE_REST = 256


def make_room_for(episodes: int) -> None:
    if sys.platform == "win32":  # which has no such limit on sockets
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = episodes * _FOR_EACH_EPISODE + _FOR_THE_REST
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a cap of its own below the hard limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
