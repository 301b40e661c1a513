"""Removes the processes, folders and sandboxes that episodes leave, even when pytest is killed.

Run as a program, it waits for its stdin to close, which happens however its parent ends. Until then it is
sent a line whenever a sandbox is made or removed: how many are left, and the call that would remove them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Set
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from secrets import token_hex

TAG = "PYTEST_VF_PROCESS"
"""A variable that every process inherits: owner, runtime and command, joined by dots."""
OWNER = token_hex(6)
FOLDER_PREFIX = f".vf-{OWNER}-"  # pytest does not collect a folder whose name starts with a dot
_lock = threading.RLock()
_process: subprocess.Popen[bytes] | None = None
_sandboxes: Counter[bytes] = Counter()
"""How many sandboxes exist, by the JSON of the call that removes them."""


def ensure_process() -> subprocess.Popen[bytes]:
    """Start the cleanup process, or another one if it has died."""
    global _process
    with _lock:
        if _process is None or _process.poll() is not None:
            if _process and _process.stdin:
                _process.stdin.close()
            _process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, OWNER, tempfile.gettempdir()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            for call in _sandboxes:
                _send_count(_process, call)
        return _process


def count(remove: Callable[..., None], *settings: object, made: bool) -> None:
    """Count a sandbox as made or removed. If any is left at the end, `remove(OWNER, *settings)` is called."""
    call = json.dumps([remove.__module__, remove.__name__, *settings]).encode()
    with _lock:
        process = ensure_process()
        _sandboxes[call] += 1 if made else -1
        _send_count(process, call)


def _send_count(process: subprocess.Popen[bytes], call: bytes) -> None:
    assert process.stdin
    with suppress(OSError):
        os.write(process.stdin.fileno(), b"%d %s\n" % (_sandboxes[call], call))


def kill_tagged(tag: str, groups: Set[int] = frozenset()) -> None:
    """Kill the processes that carry a tag or are in these groups, with their sessions and descendants."""
    from pytest_vf_runtimes import process_trees  # it loads psutil, which a run without commands can spare

    process_trees.kill(TAG, tag, groups)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # tools such as Go make their folders read-only
        subprocess.run(["chmod", "-R", "u+rwx", folder], capture_output=True, check=False)
        shutil.rmtree(folder, ignore_errors=True)


def main(owner: str, temp: str) -> None:
    counts = {}
    for line in sys.stdin:
        number, _, call = line.partition(" ")
        counts[call] = int(number)
    kill_tagged(owner)
    for folder in Path(temp).glob(f".vf-{owner}-*"):
        remove_folder(folder)
    calls = [json.loads(call) for call, number in counts.items() if number > 0]
    if not calls:
        return
    for pause in (0, 2, 10):  # a sandbox may still have been in the making
        time.sleep(pause)
        for module, remove, *settings in calls:
            with suppress(Exception):  # one platform's error must not keep another's sandboxes alive
                getattr(import_module(module), remove)(owner, *settings)


if __name__ == "__main__":
    main(*sys.argv[1:])
