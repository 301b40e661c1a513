"""Plays again what a dead worker had in flight. xdist takes a launched episode for a finished one."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pytest

from pytest_vf.plugin.controller import Controller
from pytest_vf.plugin.xdist.link import Link
from pytest_vf.records.episode import Episode, Error, TaskRecord
from pytest_vf.records.folder import to_line
from pytest_vf.run.protocol import Ended
from pytest_vf.text import count

_LOSSES_TO_RUN_ALONE = 2
_KILLER = "This episode killed its worker, also when it ran alone."


class CrashRecovery:
    """Queues a dead worker's jobs again. One that is lost twice runs alone, and a third loss is its error."""

    def __init__(self, config: pytest.Config, controller: Controller, links: Mapping[Any, Link]) -> None:
        self._config = config
        self._controller = controller
        self._links = links
        self._losses: Counter[str] = Counter()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if self._controller.run.is_finished(nodeid):
            for link in self._links.values():
                link.taken.pop(nodeid, None)

    def pytest_testnodedown(self, node: Any) -> None:
        if recipient := getattr(self._links[node], "recipient", None):
            self._controller.run.detach(recipient)

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> bool | None:
        run = self._controller.run
        link = self._links[report.node]
        running = [name for name in run.evict(link.recipient) if name in link.taken]
        taken = list(link.taken)
        is_episode = crashitem in self._controller.plan.items
        if is_episode and crashitem not in taken and not run.is_finished(crashitem):
            if all(map(run.is_finished, taken)):  # with nothing in flight, its setup is to blame
                running = [crashitem]
            taken.append(crashitem)
        for killer in run.scheduler.suspects.intersection(running):
            run.receive(link.recipient, Ended(killer, lines=self._error_records(killer)))
        self._losses.update(running)
        run.scheduler.suspects.update(name for name in running if self._losses[name] >= _LOSSES_TO_RUN_ALONE)
        again = [nodeid for nodeid in taken if not run.is_finished(nodeid)]
        with suppress(NotImplementedError):  # under --dist=loadscope they stay missing
            for nodeid in reversed(again):
                sched.mark_test_pending(nodeid)
        for nodeid in taken:
            if status := self._controller.unreported.get(nodeid):
                self._report(nodeid, status, report.node)
        link.taken.clear()
        if not is_episode:
            return None
        # xdist logs this report whatever we do, and it blames the item that its worker happened to be at.
        reason = f"a worker died; {count(len(again), 'episode')} queued again"
        vars(report).update(outcome="skipped", when="setup", longrepr=("", 0, reason), vf_status="requeued")
        return True

    def _error_records(self, nodeid: str) -> tuple[str, ...]:
        plan = self._controller.plan
        planned = plan.items[nodeid]
        task = TaskRecord(id=planned.task, hash=planned.hash, data={})
        fields = {**plan.cells[planned.cell].cell._asdict(), "error": Error(kind="runner", message=_KILLER)}
        return tuple(to_line(Episode(**fields, task=task, rollout=rollout)) for rollout in planned.rollouts)

    def _report(self, nodeid: str, status: str, node: Any) -> None:
        """Report an episode that is stored, and that its worker did not live to report."""
        location = (nodeid.partition("::")[0], None, nodeid.partition("::")[2])
        report = pytest.TestReport(nodeid, location, {}, "passed", None, "call", node=node, vf_status=status)
        if status == "error":
            report.outcome = "failed"
            report.longrepr = f"runner error: {_KILLER}"
        plan = self._controller.plan
        is_test = plan.cells[plan.items[nodeid].cell].is_eval_test
        if is_test and status == "unsolved" and nodeid not in self._controller.run.measured:
            report.outcome = "failed"
            report.longrepr = "The test failed, and its worker died before reporting why."
        self._config.hook.pytest_runtest_logreport(report=report)
        self._config.hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
