"""Cuts a plan down to one shard, and describes what that shard stores for `vf merge`.

Every shard first plans the whole run, and keeps all of its cells. Say a cell has the tasks a, b and c, the
baseline also has d, and a falls into shard 1. That shard plays a, and notes that b and c are left to others.
So it knows that d is gone, and it shares alpha out as the whole run would. Its digests cover a, b and c, so
the merge can tell whether all shards are parts of one run, and which episodes that run must have.
"""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel

from pytest_vf.config.shard import Shard
from pytest_vf.episode.job import Job
from pytest_vf.records.baseline import Baseline
from pytest_vf.records.ledger import BY_SHARD, ON_PURPOSE, Ledger
from pytest_vf.records.stored import Unsharded
from pytest_vf.records.summary import FORMAT
from pytest_vf.run.plan import Plan, PlannedCell, content_of
from pytest_vf.tasks.taskset import aggregates_of
from pytest_vf.text import count

SHARD_FILE = "shard.json"


class ShardRecord(BaseModel):
    """What a shard stores as it begins, so that the merge needs nothing but the shards' folders."""

    format: int = FORMAT
    root: str
    """Where the project was checked out."""
    portable_contents: list[str]
    """As in the plan."""
    ledger: Ledger
    baselines: dict[str, Baseline]


def plays(shard: Shard, job: Job) -> bool:
    """Whether a job falls into a shard. All rollouts, models and variants of a task fall into the same."""
    return shard.holds(job.resolved.cell.taskset, job.task.id)


def cut_to_a_shard(plan: Plan, shard: Shard, jobs: Mapping[str, Job], root: Path) -> None:
    """Take the other shards' items out of the plan of a whole run. `jobs` are by name."""
    by_cell = defaultdict(list)
    for name, item in plan.items.items():
        by_cell[item.cell].append(jobs[name])
    for number, cell in enumerate(plan.cells):
        plan.portable_contents.append(content_of(by_cell[number], root))
        if cell.has_aggregates:
            cell.uncomputed_aggregates = list(aggregates_of(type(by_cell[number][0].resolved.taskset)))
            cell.has_aggregates = False
        _leave_out(cell, [job for job in by_cell[number] if not plays(shard, job)])
    whole = len(plan.episodes_of(plan.items))
    plan.shard = str(shard)
    plan.items = {name: item for name, item in plan.items.items() if plays(shard, jobs[name])}
    plan.skipped = {name: reason for name, reason in plan.skipped.items() if plays(shard, jobs[name])}
    plan.notes.append(f"shard {shard}: {len(plan.episodes_of(plan.items)):,} of {count(whole, 'episode')}")


def _leave_out(cell: PlannedCell, others: list[Job]) -> None:
    cell.unsharded = Unsharded.model_validate(cell.model_dump(include=set(Unsharded.model_fields)))
    if not others:
        return
    strict = set(cell.strict_tasks)
    cell.episodes -= sum(len(job.rollouts) for job in others)
    cell.strict_episodes -= sum(len(job.rollouts) for job in others if job.task.id in strict)
    cell.omitted = cell.omitted | {BY_SHARD: list(dict.fromkeys(job.task.id for job in others))}
    cell.partial = True
    cell.chosen = all(by in ON_PURPOSE for by in cell.omitted)
