"""An episode's own copy of its task, what it changed there, and how a rescore gets that back."""

import ast
import time
from contextlib import suppress
from typing import Any

from pytest_vf.episode.job import Job
from pytest_vf.errors import Fault
from pytest_vf.records.episode import Episode, TaskRecord, Timing
from pytest_vf.records.messages import Json
from pytest_vf.tasks.fingerprint import attributes_read
from pytest_vf.tasks.identity import SCALARS, to_json_value
from pytest_vf.tasks.task import Task, cluster_of


def blank_episode(job: Job, rollout: int) -> Episode:
    """Start the record of an episode that has not been played yet."""
    task = job.task
    cell = job.resolved.cell._asdict()
    record = TaskRecord(id=task.id, hash=task.hash, data=fields_of(task), cluster=cluster_of(task))
    timing = Timing(start=round(time.time(), 3))
    fresh = job.first_fresh is not None
    return Episode(
        **cell, rollout=rollout, task=record, timing=timing, confirming=job.confirming, fresh=fresh
    )


def own_copy(task: Task) -> Task:
    try:
        return task.model_copy(deep=True)
    except TypeError as error:
        raise Fault("task", f"The task cannot be copied ({error}). Share it as a fixture.") from None


def fields_of(task: Task) -> Json:
    """Spell a task's fields as a record holds them."""
    fields: Json = to_json_value(task.model_dump(exclude={"id"}, warnings=False), lenient=True)
    if sandbox := fields["sandbox"]:
        services = sandbox["services"] or {}
        for table in (sandbox, *services.values()):
            table["env"] = sorted(table["env"])  # the values may be secrets
    return fields


def record_state(episode: Episode, original: Task, played: Task) -> None:
    """Record what the episode changed in its task.

    A value goes into `state` as JSON. If that would not bring it back, it also goes into `state_literals` as
    Python's own spelling. If neither would, its name goes into `unrecorded`.
    """
    was = _attributes(original)
    now = _attributes(played)
    if list(was) == list(now) and all(map(_is_untouched, was.values(), now.values())):
        episode.state = {}
        return
    before = episode.task.data
    episode.state = {
        name: value for name, value in fields_of(played).items() if repr(value) != repr(before.get(name))
    }
    changed = [name for name in now if name in episode.state or not _same(was.get(name), now[name])]
    if not changed:
        return
    restored = original.model_copy()
    _assign(restored, episode.state)
    altered = [name for name in changed if not _same(_attributes(restored).get(name), now[name])]
    recorded = (type(played).model_fields.keys() & before.keys()) - {"sandbox"}
    literals = {name: _literal(now[name]) for name in altered if name in recorded}
    episode.state_literals = {name: text for name, text in literals.items() if text}
    episode.unrecorded = [name for name in altered if name not in episode.state_literals]


def restore_state(task: Task, episode: Episode) -> None:
    """Give a task the state that it had at the end of an episode.

    What the record could not hold is deleted, so that a reward which reads it fails loudly.
    """
    for name in _assign(task, episode.state) + episode.unrecorded:
        vars(task).pop(name, None)
        (task.__pydantic_private__ or {}).pop(name, None)
    vars(task).update({name: ast.literal_eval(text) for name, text in episode.state_literals.items()})


def lost_to_a_rescore(episode: Episode, job: Job) -> list[str]:
    """Name the attributes that the record could not hold, and that a reward or a metric reads."""
    if not episode.unrecorded:
        return []
    rescored = [hook for hook in job.hooks.all if hook.grades and not job.needs_runtime(hook)]
    read = [attributes_read(job.hooks, hook) for hook in rescored]
    return [name for name in episode.unrecorded if any(name in names for names in read)]


def _literal(value: Any) -> str | None:
    """Return the value's repr if that can be read back as the same value."""
    with suppress(Exception):  # any class may spell itself in its own way
        text = repr(value)
        if _same(ast.literal_eval(text), value):
            return text
    return None


def _assign(task: Task, state: Json) -> list[str]:
    """Set these fields, and return the names of those that the task's validators refuse."""
    refused = []
    for name, value in state.items():
        try:
            task.__pydantic_validator__.validate_assignment(task, name, value)
        except Exception:  # the task's own validators may raise anything
            refused.append(name)
    return refused


def _attributes(task: Task) -> dict[str, Any]:
    return {**vars(task), **(task.__pydantic_private__ or {})}


def _is_untouched(was: Any, now: Any) -> bool:
    """Whether a scalar, or a list of them, is surely the same. This is quick, and False proves nothing."""
    if type(was) is list and type(now) is list:
        return len(was) == len(now) and all(map(_is_untouched, was, now))
    return was is now and type(was) in SCALARS


def _same(one: Any, other: Any) -> bool:
    """Whether two values are equal. One with no `__eq__` is compared by what a copy of it is made from."""
    with suppress(Exception):  # arrays, for one, give no plain answer
        if one is other or one == other:
            return True
        if type(one) is not type(other) or isinstance(one, str | bytes | int | float | set | frozenset):
            return False
        if type(one) in (list, tuple):
            return len(one) == len(other) and all(map(_same, one, other))
        if type(one) is dict:
            return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
        return _same(one.__reduce_ex__(4), other.__reduce_ex__(4))
    return False
