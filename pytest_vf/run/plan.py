"""What a run is to play. Under xdist each worker makes the same plan, and sends it to the controller."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from pytest_vf.config.secrets import comparable_config
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.episode.roles import Role
from pytest_vf.records.episode import Cell
from pytest_vf.records.ledger import Scope
from pytest_vf.records.messages import Json
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import ScoredCell
from pytest_vf.tasks.hooks import MAIN_ROLE
from pytest_vf.tasks.identity import digest, to_json_value
from pytest_vf.verdict.missing import Unjudged


@dataclass(frozen=True)
class Origin:
    """How a run was asked for."""

    folder: Path
    """Where relative paths start."""
    root: Path
    """The project's."""
    selected_by: str
    given: Json
    """The config that a resume needs, since it does not come by itself."""
    command: Callable[[Mapping[str, str]], str]
    """Spells the same request with some config keys changed, for a message."""
    rules_out: Callable[[ScoredCell, bool], str | None] = lambda cell, is_absent: None
    """Gives the expression, `-k` or `-m`, that could not have selected this cell of a baseline. The flag says
    whether its taskset is absent too, so that it might have been played on other axes."""
    rules_out_test: Callable[[ScoredCell, str], str | None] = lambda cell, task: None
    """The same for one eval test of a baseline's cell."""
    outputs: tuple[Path, ...] = ()
    """The files that the driver itself writes, such as a JUnit report."""

    def path_of(self, text: str) -> Path:
        return self.folder / Path(text).expanduser()


class PlannedCell(StoredCell):
    """A cell as its run will store it, with what only the live run needs."""

    nodeid: str
    live_models: list[str]
    has_clusters: bool = False
    has_aggregates: bool = False
    ids_from_values: list[str] = []
    call_no_model: list[str] = []
    mapped_models: list[str] = []
    can_be_rescored: bool = True
    uncomputed_aggregates: list[str] = []
    """These five are for the ledger."""


class PlannedItem(NamedTuple):
    cell: int
    task: str
    hash: str
    rollouts: tuple[int, ...]
    image: str


class Plan(BaseModel):
    cells: list[PlannedCell]
    items: dict[str, PlannedItem]
    """By name, which under pytest is the node id, in the order of play."""
    done: list[str] = []
    """Those that an earlier try at this run has scored."""
    skipped: dict[str, str] = {}
    """Those that cannot be played, with the reason."""
    notes: list[str] = []
    warnings: list[str] = []
    """These are shown at the start, as the notes are, and again in the summary."""
    problems: list[str] = []
    accepting: bool = False
    replaces_all: bool = False
    shard: str | None = None
    """These four are as in the ledger."""
    portable_contents: list[str] = []
    """For a shard: each cell's `content`, as it is in a checkout at any path."""
    scope: Scope = Scope()
    unjudged: Unjudged = Unjudged()
    """The gates of config that will have nothing to judge. The run adds those of the baselines."""
    baselines: dict[str, str] = {}
    """By casefolded taskset, where "" stands for every other."""
    beyond_count: dict[int, list[str]] = {}
    """By cell, the baseline's tasks that exist and that `--vf-tasks` left out. A worker may not know."""
    renamed: dict[str, dict[str, tuple[str, str]]] = {}
    """By taskset, as `CellLedger.renamed`. A worker that lacks the baseline knows fewer."""

    @property
    def may_play_again(self) -> bool:
        """Whether a gate may ask for further episodes."""
        return any(cell.rules.baseline and cell.rules.confirm for cell in self.cells)

    @property
    def episodes_left(self) -> int:
        return len(self.episodes_of(self.items.keys() - set(self.done)))

    def episodes_of(self, names: Iterable[str]) -> list[tuple[Cell, str, int]]:
        items = (self.items[name] for name in names)
        return [
            (self.cells[item.cell].cell, item.task, rollout) for item in items for rollout in item.rollouts
        ]


def settings_of(resolved: ResolvedCell, roles: Iterable[Role]) -> Json:
    """Give all that shapes a cell's episodes."""
    others = (role for role in roles if role.name != MAIN_ROLE)
    shaping = resolved.role(MAIN_ROLE).shape | {
        "agents": {
            role.name: {"model": role.model, "harness": role.harness_name, **role.shape} for role in others
        },
        "local": resolved.config.local.model_dump(),
        "taskset": resolved.taskset.model_dump(
            exclude={"harnesses", "runtimes", "default_recording", "agents"}
        ),
        f"runtimes.{resolved.cell.runtime}": resolved.runtime.sandbox.model_dump(),
    }
    public: Json = comparable_config(to_json_value(shaping, lenient=True))
    return public


def selection_of(jobs: Collection[Job]) -> str:
    """Give a digest of which episodes these jobs play."""
    return digest(sorted((job.task.id, rollout) for job in jobs for rollout in job.rollouts))


def content_of(jobs: Collection[Job], root: Path | None = None) -> str:
    """Give a digest of what their tasks hold. With the project's `root`, its place plays no part."""
    tasks = {job.task.id: job.task for job in jobs}
    passed = {name for job in jobs for name in getattr(job.resolved.taskset, "pass_env", ())}
    left_out = {"storage_mb"}  # it is no limit, and stored digests lack it
    boxes = {
        name: task.sandbox
        and comparable_config(task.sandbox.model_dump(mode="json", exclude=left_out), passed)
        for name, task in tasks.items()
    }
    held = {name: (task.hash, task.system_prompt, task.skills, boxes[name]) for name, task in tasks.items()}
    return digest(without_root(to_json_value(held), str(root)) if root else held)


def without_root(value: Any, root: str) -> Any:
    """Return a JSON value in which the paths inside this folder are relative to it."""
    if isinstance(value, dict):
        return {without_root(key, root): without_root(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [without_root(item, root) for item in value]
    return value.replace(root, ".") if isinstance(value, str) else value
