"""What a run is to play. Made by whoever collects, for the controller, which under xdist does not."""

from collections.abc import Collection
from typing import NamedTuple

from pydantic import BaseModel

from pytest_vf.config.rules import Rules
from pytest_vf.config.secrets import public_config
from pytest_vf.episode.job import Job, Stage
from pytest_vf.records.episode import CellRecord
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import Range
from pytest_vf.tasks.identity import digest, to_json_value


class StoredCell(CellRecord):
    """As `config.json` has it: what a resume or a rescore must be able to check."""

    settings: Json
    selection: str
    content: str
    reward_code: dict[str, str]
    scorer: str


class PlannedCell(StoredCell):
    nodeid: str
    rules: Rules
    reward_range: Range
    partial: bool
    chosen: bool


class PlannedEpisode(NamedTuple):
    cell: int
    task: str
    hash: str
    rollout: int
    holds_sandbox: bool


class Plan(BaseModel):
    cells: list[PlannedCell]
    episodes: dict[str, PlannedEpisode]
    """By node id, in the order of play."""
    done: list[str] = []
    """Those that an earlier try at this run has scored."""
    notes: list[str] = []


def settings_of(stage: Stage) -> Json:
    """All that shapes a cell's episodes. Where the server is and how it is retried does not."""
    shaping = stage.config.model_dump(
        include={"system_prompt", "prompt_template", "sampling", "limits", "local"}
    )
    shaping |= {
        "taskset": stage.taskset.model_dump(exclude={"harnesses", "runtimes", "default_recording"}),
        f"harnesses.{stage.cell.harness}": stage.harness.model_dump(),
        f"runtimes.{stage.cell.runtime}": stage.sandbox.model_dump(),
    }
    public: Json = public_config(to_json_value(shaping, lenient=True))
    return public


def selection_of(jobs: Collection[Job]) -> str:
    return digest(sorted((job.task.id, job.rollout) for job in jobs))


def content_of(jobs: Collection[Job]) -> str:
    tasks = {job.task.id: job.task for job in jobs}
    boxes = {
        name: task.sandbox and public_config(task.sandbox.model_dump(mode="json"))
        for name, task in tasks.items()
    }
    return digest({name: (task.hash, task.system_prompt, boxes[name]) for name, task in tasks.items()})
