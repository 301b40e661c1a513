"""What a run is to play. Made by whoever collects, for the controller, which under xdist does not."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from pydantic import BaseModel

from pytest_vf.config.secrets import comparable_config
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.roles import Role
from pytest_vf.records.episode import Cell
from pytest_vf.records.messages import Json
from pytest_vf.records.stored import StoredCell
from pytest_vf.tasks.hooks import MAIN_ROLE
from pytest_vf.tasks.identity import digest, to_json_value


class PlannedCell(StoredCell):
    nodeid: str
    live_models: list[str]


class PlannedItem(NamedTuple):
    cell: int
    task: str
    hash: str
    rollouts: tuple[int, ...]
    holds_sandbox: bool


class Plan(BaseModel):
    cells: list[PlannedCell]
    items: dict[str, PlannedItem]
    """By node id, in the order of play."""
    done: list[str] = []
    """Those that an earlier try at this run has scored."""
    notes: list[str] = []

    def episodes_of(self, nodeids: Iterable[str]) -> list[tuple[Cell, str, int]]:
        items = (self.items[nodeid] for nodeid in nodeids)
        return [
            (self.cells[item.cell].cell, item.task, rollout) for item in items for rollout in item.rollouts
        ]


def settings_of(resolved: ResolvedCell, roles: Iterable[Role]) -> Json:
    """All that shapes a cell's episodes."""
    others = (role for role in roles if role.name != MAIN_ROLE)
    shaping = resolved.role(MAIN_ROLE).shape | {
        "agents": {
            role.name: {"model": role.model, "harness": role.harness_name, **role.shape} for role in others
        },
        "local": resolved.config.local.model_dump(),
        "taskset": resolved.taskset.model_dump(
            exclude={"harnesses", "runtimes", "default_recording", "agents"}
        ),
        f"runtimes.{resolved.cell.runtime}": resolved.place.sandbox.model_dump(),
    }
    public: Json = comparable_config(to_json_value(shaping, lenient=True))
    return public


def selection_of(jobs: Collection[Job]) -> str:
    return digest(sorted((job.task.id, rollout) for job in jobs for rollout in job.rollouts))


def content_of(jobs: Collection[Job]) -> str:
    tasks = {job.task.id: job.task for job in jobs}
    passed = {name for job in jobs for name in getattr(job.resolved.taskset, "pass_env", ())}
    boxes = {
        name: task.sandbox and comparable_config(task.sandbox.model_dump(mode="json"), passed)
        for name, task in tasks.items()
    }
    return digest(
        {name: (task.hash, task.system_prompt, task.skills, boxes[name]) for name, task in tasks.items()}
    )
