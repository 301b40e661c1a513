"""Pairs the tasks of two cells, and takes the differences of their scores."""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from statistics import fmean
from typing import Any

from pytest_vf.records.baseline import Baseline
from pytest_vf.records.episode import Cell
from pytest_vf.records.summary import Range, ScoredCell, TaskScores
from pytest_vf.stats import Floats
from pytest_vf.stats.intervals import Clusters

_SAME = 1e-9


def baseline_for(cell: Cell, run: Sequence[Cell], baseline: Baseline) -> ScoredCell | None:
    """Find the baseline's cell with the same axes, or its only one of the taskset if the run has one too."""
    theirs = [other for other in baseline.cells if other.taskset == cell.taskset]
    if len(theirs) == 1 == sum(other.taskset == cell.taskset for other in run):
        return theirs[0]
    return next((other for other in theirs if other.cell == cell), None)


def models_changed(
    old: ScoredCell, new: ScoredCell, tasks: Collection[str]
) -> tuple[list[str], list[str]] | None:
    """Return the models that answered these tasks before and now, if a model came or went.

    An app may call a model only now and then, so one has gone only if some task used it in every episode.
    """
    known = [task for task in tasks if task in old.task_usage and task in new.task_usage]
    before = {model for task in known for model in old.task_usage[task].models}
    now = {model for task in known for model in new.task_usage[task].models}
    regular = {
        model
        for task in known
        for model, episodes in old.task_usage[task].models.items()
        if episodes == len(old.task_usage[task].seconds)
    }
    ever = {model for usage in old.task_usage.values() for model in usage.models}
    if before and now and (now - ever or regular - now):
        return sorted(before), sorted(now)
    if old.model != new.model:
        return [old.model], [new.model]
    return None


def digest_of(old: ScoredCell) -> str:
    """Return a short hash that identifies the scores of a baseline's cell."""
    scores = {task: [scores.hash, scores.rewards] for task, scores in old.scores.items()}
    return sha256(json.dumps([old.cell, old.scorer, scores], sort_keys=True).encode()).hexdigest()[:16]


def task_score(rewards: Sequence[float | None], errors_at: float | None) -> float | None:
    """Return the mean over a task's rollouts. Errors count as `errors_at`, or else not at all."""
    counted = [reward for reward in rewards if reward is not None]
    if errors_at is not None:
        counted += [errors_at] * (len(rewards) - len(counted))
    return math.fsum(counted) / len(counted) if counted else None


def mean_of_tasks(tasks: Iterable[Sequence[float | None]]) -> float | None:
    """Return the mean of the tasks' scores, from each one's rewards. Errors are left out."""
    scores = [task_score(rewards, None) for rewards in tasks]
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None


def named_score(scores: TaskScores, name: str, errors_at: float) -> float:
    """Return the mean of one reward over all of a task's rollouts, where errors count as `errors_at`."""
    mean = scores.named_rewards.get(name, 0)
    return mean + (errors_at - mean) * scores.rewards.count(None) / len(scores.rewards)


def comparable(old: ScoredCell, hashes: Mapping[str, str], allow_changed: bool) -> dict[str, float]:
    """Return the old score of each task that can be paired. `hashes` are those of the new tasks."""
    takes_edits = allow_changed or old.pairs_by_id
    found = {}
    for task, scores in old.scores.items():
        if task in hashes and (takes_edits or hashes[task] == scores.hash):
            score = task_score(scores.rewards, None)
            if score is not None:
                found[task] = score
    return found


def is_changed(old: TaskScores, new: TaskScores) -> bool:
    """Whether the task is known to have been edited."""
    return old.has_comparable_hash(new) and old.hash != new.hash


def span_of(*ranges: tuple[float, float]) -> float:
    return max(high for _, high in ranges) - min(low for low, _ in ranges)


@dataclass(frozen=True)
class Pairing:
    """The tasks that two cells share, and how each one's score changed."""

    by_task: dict[str, float]
    """Each task's new score minus its old one."""
    before: dict[str, float]
    """Each task's old score."""
    changed: list[str]
    """The tasks whose content was edited."""
    span: float
    """The width of the reward's range."""
    cluster_of: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, old: ScoredCell, new: ScoredCell, allow_changed: bool, errors_at: float | None) -> "Pairing":
        hashes = {task: scores.hash for task, scores in new.scores.items()}
        before = comparable(old, hashes, allow_changed)
        by_task = {}
        for task, score in before.items():
            after = task_score(new.scores[task].rewards, errors_at)
            if after is not None:
                by_task[task] = after - score
        changed = [
            task for task in old.scores if task in hashes and is_changed(old.scores[task], new.scores[task])
        ]
        clusters = {task: one.cluster for task, one in new.scores.items() if one.cluster and task in by_task}
        return cls(by_task, before, changed, span_of(old.reward_range, new.reward_range), clusters)

    def of_only(self, tasks: Collection[str]) -> "Pairing":
        return replace(self, by_task={task: self.by_task[task] for task in tasks})

    @property
    def means(self) -> Range | None:
        """The old mean and the new one."""
        if not self.by_task:
            return None
        old = fmean(self.before[task] for task in self.by_task)
        return old, old + fmean(self.by_task.values())

    @property
    def clusters(self) -> Clusters:
        return [self.cluster_of.get(task) for task in self.by_task] if self.cluster_of else ()

    @property
    def sample(self) -> tuple[Floats, float, Clusters]:
        return self.differences, self.span, self.clusters

    @property
    def differences(self) -> Floats:
        import numpy as np

        return np.array(list(self.by_task.values()), dtype=np.float64)

    @property
    def lost(self) -> list[str]:
        """The tasks that score lower than they did, the worst first."""
        lower = [task for task, change in self.by_task.items() if change < -_SAME]
        return sorted(lower, key=self.by_task.__getitem__)

    @property
    def gained(self) -> list[str]:
        return [task for task, change in self.by_task.items() if change > _SAME]

    def gate_fields(self) -> dict[str, Any]:
        """Return the fields of a gate that say which tasks moved, and how the mean did."""
        lost = self.lost
        gained = self.gained
        counts = {"lost": len(lost), "gained": len(gained)}
        return counts | {"lost_tasks": lost, "gained_tasks": gained, "means": self.means}
