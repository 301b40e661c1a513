"""Plays an eval test's episode around pytest's stock protocol, so that fixtures and plugins work as ever."""

from collections.abc import Generator
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import pytest

from pytest_vf.episode.cases import CaseEpisode
from pytest_vf.episode.job import Job
from pytest_vf.episode.play import Outcome
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.eval_marker import marker_of
from pytest_vf.plugin.eval_fixtures import EPISODE
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.plugin.play.eval_outcome import EvalOutcome
from pytest_vf.plugin.play.groups import Group
from pytest_vf.plugin.play.held import HeldReports
from pytest_vf.run.messages import Confirmation


@dataclass(eq=False)
class OpenTest:
    episode: CaseEpisode
    held: Future[Outcome | None]
    """Done once the run has the episode's record."""
    outcome: EvalOutcome | None = None
    """Set when pytest begins the attempt that it will report."""


class InlineRunner:
    """An overlapped test passes through here too, when its result is reported."""

    def __init__(
        self, config: pytest.Config, jobs: dict[pytest.Item, Job], connection: WorkerConnection
    ) -> None:
        self.markers = {item: marker_of(item) for item in jobs}
        self._jobs, self._connection = jobs, connection
        self._open: dict[pytest.Item, OpenTest] = {}
        self._scored: set[pytest.Item] = set()
        config.pluginmanager.register(self)

    def open(self, item: pytest.Item, confirming: Confirmation | None = None) -> CaseEpisode:
        """Ask for a slot, for its own episode or a `confirming` one. `opened` says whether it got one."""
        link, name = self._connection, item.nodeid
        job = self._jobs[item]
        if confirming:
            job = job.again(confirming.rollouts, confirming.first_fresh)
        episode = item.stash[EPISODE] = CaseEpisode(
            link.worker.shared, is_alone=not self.markers[item].overlap
        )
        # A rerun plugin may repeat a wrong answer. The first score stands, so the run stores no other.
        is_repeat = item in self._scored and not confirming
        ticket = link.worker.ask(name + " again" * is_repeat, link.plan.items[name].cell, job)
        held = link.loop.submit(link.worker.in_slot(ticket, episode.hold))
        held.add_done_callback(lambda _: None if episode.opened.done() else episode.opened.set_result(False))
        self._open[item] = OpenTest(episode, held)
        return episode

    def cancel(self, item: pytest.Item) -> None:
        if test := self._open.pop(item, None):
            del item.stash[EPISODE]
            if test.episode.opened.done() and test.episode.opened.result():
                test.episode.capture.close()
            test.held.cancel()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if item not in self._jobs or self.markers[item].overlap:
            return None
        tear_down = partial(private.tear_down_for, item.session, nextitem)
        held = None
        if item.nodeid in self._connection.worker.watched:
            held, failure = self._play_and_confirm(item)
        elif self._has_slot(item):
            return None
        if held:
            held.log(failure, tear_down)
        else:
            tear_down()  # it is left for a resume, or was reported in the first pass
        return True

    def _play_and_confirm(self, item: Any) -> tuple[HeldReports | None, str | None]:
        """pytest's protocol would report the first attempt at once, and tear wider fixtures down after it."""
        link, held = self._connection, None
        stand_in = Group.from_parent(item.parent, name="group")

        def play(confirming: Confirmation | None = None) -> HeldReports | None:
            if not self._has_slot(item, confirming):
                return None
            private.restart_timeout(item)
            return self.run_unreported(item, stand_in)

        if not link.is_in_a_further_pass:
            for _ in range(1 + private.reruns_of(item)):  # since the rerun plugin does not see this item
                if not (held := play()):
                    return None, None
                if not held.is_error:
                    break
        while (answer := link.worker.ask_to_confirm(item.nodeid).result()).rollouts:
            play(answer)
        return held, answer.failure

    def run_unreported(self, item: pytest.Item, stand_in: Group) -> HeldReports:
        """Call `begin_attempt` first. Only the item's own fixtures are torn down."""
        outcome = self._open[item].outcome
        assert outcome
        return HeldReports(item, private.run_unreported(item, stand_in), outcome)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if item in self._jobs and item not in self._open and not self._has_slot(item):
            pytest.skip("the run has stopped")  # before a rerun
        with self._applied(item):
            yield

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with self._applied(item):
            yield

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        with self._applied(item):
            yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, Any]:
        report = yield
        if (test := self._open.get(item)) and test.outcome:
            test.episode.seconds = test.episode.seconds or (call.duration if call.when == "call" else 0)
            if call.when == "teardown":
                test.episode.capture.check_callers()
                test.episode.capture.close()
            test.outcome.take_in(item, report, call)
            if call.when == "teardown":
                self._finish(item, test)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        for item in list(self._open):
            self.cancel(item)

    def begin_attempt(self, item: pytest.Item) -> None:
        test = self._open[item]
        is_measured = item.nodeid in self._connection.worker.measured
        test.outcome = EvalOutcome(test.episode, self.markers[item].wrong, is_measured)

    def _has_slot(self, item: pytest.Item, confirming: Confirmation | None = None) -> bool:
        if self.open(item, confirming).opened.result():
            self.begin_attempt(item)
            return True
        self.cancel(item)
        return False

    def _applied(self, item: pytest.Item) -> AbstractContextManager[None]:
        return self._open[item].episode.capture.applied() if item in self._open else nullcontext()

    def _finish(self, item: pytest.Item, test: OpenTest) -> None:
        assert test.outcome
        test.episode.end(test.outcome.ending)
        if (outcome := test.held.result()) and outcome.is_scored:
            self._scored.add(item)
        del self._open[item], item.stash[EPISODE]
        if not self.markers[item].overlap:
            self._connection.show_notes()
