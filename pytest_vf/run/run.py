"""The one object that knows the whole run: it hands out slots, stores episodes and reaches the verdict."""

import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from pytest_vf.config.secrets import redact
from pytest_vf.config.settings import Config
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.models.endpoints import split_name
from pytest_vf.models.throttle import RateLimiter
from pytest_vf.records.episode import Episode
from pytest_vf.records.run_calls import AT_IMPORT, summed_up
from pytest_vf.records.summary import Summary
from pytest_vf.report.examples import add_examples
from pytest_vf.report.progress import Spending
from pytest_vf.report.table import label
from pytest_vf.run import protocol, remarks
from pytest_vf.run.baseline_files import update_baselines
from pytest_vf.run.confirming import Confirming
from pytest_vf.run.gating import Gating
from pytest_vf.run.plan import Origin, Plan
from pytest_vf.run.protocol import Recipient, ToRun
from pytest_vf.run.scheduler import Scheduler
from pytest_vf.run.writer import RunWriter
from pytest_vf.text import count, printable
from pytest_vf.verdict.accepting import chosen_by_the_gates
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.further import for_the_suites


class Observer:
    """Is told what happens, on any thread, and must not wait for anything."""

    def note(self, text: str) -> None:
        """Something that the user should know while they wait."""

    def episode(self, name: str, episode: Episode) -> None:
        """An episode has been stored."""


class NotesOnStderr(Observer):
    """Prints each note once."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def note(self, text: str) -> None:
        if text not in self._shown:
            self._shown.add(text)
            print(printable(text), file=sys.stderr)


class Run:
    """Answers the messages of its workers, on any thread.

    Until `begin` gives it a plan, it schedules whatever is asked and stores nothing.
    """

    writer: RunWriter
    _origin: Origin
    _gating: Gating
    _confirming: Confirming

    def __init__(self, settings: Config, observer: Observer) -> None:
        self.settings = settings
        self.scheduler = Scheduler(settings)
        self.spending = Spending()
        self.plan: Plan | None = None
        self.summary: Summary | None = None
        self.passed = False
        self.is_resumable = False
        self.stop_reason: str | None = None
        self.warnings: dict[str, None] = {}
        self.accepted: list[str] = []
        """These six are set by `finish`. The last has the lines that say what became of the baseline."""
        self._observer = observer
        self._rate_limiter = RateLimiter()
        self._lock = threading.RLock()
        self._cleanup = ExitStack()
        self._while_playing = ExitStack()
        self._local_models: dict[str, tuple[str, str]] = {}
        self.measured: set[str] = set()
        self._confirmable: list[str] = []
        self._playing: set[Recipient] = set()
        self._idle: dict[Recipient, int] = {}
        """The workers that wait for the next pass, with their tickets."""
        self._played_by: dict[str, Recipient] = {}
        self._has_played_all_passes = False
        self._finished: set[str] = set()
        self._held_back: dict[str, tuple[str, ...]] = {}
        self._slow_hooks: dict[Recipient, tuple[str, ...]] = {}
        self.own_faults: dict[str, str] = {}
        """By each import or fixture in which a model call failed, the sentence that says so."""
        self._open: dict[int, set[str]] = defaultdict(set)
        """By cell, the images whose jobs may still start."""

    def begin(self, plan: Plan, origin: Origin) -> None:
        """Check all that can be checked, and claim the folder. Nothing has been paid for yet."""
        self._origin = origin
        self._gating = Gating(plan, origin)
        is_offline = self.settings.cache_mode == "offline"
        self._gating.ledger.is_offline = is_offline
        self.writer = RunWriter(plan, self.settings, origin)
        introduction = remarks.introduction(plan, self.settings)
        for note in (*introduction, *plan.notes, *plan.warnings, *self._gating.notes):
            self._observer.note(note)
        self.warnings |= dict.fromkeys(plan.warnings)
        if not is_offline and (plan.may_play_again or len(plan.done) < len(plan.items)):
            self.start_local_models([model for cell in plan.cells for model in cell.live_models])
        self._cleanup.callback(self.writer.close)
        self.measured = set(self._gating.measured_tests())
        tasks = self._gating.tasks_to_confirm()
        self._confirming = Confirming(plan, tasks, self._gating.ledger, self.writer.tallies, is_offline)
        self._confirmable = self._confirming.names
        for episode in self.writer.begin():
            self._gating.add(episode)
        self._while_playing.enter_context(self.writer.telling_what_plays(self.scheduler.started.copy))
        if plan.shard:
            self.writer.keep_for_the_merge(self._gating.ledger, self._gating.baselines)
        self.plan = plan
        self._finished = set(plan.done)
        by_taskset = defaultdict(list)
        for name, item in plan.items.items():
            self._open[item.cell].add(item.image)
            cell = plan.cells[item.cell]  # an inline test waits for its slot, so it cannot wait for its turn
            if cell.rules.early_stop and not cell.is_eval_test and name not in self._finished:
                by_taskset[cell.taskset].append(name)
        for names in by_taskset.values():
            self.scheduler.keep_in_order(names)
        for number, cell in enumerate(plan.cells):
            if self._gating.is_decided(cell.cell):
                self._close(number)

    def start_local_models(self, models: list[str]) -> None:
        for model in dict.fromkeys(models):
            scheme, repo = split_name(model)
            if scheme == "local":
                from pytest_vf.models.local import LocalModel

                self._observer.note(f"loading {model}")
                served = LocalModel(repo, self.settings.local)
                self._cleanup.callback(served.close)
                self._local_models[model] = (served.url, served.key)

    def attach(self, worker: Recipient) -> None:
        with self._lock:
            self._playing.add(worker)
            name = self.writer.folder.path.name if self.plan else ""
            place = str(self.writer.place) if self.plan else ""
            greeting = protocol.Begin(
                self._local_models, tuple(self.measured), tuple(self._confirmable), name, place
            )
            self.scheduler.attach(worker, greeting)

    def receive(self, worker: Recipient, message: ToRun) -> None:
        with self._lock:
            match message:
                case _ if self.summary:
                    pass
                case protocol.Ask(name) if name in self._finished:
                    worker(protocol.Drop(name))
                case protocol.Ask():
                    self.scheduler.ask(worker, message)
                case protocol.Ended():
                    self._take_in(message)
                case protocol.Confirm():
                    self._played_by[message.name] = worker
                    worker(self._confirming.answer(message, self._has_ended, self._may_play_again))
                case protocol.Idle(ticket, skipped):
                    for name in skipped:
                        self.settle(name, skipped=True)
                    self._idle[worker] = ticket
                    self._start_the_next_pass()
                case protocol.Done(ticket):
                    self._playing.discard(worker)
                    lines = {} if self._playing else self.writer.lines_to_aggregate()
                    worker(protocol.Records(ticket, lines))
                case protocol.Aggregated():
                    self.writer.aggregated[message.cell] = message
                case protocol.Spent():
                    self.scheduler.spend(message)
                case protocol.OwnCalls(line):
                    self._take_in_own_calls(line)
                case protocol.Book(ticket, model, per_minute):
                    worker(protocol.Booked(ticket, self._rate_limiter.book(model, per_minute)))
                case protocol.Note(text, warns):
                    if warns:
                        self._warn(text)
                    self._observer.note(text)
                case protocol.SlowHooks(hooks) if self.scheduler.ending != protocol.Stop():
                    self._slow_hooks[worker] = hooks
                case protocol.Stuck(reason):
                    self.scheduler.stop(reason)
                case protocol.InternalError(traceback) if self.plan:
                    self._warn(self.writer.keep_traceback(traceback))
                case protocol.InternalError(traceback):
                    self._observer.note(traceback)

    def settle(self, name: str, skipped: bool = False) -> None:
        """Store any record that was held back for a job, since it will not be played again."""
        with self._lock:
            if self.plan and not self.summary and name not in self._finished:
                if skipped and name not in self._held_back:
                    self._gating.add_skip(name)
                self._store(name, self._held_back.pop(name, ()))
                self.scheduler.release(name)

    def is_finished(self, name: str) -> bool:
        return name in self._finished

    def evict(self, worker: Recipient) -> list[str]:
        """Take back the jobs of a dead worker, and give those that it was running."""
        with self._lock:
            self._playing.discard(worker)
            return self.scheduler.evict(worker)

    def detach(self, worker: Recipient) -> None:
        """Stop waiting for a worker that has gone."""
        with self._lock:
            self._playing.discard(worker)
            self._idle.pop(worker, None)
            self.scheduler.release_confirming(worker)
            if not self.summary:
                self._start_the_next_pass()

    def stop(self) -> None:
        with self._lock:
            self.scheduler.stop()

    def finish(self) -> Summary:
        """Judge what was stored, update the baseline if the run is to, and write the summary."""
        assert self.plan
        self._while_playing.close()
        with self._lock:
            self.scheduler.stop()
            self._settle_held_back()
            cells, of_aggregates = self.writer.summaries()
            gated = self._gating.cells(cells)
            unfinished = self._unfinished_jobs()
            lacks_a_pass = not self._has_played_all_passes and bool(
                for_the_suites(gated, self._gating.ledger)
            )
            lacks_episodes = bool(
                unfinished or self._confirming.unfinished(self._finished, self.plan.accepting)
            )
            self.is_resumable = lacks_episodes or lacks_a_pass or any(cell.errors for cell in cells)
            self.stop_reason = self.writer.failure
            if self.is_resumable and not self.stop_reason:
                self.stop_reason = self.scheduler.stop_reason
            self._gating.ledger.run_calls = summed_up(self.writer.own_traces)
            problems = list(self.own_faults.values())
            if self.stop_reason:
                problems.append(f"The run was stopped. {self.stop_reason}")
            if unfinished:
                problems.append(
                    f"The run left {count(len(self.plan.episodes_of(unfinished)), 'episode')} unplayed."
                )
            elif lacks_a_pass:
                problems.append("The run ended before it had played the further episodes that it needs.")
            problems += [problem.partition("\n")[0] for problem in of_aggregates]
            self.summary = self._gating.verdict(gated, problems)
        if self.plan.accepting:
            self._accept(gated, problems)
        summary = self.summary
        with suppress(DataError, OSError):  # the verdict must be written even if the records cannot be read
            add_examples(summary, gated, self.writer.folder, self._gating.baseline_path)
        self.writer.write(summary, [one.old for one in gated if one.old])
        self.stop_reason = self.writer.failure or self.stop_reason
        self.warnings |= dict.fromkeys(" ".join(problem.split()) for problem in of_aggregates)
        self._warn_at_the_end(summary, bool(unfinished))
        self.passed = not (summary.fails or self.stop_reason)
        return summary

    def _warn_at_the_end(self, summary: Summary, is_unfinished: bool) -> None:
        assert self.plan
        slow_hooks = [hook for hooks in self._slow_hooks.values() for hook in hooks]
        texts = list(remarks.hooks_still_running(slow_hooks)) if is_unfinished else []
        texts += remarks.earlier_failures(self.plan, summary)
        if self._confirming.errors:
            (_, task), error = next(iter(self._confirming.errors.items()))
            texts.append(f"A further episode of {task} gave no score. {error.splitlines()[0]}")
        texts += remarks.unused_mappings(self.plan, summary)
        for text in texts:
            self._warn(text)

    def _accept(self, cells: Sequence[GatedCell], problems: list[str]) -> None:
        """Update the baselines, unless the run had problems."""
        assert self.summary
        if self.summary.problems:
            self.accepted = ["Nothing was accepted, and the baseline is as it was."]
            return
        gating = self._gating
        taken = {gated: chosen_by_the_gates(gated, gating.ledger) for gated in cells}
        start = self._origin.folder
        try:
            self.accepted = update_baselines(
                taken, gating.baselines, gating.ledger, self.writer.folder, start
            )
        except (ConfigError, DataError, OSError) as error:
            self.summary = gating.verdict(cells, [*problems, f"The baseline was not written: {error}"])
            return
        if not any(taken.values()):
            self.accepted.append("No case is confirmed to differ. To replace them all, add --vf-rollouts=5.")

    def _unfinished_jobs(self) -> list[str]:
        assert self.plan
        cells = self.plan.cells
        return [
            name
            for name, item in self.plan.items.items()
            if name not in self._finished and not self._gating.is_decided(cells[item.cell].cell)
        ]

    @property
    def _may_play_again(self) -> bool:
        return self.scheduler.ending is None and not self.settings.rescore

    def _settle_held_back(self) -> None:
        for name in list(self._held_back):
            self.settle(name)

    def _start_the_next_pass(self) -> None:
        """Once every worker is idle, tell each which of its jobs to ask about again."""
        if not self._idle or not self._playing <= self._idle.keys():
            return
        self._settle_held_back()
        names = []
        if self._may_play_again:
            cells = self._gating.cells([tally.summary() for tally in self.writer.tallies.values()])
            names = self._confirming.next_pass(cells, self._finished)
        self._has_played_all_passes = not names and self.scheduler.ending is None
        if names:
            self._observer.note(f"playing {count(len(names), 'case')} again")
        idle = self._idle
        self._idle = {}
        shares: dict[Recipient, list[str]] = {worker: [] for worker in idle}
        for name in names:
            # Tests that xdist kept on one worker stay there.
            worker = self._played_by.get(name)
            share = shares[worker] if worker in shares else min(shares.values(), key=len)
            share.append(name)
        for worker, ticket in idle.items():
            worker(protocol.NextPass(ticket, tuple(shares[worker]) if names else None))

    def close(self) -> None:
        self._while_playing.close()
        self._cleanup.close()

    def _warn(self, text: str) -> None:
        """Repeat this in the summary, once."""
        self.warnings[redact(text)] = None

    def _has_ended(self, name: str) -> bool:
        return name in self._finished or name in self._held_back

    def _take_in(self, ended: protocol.Ended) -> None:
        if ended.name.endswith(protocol.CONFIRMING):
            self.writer.add_files(ended.files)
            for episode in self.writer.add(ended.lines):
                self._confirming.add(episode)
                self.spending.add(episode)
            if self.writer.failure:
                self.scheduler.stop(self.writer.failure)
        elif self.plan and ended.lines and ended.name in self.plan.items and ended.name not in self._finished:
            self.writer.add_files(ended.files)
            if replaced := self._held_back.pop(ended.name, None):
                self.writer.add_attempts(replaced)
            if ended.may_repeat:
                self._held_back[ended.name] = ended.lines
            else:
                self._store(ended.name, ended.lines, ended.episodes)
            if ended.fatal_to:
                item = self.plan.items[ended.name]
                image = item.image if ended.fatal_to == "image" else None
                self._close(item.cell, image, "Every episode would meet the error above.")
                if self.scheduler.ending is None:
                    cell = label(self.plan.cells[item.cell].cell)
                    self._warn(f"{cell}: episodes that would meet the error above were not started.")
        self.scheduler.release(ended.name, ended.scored)

    def _take_in_own_calls(self, line: str) -> None:
        record = self.writer.add_own_calls(line)
        self.spending.add(record)
        if record.error is None:
            return
        where = f"in {record.task.id}"
        if record.task.id == AT_IMPORT:
            where = "at import"
            self.scheduler.stop()  # any episode may depend on that reply
        cause = " ".join(record.error.message.split())
        self.own_faults.setdefault(where, f"A model call {where} failed: {cause}")

    def _store(self, name: str, lines: tuple[str, ...], parsed: tuple[Episode, ...] = ()) -> None:
        assert self.plan
        episodes = self.writer.add(lines, parsed)
        if self.writer.failure:
            self.scheduler.stop(self.writer.failure)
            return
        self._finished.add(name)
        for episode in episodes:
            self._gating.add(episode)
            self.spending.add(episode)
            self._observer.episode(name, episode)
        if episodes and self._gating.is_decided(episodes[0].cell):
            self._close(self.plan.items[name].cell)

    def _close(self, cell: int, image: str | None = None, reason: str | None = None) -> None:
        self.scheduler.close(cell, image)
        if image is None:
            self._open[cell].clear()
        else:
            self._open[cell].discard(image)
        if not any(self._open.values()):
            self.scheduler.stop(reason)
