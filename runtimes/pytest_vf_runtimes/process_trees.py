"""Finds and kills all the processes of the host that a command has started."""

import os
import time
from collections import defaultdict
from collections.abc import Set
from contextlib import suppress

import psutil


def kill(variable: str, tag: str, groups: Set[int]) -> None:
    """Kill those that have the tag in this variable or are in these groups, and their descendants."""
    stopped: set[psutil.Process] = set()
    while found := _family(variable, tag, groups) - stopped:
        for process in found:  # stopped first, so that none can fork its way out
            with suppress(psutil.Error):
                process.suspend()
        stopped |= found
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 5
    while any(map(_is_alive, stopped)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _family(variable: str, tag: str, groups: Set[int]) -> set[psutil.Process]:
    """Return the processes in the sessions of the tagged ones and of these groups, with their descendants."""
    sessions: dict[psutil.Process, int] = {}
    children: dict[int, list[psutil.Process]] = defaultdict(list)
    our_sessions = set(groups)  # each command leads a session of the same number as its group
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            sessions[process] = os.getsid(pid)
            children[process.ppid()].append(process)
            its_tag = process.environ().get(variable, "")
            if its_tag == tag or its_tag.startswith(f"{tag}."):
                our_sessions.add(sessions[process])
    our_sessions.discard(os.getsid(0))
    family = [process for process, session in sessions.items() if session in our_sessions]
    for process in family:  # the list grows as it is walked
        family += children.pop(process.pid, [])
    return set(family)
