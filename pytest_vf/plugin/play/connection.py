"""This process's worker, and its way to the run: in the same process, or over xdist's channel."""

import asyncio
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from queue import SimpleQueue
from typing import Any, TypeVar

import pytest

from pytest_vf.config.settings import Config
from pytest_vf.episode.job import Job
from pytest_vf.errors import Fault
from pytest_vf.interception.meter import Abandoned
from pytest_vf.plugin import private
from pytest_vf.plugin.collect.import_calls import ImportCalls
from pytest_vf.plugin.xdist.bridge import channel_of
from pytest_vf.run.background import BackgroundLoop
from pytest_vf.run.plan import Plan
from pytest_vf.run.protocol import Stop, decode, encode
from pytest_vf.run.rescored_run import Rescore
from pytest_vf.run.worker import Worker
from pytest_vf.tasks.taskset import Taskset

T = TypeVar("T")


class WorkerConnection:
    """Holds the worker, the event loop that it plays on, and the inbox of pytest's thread."""

    def __init__(
        self,
        session: pytest.Session,
        jobs: Iterable[Job],
        plan: Plan,
        settings: Config,
        rescore: Rescore | None,
        tasksets: dict[int, Taskset],
    ) -> None:
        """`tasksets` are by the number of their cell."""
        self.plan = plan
        self.settings = settings
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        """Work for pytest's thread: items that have ended, functions to call, and None to wake it up."""
        self.is_in_a_further_pass = False
        """If so, every item has been reported, and one that comes again plays only further episodes."""
        self.spoilt_fixtures: dict[object, Fault | Abandoned] = {}
        """Each live fixture in whose setup a model call failed. No eval test gets a score meanwhile."""
        self._tasksets = tasksets
        self._attach: Callable[[], None] = lambda: None
        channel = channel_of(session.config)
        self.is_remote = channel is not None
        self._position = private.WorkerPosition(session) if channel else None
        if channel is None:
            from pytest_vf.plugin.controller import Controller

            controller = Controller(session, plan, settings, defer=self.inbox.put)
            self.worker = Worker.in_process_of(controller.run, rescore)
            self._attach = lambda: controller.attach(self.worker.receive)
        else:
            self.worker = Worker(settings, lambda message: channel.send(encode(message)), rescore)
        self.worker.check(jobs)
        self.worker.shared.let_through = (pytest.skip.Exception, pytest.exit.Exception)
        self.worker.errors_may_repeat = True
        self.worker.on_ending = lambda: self.inbox.put(None)
        self.loop = BackgroundLoop()
        if channel:
            private.send_one_at_a_time(channel.gateway)
            channel.setcallback(lambda data: self.worker.receive(decode(data)), endmarker=encode(Stop()))
            channel.send(("plan", plan.model_dump_json()))
        session.config.pluginmanager.register(self)

    async def on_pytests_thread(self, work: Callable[[], T]) -> T:
        """Have pytest's thread call `work`. What that raises is raised there, and abandons the episode."""
        result = Future[T]()

        def call() -> None:
            if not result.set_running_or_notify_cancel():
                return
            try:
                result.set_result(work())
            except BaseException:
                result.set_exception(Abandoned())
                raise

        self.inbox.put(call)
        return await asyncio.wrap_future(result)

    def serve_inbox(self, until: Callable[[object], bool]) -> None:
        """Call the functions that arrive, until an arrival meets the condition. Other items are ignored."""
        while True:
            arrival = self.inbox.get()
            if callable(arrival):
                arrival()
            if until(arrival):
                return

    def show_notes(self) -> None:
        """Print what the run has had to say meanwhile. Call this only while no item is in flight."""
        if not self.inbox.empty():
            self.serve_inbox(until=lambda _: self.inbox.empty())

    def labelling_reports_of(self, item: pytest.Item) -> AbstractContextManager[None]:
        """In this block, xdist takes reports for this item's, and not for those of the one that it is at."""
        return self._position.at(item) if self._position else nullcontext()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        may_play = not session.testsfailed or session.config.option.continue_on_collection_errors
        if may_play:
            self._attach()
        result = yield
        if may_play:
            ImportCalls.hand_over(session.config, self.worker.send)  # for a worker that got no item
            self.worker.aggregate(self._tasksets)
        return result

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Hand over the calls at import. Under xdist, the first item shows that the run is listening."""
        ImportCalls.hand_over(item.config, self.worker.send)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        try:
            yield  # pytest tears down what is left, which may need the loop
        finally:
            self.loop.clean_up(self.worker.close(), lambda: self.worker.is_stalled)
            self.loop.close()
