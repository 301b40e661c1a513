"""Hands formulas to `math_program.py`, from any thread."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pytest_vf.errors import Fault, needs_extra

SECONDS = 5
_TOO_SLOW = 1 if sys.platform == "win32" else -signal.SIGPROF
_slots = threading.Semaphore(min(4, os.cpu_count() or 1))
_idle: list["subprocess.Popen[str]"] = []


def compare(reply: str, answer: str) -> tuple[bool, str | None]:
    """Return whether the two are equal, and the answer found in the reply. It may raise `TimeoutError`."""
    if not find_spec("math_verify"):
        raise Fault("task", needs_extra("vf.check.math", "math"), fatal=True)
    with _slots:
        try:
            process = _idle.pop()
        except IndexError:
            process = _start()
        try:
            print(json.dumps([reply, answer]), file=process.stdin, flush=True)
            if not _read(process, ValueError(f"the gold answer {answer!r} takes too long to read")):
                raise ValueError(f"the gold answer {answer!r} is not a formula that math-verify can read")
            is_equal, found = _read(process, TimeoutError())
        except BaseException:
            _end(process)
            raise
        _idle.append(process)
    return is_equal, found


def _start() -> "subprocess.Popen[str]":
    command = [sys.executable, "-P", str(Path(__file__).with_name("math_program.py")), str(SECONDS)]
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes)


def _read(process: "subprocess.Popen[str]", too_slow: Exception) -> Any:
    """Return the process's next line of JSON, or raise `too_slow` if its time limit ended it."""
    assert process.stdout
    if line := process.stdout.readline():
        return json.loads(line)
    code = process.wait()
    if code == _TOO_SLOW:
        raise too_slow
    raise RuntimeError(f"math-verify's process ended with {code}")


def _end(process: "subprocess.Popen[str]") -> None:
    with process:
        process.kill()


@atexit.register
def _end_all() -> None:
    while _idle:
        _end(_idle.pop())
