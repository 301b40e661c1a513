"""A run from a script or a notebook."""

import asyncio
import sys
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from pytest_vf.episode.tasksets import Source, class_of
from pytest_vf.errors import DataError
from pytest_vf.garbage import fewer_collections
from pytest_vf.records.episode import Episode
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.summary import Summary
from pytest_vf.report import verdicts
from pytest_vf.report.progress import ProgressBar
from pytest_vf.run.arguments import HarnessArgument, layers_and_harnesses, taskset_of
from pytest_vf.run.axes import Axes
from pytest_vf.run.background import BackgroundLoop, cancel_all
from pytest_vf.run.plan import Origin
from pytest_vf.run.planning import Selection, in_order_of_play, make_plan
from pytest_vf.run.run import Observer, Run
from pytest_vf.run.worker import Worker
from pytest_vf.tasks.task import Task
from pytest_vf.text import printable
from pytest_vf.threads import in_thread

Model = str | list[str] | None


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run. Iterating over it reads its episodes from disk, and printing it shows its table."""

    path: Path
    """The run's folder."""
    summary: Summary
    """The figures of each cell and the gates, as in `summary.json`."""
    passed: bool
    """Whether pytest would exit with 0: every episode was scored, and no gate failed."""
    _remarks: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[Episode]:
        return RunFolder(self.path).episodes()

    def __len__(self) -> int:
        return sum(cell.episodes for cell in self.summary.cells)

    def __bool__(self) -> bool:
        """Give `passed`, so that `assert vf.evaluate(...)` cannot pass a failed run."""
        return self.passed

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return "\n".join([*verdicts.summary_lines(self.summary), "", *self._remarks, f"Records: {self.path}"])


def evaluate(
    taskset_or_tasks: Source | Iterable[Task],
    model: Model = None,
    agent: HarnessArgument | None = None,
    **config: Any,
) -> Result:
    """Play a taskset or a list of tasks without pytest, store the run, and apply its gates.

    `agent` is a harness: its name, a function or a `vf.Harness`. The other arguments are config keys.

        result = vf.evaluate(Arithmetic, model="openai:gpt-4o-mini", rollouts=4, min_reward=0.8)
    """
    with fewer_collections(), closing(_Evaluation(taskset_or_tasks, model, agent, config)) as evaluation:
        loop = _shared_loop()
        worker = evaluation.worker
        over = threading.Event()
        evaluation.when_stopped(over.set)
        playing = loop.submit(evaluation.play())
        playing.add_done_callback(lambda _: over.set())
        try:
            over.wait()
            if playing.done():
                playing.result()
        finally:
            evaluation.run.stop()
            loop.clean_up(evaluation.end(), lambda: worker.is_stalled)
            if worker.is_stalled:
                _shared_loop.cache_clear()
            result = evaluation.result()
        return result


async def evaluate_async(
    taskset_or_tasks: Source | Iterable[Task],
    model: Model = None,
    agent: HarnessArgument | None = None,
    **config: Any,
) -> Result:
    """Like `evaluate`, but on the running event loop, so hooks may use clients that were made on it."""
    with fewer_collections(), closing(_Evaluation(taskset_or_tasks, model, agent, config)) as evaluation:
        loop = asyncio.get_running_loop()
        stopped = asyncio.Event()
        evaluation.when_stopped(partial(loop.call_soon_threadsafe, stopped.set))
        either: set[asyncio.Task[Any]] = {asyncio.create_task(w) for w in (evaluation.play(), stopped.wait())}
        try:
            done, _ = await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            evaluation.run.stop()
            await evaluation.end()
            await cancel_all(either)
            result = evaluation.result()
        return result


@cache
def _shared_loop() -> BackgroundLoop:
    """Give one loop to all calls, since an agent's async client works only on the loop that first used it."""
    return BackgroundLoop()


class _Evaluation(Observer):
    """One call of `evaluate`: its plan, its run and its worker."""

    def __init__(
        self,
        tasks: Source | Iterable[Task],
        model: Model,
        agent: HarnessArgument | None,
        keys: dict[str, Any],
    ) -> None:
        source = taskset_of(tasks)
        if model:
            keys = keys | {"model": model}
        layers, own_harnesses = layers_and_harnesses(keys, agent, "evaluate")
        axes = Axes(layers)
        axes.own_harnesses = own_harnesses
        owner = class_of(source).__name__
        collected_cells = axes.collect(source, owner)
        jobs = {
            f"{owner}[{text}]": job for collected in collected_cells for text, job in collected.jobs.items()
        }
        for job in {job.hooks: job for job in jobs.values()}.values():
            job.refuse_fixtures()
        origin = Origin(Path.cwd(), Path.cwd(), "", layers.given, _as_call)
        selection = Selection({name: jobs[name] for name in in_order_of_play(jobs, axes)})
        self._plan, rescore = make_plan(axes, selection, origin)
        self._plan.notes += axes.stray_keys()
        self._jobs = jobs
        self._tasks: set[asyncio.Task[None]] = set()
        self.run = Run(axes.config, self)
        self._progress = ProgressBar(self._plan.episodes_left, self.run.spending, sys.stderr)
        self.worker = Worker.in_process_of(self.run, rescore)
        if pytest := sys.modules.get("pytest"):  # a hook that is written for pytest may skip
            self.worker.shared.let_through = (pytest.skip.Exception,)
        self.worker.check(jobs.values())
        try:
            self.run.begin(self._plan, origin)
        except BaseException:
            self.close()
            raise
        self.run.attach(self.worker.receive)

    def when_stopped(self, callback: Callable[[], object]) -> None:
        def on_ending() -> None:
            if self.worker.is_stopped:
                callback()

        self.worker.on_ending = on_ending

    def note(self, text: str) -> None:
        self._progress.note(text)

    def episode(self, name: str, episode: Episode) -> None:
        self._progress.add(episode)

    async def play(self) -> None:
        done = set(self._plan.done)
        await self._play_all([name for name in self._plan.items if name not in done], self._play_one)
        while self._plan.may_play_again:
            names = (await asyncio.wrap_future(self.worker.ask_for_next_pass())).names
            if names is None:
                break
            await self._play_all(names, self._confirm)
        tasksets = {item.cell: self._jobs[name].resolved.taskset for name, item in self._plan.items.items()}
        await in_thread(self.worker.aggregate, tasksets)

    async def _play_all(self, names: Iterable[str], play: Callable[[str], Coroutine[Any, Any, None]]) -> None:
        room = asyncio.Semaphore(self.run.settings.concurrency)
        async with asyncio.TaskGroup() as group:
            for name in names:
                await room.acquire()
                if self.worker.is_ending:
                    break
                task = group.create_task(play(name))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                task.add_done_callback(lambda _: room.release())

    async def _play_one(self, name: str) -> None:
        job = self._jobs[name]
        reason = self._plan.skipped.get(name) or job.obstacle()
        if reason is None:
            try:
                await self.worker.play(self.worker.ask(name, self._plan.items[name].cell, job), {})
                await self._confirm(name)
                return
            except self.worker.shared.let_through as skip:
                reason = str(skip)
        self.note(f"skipping: {reason}")
        self.run.settle(name, skipped=True)

    async def _confirm(self, name: str) -> None:
        await self.worker.confirm(
            name, self._plan.items[name].cell, self._jobs[name], partial(self.worker.play, fixtures={})
        )

    async def end(self) -> None:
        await cancel_all(self._tasks)
        await self.worker.close()

    def result(self) -> Result:
        run = self.run
        summary = run.finish()
        self._progress.close()
        remarks = list(run.warnings)
        if run.stop_reason:
            remarks.append(f"The run was stopped. {run.stop_reason}")
        remarks += run.accepted
        if any(cell.errors for cell in summary.cells):
            with suppress(StopIteration, DataError):
                error = next(episode.error for episode in run.writer.folder.episodes() if episode.error)
                remarks.insert(0, f"The first {error.kind} error: {error.message}")
        if run.is_resumable and not run.settings.rescore:
            remarks.append(f"To play what has no score: {_as_call({'resume': str(run.writer.place)})}")
        for remark in remarks:
            self._progress.note(remark)
        return Result(run.writer.folder.path, summary, run.passed, tuple(map(printable, remarks)))

    def close(self) -> None:
        self.run.close()


def _as_call(keys: Mapping[str, str]) -> str:
    values = {"false": False, "": None}
    spelled = (f"{key}={values.get(text, text)!r}" for key, text in keys.items())
    return f"vf.evaluate(..., {', '.join(spelled)})"
