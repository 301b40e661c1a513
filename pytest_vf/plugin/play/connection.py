"""This process's worker, and its way to the run: in the same process, or over xdist's channel."""

from collections.abc import Callable, Generator, Iterable
from queue import SimpleQueue
from typing import Any

import pytest

from pytest_vf.config.settings import Config
from pytest_vf.episode.job import Job
from pytest_vf.plugin import private
from pytest_vf.plugin.xdist.bridge import channel_of
from pytest_vf.run.background import BackgroundLoop
from pytest_vf.run.messages import Stop, decode, encode
from pytest_vf.run.plan import Plan
from pytest_vf.run.rescore import Rescore
from pytest_vf.run.worker import Worker
from pytest_vf.tasks.taskset import Taskset


class WorkerConnection:
    def __init__(
        self,
        session: pytest.Session,
        jobs: Iterable[Job],
        plan: Plan,
        settings: Config,
        rescore: Rescore | None,
    ) -> None:
        self.plan, self.settings = plan, settings
        self.tasksets: dict[int, Taskset] = {}
        """By cell."""
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        """For pytest's thread: episodes that have ended, functions to call, and None to wake it up."""
        self.is_in_a_further_pass = False
        """If so, every item has been reported, and one that is offered plays only further episodes."""
        self._attach: Callable[[], None] = lambda: None
        channel = channel_of(session.config)
        self.is_remote = channel is not None
        if channel is None:
            from pytest_vf.plugin.controller import Controller

            controller = Controller(session, plan, settings)
            worker = Worker.beside(controller.run, rescore)
            controller.defer, self._attach = self.inbox.put, lambda: controller.attach(worker.receive)
        else:
            worker = Worker(settings, lambda message: channel.send(encode(message)), rescore)
        worker.check(jobs)
        worker.shared.let_through = (pytest.skip.Exception, pytest.exit.Exception)
        worker.errors_may_repeat = True
        worker.on_ending = lambda: self.inbox.put(None)
        self.worker, self.loop = worker, BackgroundLoop()
        if channel:
            private.send_one_at_a_time(channel.gateway)
            channel.setcallback(lambda data: worker.receive(decode(data)), endmarker=encode(Stop()))
            channel.send(("plan", plan.model_dump_json()))
        session.config.pluginmanager.register(self)

    def show_notes(self) -> None:
        """Call this only while no overlapped episode is in flight."""
        while not self.inbox.empty():
            if callable(arrival := self.inbox.get()):
                arrival()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if may_play := not session.testsfailed or session.config.option.continue_on_collection_errors:
            self._attach()
        result = yield
        if may_play:
            self.worker.aggregate(self.tasksets)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        try:
            yield  # pytest tears down what is left, which may need the loop
        finally:
            self.loop.clean_up(self.worker.close(), lambda: self.worker.is_stalled)
            self.loop.close()
