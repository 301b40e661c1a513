"""Connects each role to its model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

from pytest_vf.config.settings import Config
from pytest_vf.dialects.dialect import Request
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.roles import Role
from pytest_vf.errors import ConfigError, DataError, Fault, suggest
from pytest_vf.grading.reply_text import without_thoughts
from pytest_vf.models.endpoints import Endpoint, find_endpoint, split_name
from pytest_vf.models.normalizing import Normalizer
from pytest_vf.models.recordings import (
    RecordedTrace,
    RecordedTraces,
    configured_prompts,
    from_path,
    from_rows,
    recorded_traces_of,
)
from pytest_vf.models.replay import Comparison, Recording, for_grading
from pytest_vf.models.throttle import Pace
from pytest_vf.models.upstream import APP, AppsOwn, Unavailable, Upstream
from pytest_vf.records.episode import Episode
from pytest_vf.records.migrate import judge_request_under_rules_1
from pytest_vf.tasks.eval_cases import Cases
from pytest_vf.tasks.foreign import SelfDrivenTask
from pytest_vf.tasks.hooks import MAIN_ROLE
from pytest_vf.tasks.task import folder_of

T = TypeVar("T")


class Upstreams:
    """The connections and recordings of one worker, which its episodes share."""

    def __init__(self) -> None:
        self.local: dict[str, tuple[str, str]] = {}
        """The URL and key of each `local:` model, which the run's controller starts."""
        self.pace: Pace | None = None
        self._models: WeakKeyDictionary[Role, Upstream] = WeakKeyDictionary()
        self._recordings: WeakKeyDictionary[Role, Recording] = WeakKeyDictionary()
        self._remotes: dict[object, Upstream] = {}
        self._mapped: dict[object, Upstream] = {}

    def check(self, job: Job, role: Role) -> None:
        """Find a missing model or key, or an unreadable recording, before anything is paid for."""
        resolved = job.resolved
        for model in role.model_map.values():
            if split_name(model)[0] != "local":
                self.connect(resolved, role, model)
        if _only_captures(resolved, role) or _may_go_unused(job, role):
            return
        if _is_replay(resolved.cell.model) and not role.under_test:
            return  # the recording may hold all of its replies
        if role.model is None:
            raise ConfigError(
                f"{resolved.cell.taskset} has the role {role.name!r}, which needs a model of its own:\n"
                f"  --vf-set=agents.{role.name}.model=MODEL\n"
                f"If it should share the model under test, set agents.{role.name}.self_play=true."
            )
        if _is_replay(role.model):
            self._recording_of(resolved, role)
        elif split_name(role.model)[0] != "local":
            self._model_of(role)

    def for_role(self, job: Job, rollout: int, old: Episode | None, role: Role, grading: bool) -> Upstream:
        """Give what answers a role in one episode. `old` is the episode that is being rescored, if any."""
        resolved = job.resolved
        if _only_captures(resolved, role):
            return AppsOwn(role.name)
        if _may_go_unused(job, role):
            problem = (
                f"This task calls a second model. Name one with --vf-set=agents.{role.name}.model=MODEL. "
                f"If it should be the model under test, set agents.{role.name}.self_play=true."
            )
            return Unavailable("unnamed", "provider", problem, fatal=True)
        live = None
        if role.model is not None and not _is_replay(role.model):
            # A judge whose replies are all recorded is never called, so its key is not asked for sooner.
            live = partial(_or_fault, self._model_of, role)
        if old is not None:
            judged = partial(_traces_to_reuse, old, resolved.role(MAIN_ROLE))
            return _judge(job, role, _traces_to_reuse(old, role), None if role.under_test else live, judged)
        if live and not _is_replay(resolved.cell.model):
            return live()
        recording = _or_fault(self._recording_of, resolved, role)
        traces = recording.traces_for(job.task.id, rollout, role.name)
        if grading and (live or any(recorded.grades for recorded in traces)):
            judged = partial(recording.traces_for, job.task.id, rollout, MAIN_ROLE)
            return _judge(job, role, traces, live, judged)
        if live and not traces:
            return live()
        comparison = _comparison(job, role, grades=False)
        return recording.for_playing(job.task.id, job.task.hash, rollout, role.name, comparison)

    def connect(self, resolved: ResolvedCell, role: Role, target: str | Endpoint) -> Upstream:
        """Give the upstream for a model that `model_map` names, or for the endpoint that an app calls."""
        key = (resolved.cell, role.name, target)
        if key not in self._mapped:
            if isinstance(target, str) and _is_replay(target):
                raise ConfigError("model_map cannot name a recording, which holds a whole episode's replies.")
            named = [model for model in (*role.config.model, *role.model_map.values()) if model != APP]
            self._mapped[key] = self._remote(target, role.config.model_copy(update={"model": named}))
        return self._mapped[key]

    async def close(self) -> None:
        for upstream in self._remotes.values():
            await upstream.close()

    def _recording_of(self, resolved: ResolvedCell, role: Role) -> Recording:
        """Give the recording that a role names as its model, or else the main role's."""
        if role.under_test or not _is_replay(role.model):
            role = resolved.role(MAIN_ROLE)
        if role not in self._recordings:
            self._recordings[role] = _read_recording(split_name(role.model or "")[1], resolved)
        return self._recordings[role]

    def _model_of(self, role: Role) -> Upstream:
        if role not in self._models:
            self._models[role] = self._remote(role.model or "", role.config)
        return self._models[role]

    def _remote(self, model: str | Endpoint, config: Config) -> Upstream:
        from pytest_vf.models.remote import Remote

        is_local = False
        if isinstance(model, Endpoint):
            endpoint = model
        elif split_name(model)[0] == "local":
            is_local = True
            url, key = self.local.get(model, ("http://127.0.0.1:0", None))  # offline, none is started
            quantized = " ".join(filter(None, (model, config.local.quantization)))
            endpoint = Endpoint(split_name(model)[1], url, ("chat",), key=key, full_name=quantized)
        else:
            endpoint = find_endpoint(model, config)
        known = (endpoint, config.provider, config.price, config.tokens)
        if known in self._remotes:
            return self._remotes[known]
        remote: Upstream
        if config.tokens.server:
            from pytest_vf.models.tokens.token_remote import TokenRemote

            remote = TokenRemote(endpoint, config.provider, config.price, config.tokens, self.pace)
        else:
            # A local model works through a queue, so a slow call is no sign of a fault.
            remote = Remote(endpoint, config.provider, config.price, timed=not is_local, pace=self.pace)
        self._remotes[known] = remote
        return remote


def _or_fault(connect: Callable[..., T], *args: object) -> T:
    """Connect during an episode, where a mistake in the settings is a fault that stops the run."""
    try:
        return connect(*args)
    except (ConfigError, DataError) as error:
        raise Fault("provider", str(error), fatal=True) from None


def _is_replay(model: str | None) -> bool:
    return split_name(model or "")[0] == "replay"


def _only_captures(resolved: ResolvedCell, role: Role) -> bool:
    """Whether a role's calls go where its code sends them. An eval test's judge may be such a library."""
    is_tests_judge = resolved.cell.is_eval_test and not _is_replay(resolved.cell.model)
    return role.is_apps_own or (is_tests_judge and role.model is None)


def _may_go_unused(job: Job, role: Role) -> bool:
    """Whether a role has no model, in a task of another framework that may never call it."""
    is_unnamed = role.model is None and not _is_replay(job.resolved.cell.model)
    return is_unnamed and isinstance(job.task, SelfDrivenTask)


def _comparison(job: Job, role: Role, *, grades: bool) -> Comparison:
    config = role.config
    of_task = job.task.system_prompt if role.name == MAIN_ROLE else None
    return Comparison(
        normalize=Normalizer(config.cache_ignore),
        prompts=configured_prompts(config.system_prompt, of_task, config.prompt_template),
        sampling=config.sampling.model_dump(exclude_defaults=True),
        is_program=role.harness.is_a_program,
        grades=grades,
    )


def _traces_to_reuse(old: Episode, role: Role) -> list[RecordedTrace]:
    if old.error:  # a reply that made its scoring fail must not be given again
        return []
    return [recorded for (_, _, name, _), recorded in recorded_traces_of(old).items() if name == role.name]


def _judge(
    job: Job,
    role: Role,
    traces: list[RecordedTrace],
    live: Callable[[], Upstream] | None,
    judged: Callable[[], list[RecordedTrace]],
) -> Upstream:
    """Give a judge that reuses recorded replies. If it has a model, it reuses only that model's.

    `judged` gives the recorded traces of the model under test.
    """
    comparison = _comparison(job, role, grades=True)
    if live:
        name = split_name(role.model or "", role.config)[1]
        traces = [one for one in traces if one.model == role.model and one.sampling == comparison.sampling]
    else:
        name = traces[0].name if traces else "replay"

    def in_old_words(request: Request) -> Request:
        texts = (reply.message.text for trace in judged() for reply in trace.replies)
        replies = [(text, without_thoughts(text)) for text in texts]
        return replace(request, messages=judge_request_under_rules_1(request.messages, replies))

    return for_grading(role.name, name, traces, comparison, live, in_old_words)


def _read_recording(source: str, resolved: ResolvedCell) -> Recording:
    """Read a recording that the taskset provides under this name, or else the file or folder of that name."""
    taskset = resolved.taskset
    cell = resolved.cell
    read = partial(from_path, cell=cell, for_a_program=resolved.role(MAIN_ROLE).harness.is_a_program)
    provided = taskset.recordings()
    recording = provided.get(source, source if source == taskset.default_recording else None)
    if isinstance(recording, str | Path):
        traces = read(folder_of(type(taskset)) / recording)
    elif recording is not None:
        rows = ((f"The recording {source}, row {number}", row) for number, row in enumerate(recording, 1))
        traces = from_rows(rows, cell)
    elif source and Path(source).expanduser().exists():
        traces = read(Path(source).expanduser())
    else:
        known = f", nor a recording of {cell.taskset}. {suggest(source, provided)}" if provided else "."
        raise ConfigError(f"replay:{source} is not a file or folder{known}")
    if not traces:
        raise ConfigError(f"replay:{source} has no replies for {cell.taskset} under {cell.harness}.")
    if isinstance(taskset, Cases):
        traces = _with_todays_ids(traces, taskset)
        for recorded in traces.values():
            # A reply to another request is stale anyway, so a test with new checks may run on old replies.
            if recorded.asked and recorded.asked.by_reply:
                recorded.hash = None
    return Recording(source, traces)


def _with_todays_ids(traces: RecordedTraces, tests: Cases) -> RecordedTraces:
    """Give the eval tests that format 1 recorded the ids and hashes that they have today."""
    cases = list(tests.load())
    current = {case.hash for case in cases}
    old_hashes = {key[0]: one.hash for key, one in traces.items() if one.hash and one.hash not in current}
    by_old_hash = tests.renamed(old_hashes)
    by_old_id = {case.former.id: case.id for case in cases} | {case.id: case.id for case in cases}
    found: RecordedTraces = {}
    for (task, rollout, role, number), recorded in traces.items():
        if recorded.hash in by_old_hash:
            task, task_hash = by_old_hash[recorded.hash]
            found[task, rollout, role, number] = replace(recorded, hash=task_hash)
        else:  # it must not replace the replies that a case's own hash has found
            found.setdefault((by_old_id.get(task, task), rollout, role, number), recorded)
    return found
