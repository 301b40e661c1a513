"""Takes the model calls that belong to the run, and to none of its cases.

Say that the session fixture `index` embeds some documents. Its setup runs inside `taking("index")`, which
opens a pipeline as an episode does. So the calls are replaced, cached and paid from the budget. The cache
keeps them under that name, whichever test happens to need the fixture first. When the block ends, the run
gets their record, and any fault in it fails the run.

What such a call gives is shared by every model and variant of the run. If those would answer it differently,
it is a fault, since one of them would be scored on the other's reply.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn, cast

from pytest_vf.config.settings import AgentSettings, Config, Limits
from pytest_vf.episode.context import EpisodeContext, Shared
from pytest_vf.episode.eval_episode import EvalTestHarness
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.play import as_fault
from pytest_vf.episode.rewards import fail
from pytest_vf.episode.roles import Role
from pytest_vf.errors import ConfigError, Fault, Stopped
from pytest_vf.interception.capture.attribution import NO_APP, OWNER
from pytest_vf.interception.capture.capture import Capture
from pytest_vf.interception.meter import Abandoned
from pytest_vf.models.endpoints import Endpoint, split_name
from pytest_vf.models.normalizing import Normalizer
from pytest_vf.models.recordings import RecordedTraces, configured_prompts, recorded_traces_of
from pytest_vf.models.replay import Comparison, Recording
from pytest_vf.models.upstream import APP, AppsOwn, Upstream
from pytest_vf.notices import LISTENER
from pytest_vf.records.episode import TEST_HARNESS, Cell
from pytest_vf.records.folder import to_line
from pytest_vf.records.run_calls import RUN_TASKSET, read_run_calls
from pytest_vf.run import protocol
from pytest_vf.run.background import BackgroundLoop
from pytest_vf.tasks.eval_cases import Cases, Occasion
from pytest_vf.tasks.hooks import MAIN_ROLE

_SEVERAL = "several"
"""Stands for the model of a call on which the run's models or variants disagree."""
_SHAPING = AgentSettings.model_fields.keys() - {"limits", "provider", "price"}
_DISAGREEMENT = (
    "The run's models or variants would answer this call differently, and all of them would share its reply. "
    "Run one at a time, or make the call in the test or in a fixture of function scope."
)
_NO_LOCAL_MODEL = "A local: model starts only after collection. Make the call in a fixture."
_STALE = "The recorded reply was for another request. Run it on a model, or see gate.allow_stale."


@dataclass
class Taken:
    """How a block of calls ended."""

    trouble: Fault | Abandoned | None = None
    """Why the block's result cannot be trusted, even if the app carried on."""


class OutsideCases:
    """Opens a capture for each block of the run's own calls, and sends the run its record."""

    def __init__(
        self, settings: Config, loop: BackgroundLoop, shared: Shared, send: Callable[[protocol.ToRun], None]
    ) -> None:
        self._loop = loop
        self._shared = shared
        self._send = send
        self._resolved = _common_cell(settings)

    def has_recording_of(self, name: str) -> bool:
        """Whether the run replays an earlier one that made calls under this name."""
        return any(task == name for task, *_ in self._recorded)

    @contextmanager
    def taking(self, name: str, *, is_alone: bool) -> Iterator[Taken]:
        """Take the calls of this block, which must not run on the loop. `is_alone` is as for a `Capture`."""
        context, capture = self._loop.submit(self._open(name, is_alone)).result()
        taken = Taken()
        try:
            with capture.applied():
                yield taken
        finally:
            capture.close()
            taken.trouble = self._close(context, capture)

    async def _open(self, name: str, is_alone: bool) -> tuple[EpisodeContext, Capture]:
        OWNER.set(NO_APP)
        LISTENER.set(lambda text, warns: self._send(protocol.Note(text, warns)))
        job = Job(self._resolved, Occasion(id=name), (0,))
        context = EpisodeContext(self._shared, job, 0, {}, partial(self._upstream, job))
        pipeline, _ = context.open_pipeline(self._resolved.role(MAIN_ROLE), None, None)
        pipeline.routes = pipeline.routes._replace(connect=self._connect)
        return context, Capture(pipeline, is_alone=is_alone)

    def _close(self, context: EpisodeContext, capture: Capture) -> Fault | Abandoned | None:
        """Store the replies, send the record if there is anything in it, and give what went wrong."""
        pipeline = capture.pipeline
        trace = pipeline.trace
        if any(call.stale for call in trace.calls) and not self._resolved.config.gate.allow_stale:
            pipeline.end(Fault("provider", _STALE))
        pipeline.end(Stopped("done"))
        reason = pipeline.reason
        if reason and not isinstance(reason, Stopped | Abandoned):
            context.fault = as_fault(reason)
            fail(context.episode, context.fault, context.phase)
        else:
            context.episode.status = "solved"
        context.write_cache()
        if context.fault or trace.calls or trace.unrecorded_calls:
            self._send(protocol.OwnCalls(to_line(context.episode)))
        return reason if isinstance(reason, Abandoned) else context.fault

    def _upstream(self, job: Job, role: Role, grading: bool) -> Upstream:
        model = self._resolved.cell.model
        scheme, source = split_name(model)
        if model == APP:
            return AppsOwn(MAIN_ROLE)
        if scheme != "replay":
            return self._later(model, partial(self._shared.upstreams.for_role, job, 0, None, role, grading))
        config = role.config
        comparison = Comparison(
            normalize=Normalizer(config.cache_ignore),
            prompts=configured_prompts(config.system_prompt, None, config.prompt_template),
            sampling=config.sampling.model_dump(exclude_defaults=True),
            is_program=False,
            grades=False,
        )
        recording = Recording(source, self._recorded)
        return recording.for_playing(job.task.id, job.task.hash, 0, MAIN_ROLE, comparison)

    def _connect(self, target: str | Endpoint) -> Upstream:
        role = self._resolved.role(MAIN_ROLE)
        connect = partial(self._shared.upstreams.connect, self._resolved, role, target)
        return self._later(target, connect) if isinstance(target, str) else connect()

    def _later(self, model: str, connect: Callable[[], Upstream]) -> Upstream:
        config = self._resolved.config
        scheme, name = split_name(model, config)
        has_started = model in self._shared.upstreams.local or config.cache_mode == "offline"
        if model == _SEVERAL:
            connect = partial(_refuse, _DISAGREEMENT)
        elif scheme == "local" and not has_started:
            connect = partial(_refuse, _NO_LOCAL_MODEL)
        return cast(Upstream, _Deferred(name, connect))

    @cached_property
    def _recorded(self) -> RecordedTraces:
        scheme, source = split_name(self._resolved.cell.model)
        traces: RecordedTraces = {}
        if scheme == "replay":
            for episode in read_run_calls(Path(source.removesuffix("episodes.jsonl")).expanduser()):
                if not episode.error:
                    traces |= recorded_traces_of(episode)
        return traces


@contextmanager
def untouched() -> Iterator[None]:
    """Let the calls of this block pass, whichever capture is open."""
    token = OWNER.set(NO_APP)
    try:
        yield
    finally:
        OWNER.reset(token)


class _Deferred:
    """An upstream that connects at its first call. A `conftest.py` may set its key only after we begin."""

    def __init__(self, name: str, connect: Callable[[], Upstream]) -> None:
        self.name = name
        self._connect = connect

    def __getattr__(self, attribute: str) -> Any:
        try:
            return getattr(self._connect(), attribute)
        except ConfigError as error:
            raise Fault("provider", str(error)) from None


def _refuse(problem: str) -> NoReturn:
    raise Fault("task", problem)


def _common_cell(settings: Config) -> ResolvedCell:
    """Make the cell of the run's own calls, from what all of its models and variants have in common."""
    first, *others = [settings.under(variant) for variant in settings.variant] or [settings]
    models = set(settings.model or [APP])
    shape = first.model_dump(include=_SHAPING)
    is_one_model = len(models) == 1 and all(other.model_dump(include=_SHAPING) == shape for other in others)
    model = models.pop() if is_one_model else _SEVERAL
    model_map = {}
    for asked in set(first.model_map).union(*(other.model_map for other in others)):
        target = first.model_map.get(asked)
        is_agreed = all(other.model_map.get(asked) == target for other in others)
        model_map[asked] = target if is_agreed else _SEVERAL
    # The limits are those of one episode, and a fixture may make more calls than any case.
    config = first.model_copy(update={"model_map": model_map, "limits": Limits(timeout=None), "rewards": {}})
    cell = Cell(RUN_TASKSET, model, TEST_HARNESS, "subprocess", None)
    return ResolvedCell(cell, config, Cases(name=RUN_TASKSET), EvalTestHarness)
