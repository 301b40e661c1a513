"""Loads an Inspect task's samples, and plays each as a task of its own in one running eval."""

import asyncio
import copy
import os
import random
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager
from contextvars import Context, copy_context
from functools import partial, wraps
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import inspect_ai
from inspect_ai._eval.loader import load_tasks
from inspect_ai._eval.task.images import capture_task_input_media, materialize_sample_input
from inspect_ai._util.registry import registry_params
from inspect_ai.hooks._hooks import get_all_hooks
from inspect_ai.model import get_model, get_model_info
from inspect_ai.scorer import Score
from inspect_ai.scorer._reducer import reducer_log_names
from inspect_ai.util._display import init_display_type

from pytest_vf.agents.agent import Agent
from pytest_vf.errors import DataError, Fault
from pytest_vf.formats.compose_variables import of_host
from pytest_vf.formats.driving import Caller, WhileInUse, drive
from pytest_vf.formats.frameworks import ScoredWhilePlayed, refuse, with_code
from pytest_vf.formats.inspect_ai.compose_layouts import Layout
from pytest_vf.formats.inspect_ai.models import IS_SCORING, replace_providers
from pytest_vf.formats.inspect_ai.sandbox_provider import PROVIDER, Sandboxes
from pytest_vf.formats.inspect_ai.sandbox_specs import digest_of_files, layout_of
from pytest_vf.formats.inspect_ai.scores import read_scores
from pytest_vf.notices import tell
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.sandbox.sandbox_settings import Network
from pytest_vf.tasks import marks
from pytest_vf.tasks.identity import to_json_value

_UNLIMITED = 1 << 20  # our scheduler decides how many are in flight
_UNSUPPORTED = ("sample_source", "approval", "review", "checkpoint", "early_stopping", "sentinel")


class Sample(ScoredWhilePlayed):
    """One sample. Its `source` is Inspect's task and sample, and the `Layout` of its sandbox."""

    answer: str | list[str]
    sample: Json

    async def run(self, episode: Episode, agent: Agent, judge: Agent, helper: Agent) -> None:
        await self._drive(None, episode, agent, judge, helper)

    async def _drive(self, runtime: Runtime | None, episode: Episode, *agents: Agent) -> None:
        epochs = self.source[0].epochs or 1
        if epochs > 1:
            tell(f"{episode.taskset} has {epochs} epochs in Inspect. Here that is --vf-rollouts={epochs}")
        played = await drive(partial(self._play, runtime), episode, *agents)
        if played.error:
            raise Fault("task", f"Inspect raised {played.error.message}\n{played.error.traceback[-2000:]}")
        self.total, self.reason, self.parts = read_scores(played.scores or {}, self.graders[0])

    async def _play(self, runtime: Runtime | None, agent: Caller, judge: Caller, helper: Caller) -> Any:
        if runtime is None:
            return await self._evaluate(None, agent, judge, helper)
        sandboxes = Sandboxes(runtime, self.source[2], agent.pipeline)
        return await sandboxes.around(partial(self._evaluate, sandboxes, agent, judge, helper))

    async def _evaluate(
        self, sandboxes: Sandboxes | None, agent: Caller, judge: Caller, helper: Caller
    ) -> Any:
        task, sample, _ = self.source
        done = asyncio.get_running_loop().create_future()
        sample = await materialize_sample_input(copy.deepcopy(sample), capture_task_input_media([sample]))
        sample.sandbox = None
        parts = {"callers": (agent, judge, helper), "sandboxes": sandboxes}

        async def complete(logged: Any) -> None:
            done.set_result(logged)

        one = inspect_ai.task_with(
            copy.copy(task),
            dataset=inspect_ai.SampleSource.from_samples([sample], sample_complete=complete),
            model=get_model(f"vf/{agent.pipeline.model}", memoize=False, **parts),
            model_roles={role: f"vf/{role}" for role in ("grader", "user")} | (task.model_roles or {}),
            sandbox=sandboxes and PROVIDER,
            epochs=1,
        )
        one.scorer = [_as_judge(scorer, judge) for scorer in task.scorer]
        async with _EVAL.use() as (context, running):
            [handle] = context.copy().run(inspect_ai.enqueue_task, one)
            try:
                await asyncio.wait([done, running], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                handle.cancel()
                raise
            if not done.done():
                raise Fault("task", f"Inspect stopped: {running.exception()}", fatal=True)
            return done.result()


class ReducedSample(Sample):
    """A sample whose epochs are joined by something other than their mean, such as their maximum."""

    @marks.group_reward
    @marks.versioned("inspect epochs 1", reads=("graders",))
    def reward(self, episodes: list[Episode]) -> list[float]:  # type: ignore[override]
        scores = [Score(value=episode.state.get("total", 0)) for episode in episodes]
        return [self.source[0].epochs_reducer[0](scores).value] * len(episodes)


class SandboxedSample(Sample):
    """A sample whose `sandbox()` is the episode's runtime."""

    async def run(  # type: ignore[override]
        self, episode: Episode, agent: Agent, judge: Agent, helper: Agent, runtime: Runtime
    ) -> None:
        await self._drive(runtime, episode, agent, judge, helper)


class ReducedSandboxedSample(SandboxedSample, ReducedSample):
    """A sample with both a sandbox and a reducer."""


def samples_of(
    file: Path | None,
    function: str,
    args: Json,
    reward_key: str | None,
    network: Network | None,
    passed: Collection[str],
) -> Iterator[Sample]:
    init_display_type("log")  # "none" still lays out a table for each sample, and then hides it
    import_module("inspect_ai.agent._acp.server")  # an eval would import it on the event loop
    get_model_info("openai/gpt-4o")  # and it would read its list of models there
    replace_providers()
    random.seed(0)  # a data set that shuffles itself must be the same in each run and worker
    tasks = load_tasks([f"{file}@{function}" if file else function], args)
    if len(tasks) != 1:
        raise DataError(f"{function} is no file, and no installed task of Inspect.")
    [task] = tasks
    refuse(function, _unsupported_in(task))
    headline = task.headline_metric
    if headline and headline.scorer and not reward_key:
        reward_key = ".".join(filter(None, (headline.scorer, headline.score)))
    graders = [reward_key, *([*with_code(scorer), registry_params(scorer)] for scorer in task.scorer)]
    reducers = [name for name in reducer_log_names(task.epochs_reducer or [])[:1] if name != "mean"]
    plain, sandboxed = (ReducedSample, ReducedSandboxedSample) if reducers else (Sample, SandboxedSample)
    graders = graders + reducers
    for number, sample in enumerate(task.dataset, 1):
        sample.id = number if sample.id is None else sample.id  # as Inspect numbers them
    layouts = [_layout_or_refusal(task, sample, network, passed) for sample in task.dataset]
    if layouts and all(isinstance(layout, DataError) for layout in layouts):
        raise DataError(f"{function} cannot be run by pytest-vf. {layouts[0]}")
    for sample, layout in zip(task.dataset, layouts, strict=True):
        parts = sample.model_dump(include={"input", "choices", "metadata"}, exclude_none=True)
        text = sample.input
        if not isinstance(text, str):
            text = "\n\n".join(message.text for message in sample.input if message.role != "system")
            parts["input"] = [message | {"id": None} for message in parts["input"]]  # which is random
        if layout:
            parts["files"] = digest_of_files(sample)
        content = {"answer": sample.target, "sample": to_json_value(parts, lenient=True)}
        content |= {
            "id": str(sample.id),
            "prompt": text,
            "source": (task, sample, layout),
            "graders": graders,
        }
        if isinstance(layout, DataError):
            yield plain(**content).refused(str(layout))
        elif layout:
            yield sandboxed(**content, sandbox=layout.sandbox)
        else:
            yield plain(**content)


def _layout_or_refusal(
    task: Any, sample: Any, network: Network | None, passed: Collection[str]
) -> Layout | DataError | None:
    try:
        return layout_of(task, sample, network, of_host(passed))
    except DataError as error:
        return error


def _unsupported_in(task: Any) -> Iterator[str]:
    yield from (f"`{name}`" for name in _UNSUPPORTED if getattr(task, name, None))
    if not task.scorer:
        yield "no scorer"
    if task.cost_limit:
        yield "`cost_limit` (set budget_cost in its place)"


def _as_judge(scorer: Any, judge: Caller) -> Any:
    @wraps(scorer)  # which keeps its name and metrics
    async def score(state: Any, target: Any) -> Any:
        token = IS_SCORING.set(True)
        try:
            with judge.capture.applied():
                return await scorer(state, target)
        finally:
            IS_SCORING.reset(token)

    return score


@asynccontextmanager
async def _running_eval() -> AsyncIterator[tuple[Context, "asyncio.Task[Any]"]]:
    """Start the one eval that Inspect allows in a process. A sample that waits keeps it open."""
    inside = asyncio.get_running_loop().create_future()
    leave = asyncio.Event()

    async def wait(state: Any, generate: Any) -> Any:
        inside.set_result(copy_context())
        await leave.wait()
        return state

    for hook in get_all_hooks():  # installed ones send results to trackers
        hook.enabled = lambda: False
    with TemporaryDirectory() as logs:
        os.environ |= {"INSPECT_CACHE_DIR": logs, "INSPECT_TELEMETRY": ""}
        holder = inspect_ai.Task(solver=inspect_ai.solver.solver(name="vf_wait")(lambda: wait)())
        limits = {"max_tasks": _UNLIMITED, "max_connections": _UNLIMITED, "max_retries": 0}
        quiet = {"log_dir": logs, "log_samples": False, "log_realtime": False, "log_header_only": True}
        running = asyncio.create_task(
            inspect_ai.eval_async(
                holder, model="mockllm/model", fail_on_error=False, ctl_server=False, **limits, **quiet
            )
        )
        try:
            await asyncio.wait([inside, running], return_when=asyncio.FIRST_COMPLETED)
            first = inside if inside.done() else running  # if the eval ended, this raises its error
            yield first.result(), running
        finally:
            leave.set()
            await running


_EVAL = WhileInUse(_running_eval)
