"""Plays again what a dead worker had in flight. xdist takes a launched episode for a finished one."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pytest

from pytest_vf.plugin.controller import Conductor
from pytest_vf.plugin.xdist.bridge import Recipient
from pytest_vf.records.episode import Episode, Error, TaskRecord
from pytest_vf.records.folder import to_line
from pytest_vf.text import count

_LOSSES_TO_RUN_ALONE = 2
_KILLER = "This episode killed its worker, also when it ran alone."


class CrashRecovery:
    def __init__(self, config: pytest.Config, conductor: Conductor, windows: Mapping[Any, Recipient]) -> None:
        self._config, self._conductor, self._windows = config, conductor, windows
        self._losses: Counter[str] = Counter()

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> bool | None:
        scheduler = self._conductor.scheduler
        running, waiting = scheduler.evict(self._windows[report.node])
        is_episode = crashitem in self._conductor.plan.items
        if is_episode and crashitem not in {*running, *waiting, *scheduler.finished}:
            running = running or [crashitem] * (not waiting)  # with nothing in flight, its setup is to blame
            waiting += [crashitem] * (crashitem not in running)
        killers = [nodeid for nodeid in running if nodeid in scheduler.suspects]
        self._losses.update(running)
        scheduler.suspects.update(name for name in running if self._losses[name] >= _LOSSES_TO_RUN_ALONE)
        again = [nodeid for nodeid in running + waiting if nodeid not in killers]
        with suppress(NotImplementedError):  # under --dist=loadscope they stay missing
            for nodeid in reversed(again):
                sched.mark_test_pending(nodeid)
        for nodeid in killers:
            self._fail(nodeid, report)
        if not is_episode:
            return None
        # xdist logs this report whatever we do, and it blames the item that happened to be offered.
        reason = f"a worker died; {count(len(again), 'episode')} queued again"
        vars(report).update(outcome="skipped", when="setup", longrepr=("", 0, reason), vf_status="requeued")
        return True

    def _fail(self, nodeid: str, crash: Any) -> None:
        plan = self._conductor.plan
        planned = plan.items[nodeid]
        task = TaskRecord(id=planned.task, hash=planned.hash, data={})
        fields = {**plan.cells[planned.cell].cell._asdict(), "error": Error(kind="runner", message=_KILLER)}
        lines = [to_line(Episode(**fields, task=task, rollout=rollout)) for rollout in planned.rollouts]
        location = (nodeid.partition("::")[0], None, nodeid.partition("::")[2])
        report = pytest.TestReport(nodeid, location, {}, "failed", f"runner error: {_KILLER}", "call")
        vars(report).update(node=crash.node, vf_records=lines, vf_status="error")
        self._config.hook.pytest_runtest_logreport(report=report)
