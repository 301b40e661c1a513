"""What a run is to play. Made by whoever collects, for the controller, which under xdist does not."""

from typing import NamedTuple

from pydantic import BaseModel

from pytest_vf.records.episode import CellRecord
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import Range


class PlannedCell(CellRecord):
    partial: bool
    reward_range: Range
    scorer: str
    knobs: Json


class PlannedEpisode(NamedTuple):
    cell: int
    task: str
    hash: str
    rollout: int
    holds_sandbox: bool


class Plan(BaseModel):
    cells: list[PlannedCell]
    episodes: dict[str, PlannedEpisode]
    """By node id, in the order of collection."""
    notes: list[str]
