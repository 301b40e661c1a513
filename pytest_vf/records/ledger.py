"""A run's ledger: what its gates expected, what was selected, and why the rest was not.

It is stored in `summary.json`. With the scores and a baseline, it is all that a verdict depends on.
"""

from pydantic import BaseModel

from pytest_vf.config.rules import Rules
from pytest_vf.records.episode import CellRecord
from pytest_vf.records.trace import Usage

BY_PATH = "path"
BY_KEYWORD = "-k"
BY_MARK = "-m"
BY_COUNT = "--vf-tasks"
BY_RESCORE = "--vf-rescore"
BY_SHARD = "--vf-shard"
ON_PURPOSE = (BY_PATH, BY_KEYWORD, BY_MARK, BY_COUNT, BY_RESCORE, BY_SHARD)
BY_LAST_RUN = "--lf"
BY_NODE_ID = "node id"
ONE_BY_ONE = (BY_LAST_RUN, BY_NODE_ID)
"""These pick single tests, which is enough for `strict` and for no figure over a whole cell."""
UNEXCUSED = "other"
Omitted = dict[str, list[str]]
"""Task ids, by what left them out. A list is empty where the tasks were never loaded."""


class LeftOut(CellRecord):
    """A cell of which no episode was selected."""

    by: str


class Scope(BaseModel):
    """The paths and the axes that a run was given, and the cells that its selection left out."""

    paths: list[str] = ["."]
    """pytest's arguments, from the rootdir."""
    axes: list[str] = []
    """The axes whose values a flag or a variable chose."""
    left_out: list[LeftOut] = []

    def includes(self, place: str | None) -> bool:
        """Whether any part of a file or `file::Class` is selected. An unknown place could be anywhere."""
        if place is None:
            return "." in self.paths
        return self.holds(place) or any(_is_in(path, place) for path in self.paths)

    def holds(self, place: str) -> bool:
        """Whether all of a file or `file::Class` is selected."""
        return any(_is_in(place, path) for path in self.paths)


def _is_in(inner: str, outer: str) -> bool:
    return outer in (inner, ".") or inner.startswith((f"{outer}/", f"{outer}::"))


class Floor(BaseModel):
    """The `min_reward` of one `vf_eval` marker."""

    owner: str
    limit: float
    tasks: list[str]
    episodes: int = 0
    """How many episodes of those tasks are selected."""


class MissingGate(CellRecord):
    """A gate that is set, and that had nothing to judge."""

    kind: str
    reason: str


class CellLedger(CellRecord):
    """The rules of one cell, and the facts about its selection that its scores do not show."""

    rules: Rules = Rules()
    tasks: int = 0
    """How many tasks are selected."""
    in_other_shards: int = 0
    """How many of the cell's episodes the other shards play."""
    uncomputed_aggregates: list[str] = []
    """The taskset's aggregates, if the run was played in shards. They need all episodes, and its code."""
    floors: list[Floor] = []
    strict_tasks: list[str] = []
    strict_episodes: int = 0
    """The tasks that a mark or a tag makes strict, and how many of their episodes are selected."""
    ids_from_values: list[str] = []
    """The test functions whose cases get their ids from their parameters, and not from `ids=`."""
    call_no_model: list[str] = []
    """The eval tests that are marked with `calls=False`."""
    mapped_models: list[str] = []
    """The models to which `model_map` sends calls."""
    can_be_rescored: bool = True
    """False for eval tests, and for tasks that another framework scores while it plays them."""
    ruled_out: dict[str, str] = {}
    """The baseline's cases that were not collected, by the `-k` or `-m` that would have left each out."""
    renamed: dict[str, tuple[str, str]] = {}
    """By an eval test's former hash, its id and its hash today. `migrate.with_todays_ids` applies them."""
    baseline_digest: str | None = None
    """Identifies the baseline that the run had. The two fields below hold only for that one."""
    removed: list[str] | None = None
    """The baseline's tasks that the taskset no longer loads, if it was searched for them."""
    stopped_after: list[str] | None = None
    """If the early test ended the cell: the tasks that it counted."""


class RunCalls(BaseModel):
    """The model calls that belong to no case: those at import, and in fixtures that outlast a test."""

    calls: int
    cached: int
    """How many of them the cache answered."""
    usage: Usage | None


class Ledger(BaseModel):
    """What a verdict needs to know about a run, apart from its scores."""

    cells: list[CellLedger] = []
    scope: Scope = Scope()
    baselines: dict[str, str] = {}
    """The baseline of each taskset, by its casefolded name. "" stands for every other taskset."""
    missing: list[MissingGate] = []
    excused: list[str] = []
    """A sentence for each gate of the config that a selection left out."""
    problems: list[str] = []
    """What went wrong with the run itself, such as a spent budget."""
    run_calls: RunCalls | None = None
    is_offline: bool = False
    shard: str | None = None
    """Which part of a run this is, as in "1/3". It then judges only its own cases."""
    unfinished_shards: list[str] = []
    """In a merged run: a sentence for each shard that is missing or did not finish."""
    accepting: bool = False
    """Whether the run updates the baseline, and so is judged by no gate."""
    replaces_all: bool = False
    """Whether it was also told how many rollouts to play, which replaces every case."""
