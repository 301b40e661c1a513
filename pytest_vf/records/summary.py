"""What `summary.json` holds."""

from pydantic import BaseModel

from pytest_vf.records.episode import FORMAT, CellRecord
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import Usage

Range = tuple[float, float]


class TaskScores(BaseModel):
    hash: str
    rewards: list[float | None]


class CellSummary(CellRecord):
    tasks: int
    episodes: int
    solved: int
    errors: int
    missing: int
    """Episodes that were selected, but skipped or never finished."""
    truncated: int
    partial: bool
    """Whether the selection left out some of the taskset's episodes."""
    mean: float | None
    ci: Range | None
    mean_range: Range | None
    reward_range: Range
    pass_at: dict[str, float]
    pass_all: dict[str, float]
    metrics: dict[str, float]
    usage: Usage | None
    latency: float | None
    """The median length of a scored episode's run, in seconds."""
    scorer: str
    scores: dict[str, TaskScores]


class Summary(BaseModel):
    format: int = FORMAT
    complete: bool
    cells: list[CellSummary]
    gates: list[Json] = []
