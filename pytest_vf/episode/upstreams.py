"""Connects each role to its model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pytest_vf.config.settings import Config
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.roles import Role
from pytest_vf.errors import ConfigError, DataError, Fault, suggest
from pytest_vf.models.normalizing import Normalizer
from pytest_vf.models.providers import Endpoint, find_endpoint, split_name
from pytest_vf.models.recordings import (
    RecordedTrace,
    RecordedTraces,
    configured_prompts,
    from_path,
    from_rows,
    recorded_traces_of,
)
from pytest_vf.models.replay import Comparison, Replay, ReusedReplies
from pytest_vf.models.throttle import Pace
from pytest_vf.models.upstream import APP, AppsOwn, Unnamed, Upstream
from pytest_vf.records.episode import TEST_HARNESS, Episode
from pytest_vf.tasks.eval_cases import Cases
from pytest_vf.tasks.foreign import SelfDrivenTask
from pytest_vf.tasks.hooks import MAIN_ROLE
from pytest_vf.tasks.task import folder_of


class Upstreams:
    def __init__(self) -> None:
        self.local: dict[str, tuple[str, str]] = {}
        """The URL and key of each `local:` model, which the run's controller starts."""
        self._connected: WeakKeyDictionary[Role, Upstream] = WeakKeyDictionary()
        self.pace: Pace | None = None
        self._remotes: dict[object, Upstream] = {}
        self._mapped: dict[object, Upstream] = {}

    def check(self, job: Job, role: Role) -> None:
        """Find a missing model or key, or an unreadable recording, before anything is paid for."""
        resolved = job.resolved
        for model in role.model_map.values():
            if split_name(model)[0] != "local":
                self.connect(resolved, role, model)
        if self._has_no_model(resolved, role) or _may_go_unused(job, role):
            return
        if role.model is None and not _is_replay(resolved.cell.model):
            raise ConfigError(
                f"{resolved.cell.taskset} has the role {role.name!r}, which needs a model of its own:\n"
                f"  --vf-set=agents.{role.name}.model=MODEL\n"
                f"If it should share the model under test, set agents.{role.name}.self_play=true."
            )
        may_be_called = role.under_test or not _is_replay(resolved.cell.model)
        if may_be_called and split_name(role.model or "")[0] != "local":
            self._of(resolved, role)

    def for_role(self, job: Job, rollout: int, old: Episode | None, role: Role, grading: bool) -> Upstream:
        """`old` is the episode that is being rescored."""
        resolved = job.resolved
        if self._has_no_model(resolved, role):
            return AppsOwn()
        if _may_go_unused(job, role):
            return Unnamed()
        is_live = role.model is not None and not _is_replay(role.model)
        live = partial(self._of_or_fault, resolved, role) if is_live else None
        if old is not None:  # what made its scoring fail must not be given again
            traces = [
                recorded
                for key, recorded in recorded_traces_of(old).items()
                if key[2] == role.name and not old.error
            ]
            return _reusing(role, traces, None if role.under_test else live)
        if live and not _is_replay(resolved.cell.model):
            return live()
        replay = self._of_or_fault(resolved, role if _is_replay(role.model) else resolved.role(MAIN_ROLE))
        assert isinstance(replay, Replay)
        traces = replay.traces_for(job.task.id, rollout, role.name)
        if grading and (live or any(recorded.requests is not None for recorded in traces)):
            return _reusing(role, traces, live)
        return live() if live and not traces else replay.for_episode(_comparison(job, role))

    def connect(self, resolved: ResolvedCell, role: Role, target: str | Endpoint) -> Upstream:
        """A model of `model_map`, or an app's own."""
        if (key := (resolved.cell, role.name, target)) not in self._mapped:
            if isinstance(target, str) and _is_replay(target):
                raise ConfigError("model_map cannot name a recording, which holds a whole episode's replies.")
            named = [model for model in (*role.config.model, *role.model_map.values()) if model != APP]
            self._mapped[key] = self._remote(target, role.config.model_copy(update={"model": named}))
        return self._mapped[key]

    def _has_no_model(self, resolved: ResolvedCell, role: Role) -> bool:
        """An eval test's judge needs none if it only captures another library's calls."""
        is_tests_judge = resolved.cell.harness == TEST_HARNESS and not _is_replay(resolved.cell.model)
        return role.is_apps_own or (is_tests_judge and role.model is None)

    async def close(self) -> None:
        for upstream in self._remotes.values():
            await upstream.close()

    def _of(self, resolved: ResolvedCell, role: Role) -> Upstream:
        role = resolved.role(MAIN_ROLE) if role.under_test and _is_replay(role.model) else role
        if role not in self._connected:
            model = role.model or ""
            connected = (
                _replay(split_name(model)[1], resolved)
                if _is_replay(model)
                else self._remote(model, role.config)
            )
            self._connected[role] = connected
        return self._connected[role]

    def _of_or_fault(self, resolved: ResolvedCell, role: Role) -> Upstream:
        """Beside a recording a judge may never be called, so its key is not asked for sooner."""
        try:
            return self._of(resolved, role)
        except (ConfigError, DataError) as error:
            raise Fault("provider", str(error), fatal=True) from None

    def _remote(self, model: str | Endpoint, config: Config) -> Upstream:
        from pytest_vf.models.remote import Remote

        scheme, name = split_name(model) if isinstance(model, str) else (None, "")
        if isinstance(model, Endpoint):
            endpoint = model
        elif scheme == "local":
            url, key = self.local.get(model, ("http://127.0.0.1:0", None))  # offline, none is started
            quantized = " ".join(filter(None, (model, config.local.quantization)))
            endpoint = Endpoint(name, url, ("chat",), key=key, full_name=quantized)
        else:
            endpoint = find_endpoint(model, config)
        parts = endpoint, config.provider, config.price
        if (known := (*parts, config.tokens)) in self._remotes:
            return self._remotes[known]
        if not config.tokens.server:
            # A local model works through a queue, so a slow call is no sign of a fault.
            self._remotes[known] = Remote(*parts, timed=scheme != "local", pace=self.pace)
        else:
            from pytest_vf.models.tokens.remote import TokenRemote

            self._remotes[known] = TokenRemote(*parts, config.tokens, self.pace)
        return self._remotes[known]


def _comparison(job: Job, role: Role) -> Comparison:
    config, task = role.config, job.task
    own = task.system_prompt if role.name == MAIN_ROLE else None
    prompts = configured_prompts(config.system_prompt, own, config.prompt_template)
    return Comparison(Normalizer(config.cache_ignore), prompts, role.harness.is_a_program)


def _may_go_unused(job: Job, role: Role) -> bool:
    is_unnamed = role.model is None and not _is_replay(job.resolved.cell.model)
    return is_unnamed and isinstance(job.task, SelfDrivenTask)


def _is_replay(model: str | None) -> bool:
    return split_name(model or "")[0] == "replay"


def _reusing(role: Role, traces: list[RecordedTrace], live: Callable[[], Upstream] | None) -> Upstream:
    """A judge that is named reuses only its own replies."""
    if live is None:
        return ReusedReplies(traces[0].name if traces else "replay", traces, None)
    now = (role.model, role.config.sampling.model_dump(exclude_defaults=True))
    own = (recorded for recorded in traces if (recorded.model, recorded.sampling) == now)
    return ReusedReplies(split_name(role.model or "", role.config)[1], own, live)


def _replay(source: str, resolved: ResolvedCell) -> Upstream:
    taskset, cell = resolved.taskset, resolved.cell
    provided = taskset.recordings()
    is_default = source == taskset.default_recording
    recording = provided.get(source, source if is_default else None)
    if isinstance(recording, str | Path):
        traces = from_path(folder_of(type(taskset)) / recording, cell)
    elif recording is not None:
        traces = from_rows(_numbered(source, recording), cell)
    elif source and (path := Path(source).expanduser()).exists():
        traces = from_path(path, cell)
    else:
        known = f", nor a recording of {cell.taskset}. {suggest(source, provided)}" if provided else "."
        raise ConfigError(f"replay:{source} is not a file or folder{known}")
    if not traces:
        raise ConfigError(f"replay:{source} has no replies for {cell.taskset} under {cell.harness}.")
    return Replay(source, _for_todays_tests(traces, taskset) if isinstance(taskset, Cases) else traces)


def _for_todays_tests(traces: RecordedTraces, tests: Cases) -> RecordedTraces:
    """Give the eval tests that format 1 recorded the ids and hashes of today.

    A trace that holds its requests needs no hash, since a reply to another request is stale. So a test
    with new checks can be run on old replies.
    """
    cases = list(tests.load())
    current = {case.hash for case in cases}
    renamed = tests.renamed(
        {key[0]: one.hash for key, one in traces.items() if one.hash and one.hash not in current}
    )
    by_former_id = {case.former.id: case.id for case in cases} | {case.id: case.id for case in cases}
    found: RecordedTraces = {}
    # Last come those that were found by their hashes, so that a case's own replies win over its number's.
    for key, recorded in sorted(traces.items(), key=lambda pair: pair[1].hash in renamed):
        task, task_hash = renamed.get(recorded.hash or "", (by_former_id.get(key[0], key[0]), recorded.hash))
        has_requests = recorded.asked is not None and recorded.asked.by_reply is not None
        found[task, *key[1:]] = replace(recorded, hash=None if has_requests else task_hash)
    return found


def _numbered(source: str, rows: Any) -> Iterator[tuple[str, Any]]:
    return ((f"The recording {source}, row {number}", row) for number, row in enumerate(rows, 1))
