"""The labels of a remote sandbox, which say whose it is and whether its runner is still there."""

import hashlib
import os
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from pytest_vf_runtimes import cleanup

MARK = {"made-by": "pytest-vf"}
OWNER = "pytest-vf-owner"
_RUN = "pytest-vf-run"
_RUNNER = "pytest-vf-runner"


def labels_for(run_name: str) -> dict[str, str]:
    """Return the labels of a new sandbox. The values keep to Kubernetes' rules, the strictest."""
    run = re.sub(r"[^A-Za-z0-9._-]+", "-", run_name)[-63:].strip("._-") or "unnamed"
    return MARK | {_RUN: run, OWNER: cleanup.OWNER, _RUNNER: f"{_machine()}-{os.getpid()}"}


@dataclass(frozen=True)
class Listed:
    """A sandbox that a platform lists."""

    id: str
    labels: Mapping[str, str]
    has_ended: bool = False

    @property
    def is_ours(self) -> bool:
        return MARK.items() <= self.labels.items()

    @property
    def is_left_over(self) -> bool:
        """Whether it has ended or its runner is gone. We can know that only of a runner on this machine."""
        if self.has_ended:
            return True
        machine, _, pid = self.labels.get(_RUNNER, "").partition("-")
        return machine == _machine() and pid.isdigit() and not _is_running(int(pid))

    def __str__(self) -> str:
        state = "left over" if self.is_left_over else "in use, or left by another machine"
        return f"{self.id} of the run {self.labels.get(_RUN, 'unnamed')}: {state}"


def _is_running(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return False


@cache
def _machine() -> str:
    """Return a name for the place where our process ids hold. CI machines often share a host name."""
    parts = [platform.node()]
    with suppress(OSError):
        parts += [
            Path("/proc/sys/kernel/random/boot_id").read_text(),
            str(Path("/proc/self/ns/pid").readlink()),
        ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
