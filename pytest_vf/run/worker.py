"""Plays the jobs of one process, on one event loop, as its run allows."""

import asyncio
import json
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeVar

from pytest_vf.config.secrets import redact
from pytest_vf.config.settings import Config, default_sandboxes
from pytest_vf.episode.context import Fixtures, Shared
from pytest_vf.episode.descriptors import make_room_for
from pytest_vf.episode.job import Job
from pytest_vf.episode.play import Outcome, as_fault, play_job, run_task
from pytest_vf.episode.rescore import rescore_job
from pytest_vf.episode.state import lost_to_a_rescore
from pytest_vf.episode.validation import validate_job
from pytest_vf.interception.capture.attribution import NO_APP, OWNER
from pytest_vf.interception.meter import SPENDER, Abandoned
from pytest_vf.notices import LISTENER
from pytest_vf.records.episode import Episode
from pytest_vf.records.folder import to_line
from pytest_vf.run import protocol
from pytest_vf.run.aggregates import compute
from pytest_vf.run.protocol import Confirmation, ToRun, ToWorker
from pytest_vf.run.rescored_run import Rescore
from pytest_vf.run.run import Run
from pytest_vf.run.watchdog import Watchdog
from pytest_vf.tasks.taskset import Taskset, aggregates_of
from pytest_vf.threads import in_thread
from pytest_vf.timing.stalls import HEARTBEAT

T = TypeVar("T")
_STARTS_AT_ONCE = 16


class Ticket(NamedTuple):
    """A job's place in the queue for a slot."""

    name: str
    job: Job
    granted: Future[bool]
    slots: int = 1


class Worker:
    """Asks its run for slots, plays jobs in them, and sends the records back."""

    def __init__(
        self, settings: Config, send: Callable[[ToRun], None], rescore: Rescore | None = None
    ) -> None:
        make_room_for(settings.concurrency)
        self.shared = Shared()
        self.send = send
        self.is_stopped = False
        self.measured = frozenset[str]()
        """The eval tests that a gate answers for, so that a wrong answer does not fail them."""
        self.confirmable = frozenset[str]()
        """The jobs whose tasks the run may want played again."""
        self.on_ending: Callable[[], object] = lambda: None
        """Called on any thread, when the run stops or winds down."""
        self.sends_records = True
        self.errors_may_repeat = False
        """Whether its driver may play an error again, and so calls `Run.settle` for each job."""
        self.shared.upstreams.pace = self._pace
        if settings.cache and not settings.validating:
            self.shared.cache = Path(settings.cache).expanduser().absolute()  # a test may change the folder
        if settings.budget_cost or settings.budget_tokens:
            self.shared.meter.on_call = lambda *spent: send(protocol.Spent(*spent))
        self._settings = settings
        self._rescore = rescore
        self._answers: dict[str | int, Future[Any]] = {}
        """What is awaited of the run: slots by name, and bookings by number."""
        self._questions: dict[int, tuple[Future[Any], object]] = {}
        """Each with the answer that it gets if the run stops."""
        self._warned: set[str] = set()
        self._numbers = count()
        self._shares_a_process = False
        self._watchdog: Watchdog | None = None
        # Episodes that start together would step together, and none would call its model until all could.
        self._starting = asyncio.Semaphore(_STARTS_AT_ONCE)

    @classmethod
    def in_process_of(cls, run: Run, rescore: Rescore | None = None) -> Self:
        """Make a worker in the run's process. Once the run has begun, call `run.attach(worker.receive)`."""
        worker = cls(run.settings, lambda message: run.receive(worker.receive, message), rescore)
        worker._shares_a_process = True
        return worker

    @property
    def is_ending(self) -> bool:
        return self.is_stopped or self.shared.meter.exhausted

    def check(self, jobs: Iterable[Job]) -> None:
        """Find a missing model or key, or an unreadable recording, before anything is paid for."""
        if not self._rescore and not self._settings.validating:
            for job in {job.hooks: job for job in jobs}.values():
                for role in job.roles:
                    self.shared.upstreams.check(job, role)

    def receive(self, message: ToWorker) -> None:
        """Take in a message from the run, on any thread."""
        match message:
            case protocol.Begin(local_models, measured, confirmable, run_name, run_folder):
                self.shared.upstreams.local = local_models
                self.shared.run_name = run_name
                self.shared.run_folder = Path(run_folder)
                self.measured = frozenset(measured)
                self.confirmable = frozenset(confirmable)
            case protocol.Confirmation(ticket) | protocol.NextPass(ticket) | protocol.Records(ticket):
                self._answer_question(ticket, message)
            case protocol.Grant(name) | protocol.Drop(name):
                self._answer(name, isinstance(message, protocol.Grant))
            case protocol.Booked(ticket, delay):
                self._answer(ticket, delay)
            case protocol.WindDown() | protocol.Stop():
                self.is_stopped |= isinstance(message, protocol.Stop)
                self.shared.meter.exhausted = True
                for waiting in [key for key in list(self._answers) if isinstance(key, str)]:
                    self._answer(waiting, False)
                if self.is_stopped:
                    for ticket in list(self._questions):
                        self._answer_question(ticket, None)
                self.on_ending()

    def ask(self, name: str, cell: int, job: Job) -> Ticket:
        """Queue a job for a slot, on any thread. Every ticket must then be played."""
        if job.confirming:
            name += protocol.CONFIRMING
        settings = self._settings
        slots = 1
        # The default for `sandboxes` comes from this machine's size, so it is not meant for others.
        counted = [kind for kind in job.runtime_kinds if settings.sandboxes or not kind.remote]
        if len(job.rollouts) > 1 and not (self._rescore or settings.validating):
            slots = min(len(job.rollouts), settings.concurrency)
            if counted:
                slots = min(slots, settings.sandboxes or default_sandboxes())
        ask = protocol.Ask(name, cell, job.image, bool(counted) and not self._rescore, slots)
        return Ticket(name, job, self.ask_for_slot(ask), slots)

    def ask_for_slot(self, ask: protocol.Ask) -> Future[bool]:
        granted = Future[bool]()
        self._answers[ask.name] = granted
        self.send(ask)
        if self.is_ending:
            self._answer(ask.name, False)
        return granted

    def ask_for_next_pass(self, skipped: Iterable[str] = ()) -> Future[protocol.NextPass]:
        """Tell the run that none of our jobs is playing. The answer waits for the other workers."""
        return self._ask_question(lambda ticket: protocol.Idle(ticket, tuple(skipped)), protocol.NextPass())

    def aggregate(self, tasksets: Mapping[int, Taskset]) -> None:
        """Compute the aggregates, if this is the last worker to finish. `tasksets` are by cell.

        Call this once it has played its last job, and not on its loop.
        """
        if not any(aggregates_of(type(taskset)) for taskset in tasksets.values()):
            return
        records = self._ask_question(protocol.Done, protocol.Records(-1, {})).result()
        for cell, lines in records.by_cell.items():
            episodes = (Episode.model_validate(json.loads(line)) for line in lines)
            self.send(protocol.Aggregated(cell, len(lines), compute(tasksets[cell], episodes)))

    async def confirm(
        self, name: str, cell: int, job: Job, play: Callable[[Ticket], Awaitable[object]]
    ) -> str | None:
        """Play a job's task again as often as the run says. Give the reason why its item fails, if any."""
        if name not in self.confirmable:
            return None
        while True:
            question = self._ask_question(lambda ticket: protocol.Confirm(ticket, name), Confirmation())
            answer = await asyncio.wrap_future(question)
            if not answer.rollouts:
                return answer.failure
            with suppress(*self.shared.let_through):
                await play(self.ask(name, cell, job.again(answer.rollouts, answer.first_fresh)))

    async def play(self, ticket: Ticket, fixtures: Fixtures, timeout: float | None = None) -> Outcome | None:
        """Play, rescore or validate the job, as the settings say."""
        if rescore := self._rescore:
            return await self.in_slot(
                ticket, lambda job: rescore_job(self.shared, job, fixtures, rescore.episodes_of(job))
            )
        if self._settings.validating:
            return await self.in_slot(ticket, lambda job: validate_job(self.shared, job, fixtures, timeout))
        body = partial(run_task, timeout=timeout)
        return await self.in_slot(
            ticket, lambda job: play_job(self.shared, job, fixtures, body, ticket.slots)
        )

    async def in_slot(self, ticket: Ticket, act: Callable[[Job], Awaitable[Outcome]]) -> Outcome | None:
        """Wait for the ticket's slot, `act` in it, and send the run the records.

        It gives None if the run has dropped the job or cut it off. Call it in a task of its own, since it
        sets context variables.
        """
        ended = protocol.Ended(ticket.name)
        try:
            granted = ticket.granted
            if not (granted.result() if granted.done() else await asyncio.wrap_future(granted)):
                return None
            self._watchdog = self._watchdog or Watchdog(self.shared, self._settings.hook_timeout, self.send)
            HEARTBEAT.set(self._watchdog.heartbeat)
            SPENDER.set(ticket.name)
            OWNER.set(NO_APP)  # a reward may call a model with a client of its own
            LISTENER.set(lambda text, warns: self.send(protocol.Note(text, warns)))
            async with self._starting:
                await asyncio.sleep(0)
            try:
                outcome = await act(ticket.job)
                ended = self._ending(ticket.name, outcome, await self._take_files(outcome))
            except Abandoned:
                return None
            except Exception as error:
                if isinstance(error, self.shared.let_through):
                    raise
                outcome = Outcome.broken(ticket.job, as_fault(error))
                ended = self._ending(ticket.name, outcome)
            self._warn_of_lost_state(ticket.job, outcome)
            return outcome
        finally:
            self._answers.pop(ticket.name, None)
            self.send(ended)

    async def close(self) -> None:
        if self._watchdog:
            self._watchdog.stop()
        await self.shared.close()

    @property
    def is_stalled(self) -> bool:
        """Whether something is blocking its event loop."""
        return bool(self._watchdog and self._watchdog.heartbeat.stalled_for > 2)

    async def _take_files(self, outcome: Outcome) -> list[tuple[str, bytes]]:
        """Take the files out of the episodes, so that whatever holds an episode does not hold them too."""
        files = []
        for episode in outcome.episodes:
            attachments = episode._attachments
            episode._attachments = None
            if not self.sends_records:  # so there is no folder
                episode.files = {}
            elif attachments and attachments.contents:
                files += await in_thread(attachments.to_store)
        return files

    def _ending(self, name: str, outcome: Outcome, files: Iterable[tuple[str, bytes]] = ()) -> protocol.Ended:
        fault = outcome.fault
        scored = outcome.is_scored
        if fault and fault.kind == "runner" and fault.__cause__:
            self.send(protocol.InternalError(redact("".join(traceback.format_exception(fault.__cause__)))))
        lines = tuple(map(to_line, outcome.episodes)) if self.sends_records else ()
        fatal_to: Literal["cell", "image"] | None = None
        if fault and fault.fatal:
            in_setup = any(episode.error and episode.error.phase == "setup" for episode in outcome.episodes)
            fatal_to = "image" if in_setup else "cell"
        objects = tuple(outcome.episodes) if self._shares_a_process else ()
        may_repeat = self.errors_may_repeat and not scored
        return protocol.Ended(name, scored, lines, may_repeat, fatal_to, objects, tuple(files))

    async def _pace(self, model: str, per_minute: float) -> None:
        """Wait for a turn under a model's cap on requests."""
        number = next(self._numbers)
        booked = Future[float]()
        self._answers[number] = booked
        self.send(protocol.Book(number, model, per_minute))
        await asyncio.sleep(await asyncio.wrap_future(booked))

    def _answer(self, key: str | int, value: float) -> None:
        with suppress(KeyError, InvalidStateError):  # its episode has ended meanwhile
            self._answers.pop(key).set_result(value)

    def _ask_question(self, question: Callable[[int], ToRun], if_stopped: T) -> Future[T]:
        answer = Future[T]()
        ticket = next(self._numbers)
        self._questions[ticket] = answer, if_stopped
        self.send(question(ticket))
        if self.is_stopped:
            self._answer_question(ticket, None)
        return answer

    def _answer_question(self, ticket: int, answer: object) -> None:
        with suppress(KeyError, InvalidStateError):
            future, if_stopped = self._questions.pop(ticket)
            future.set_result(answer or if_stopped)

    def _warn_of_lost_state(self, job: Job, outcome: Outcome) -> None:
        lost = [name for episode in outcome.episodes for name in lost_to_a_rescore(episode, job)]
        for name in lost:
            attribute = f"{type(job.task).__name__}.{name}"
            if attribute not in self._warned:
                self._warned.add(attribute)
                text = (
                    f"A record cannot hold {attribute}, which a reward reads, so this run cannot be rescored."
                )
                self.send(protocol.Note(f"{text} Keep plain data in a field.", warns=True))
