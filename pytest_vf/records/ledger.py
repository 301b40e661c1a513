"""A run's ledger: what its gates expected, what was selected, and why the rest was not.

It is stored in `summary.json`. With the scores and a baseline, it is all that a verdict depends on.
"""

from pydantic import BaseModel

from pytest_vf.config.rules import Rules
from pytest_vf.records.episode import CellRecord
from pytest_vf.records.scope import Scope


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
    floors: list[Floor] = []
    strict_tasks: list[str] = []
    strict_episodes: int = 0
    """The tasks that a mark or a tag makes strict, and how many of their episodes are selected."""
    ids_from_values: list[str] = []
    """The test functions whose cases get their ids from their parameters, and not from `ids=`."""
    ruled_out: dict[str, str] = {}
    """The baseline's cases that were not collected, by the `-k` or `-m` that would have left each out."""
    renamed: dict[str, tuple[str, str]] = {}
    """By an eval test's former hash, its id and its hash today. `migrate.with_todays_ids` applies them."""
    former_ids: dict[str, str] = {}
    """By an eval test's id, the former id under which its replies may be cached."""
    baseline_digest: str | None = None
    """Identifies the baseline that the run had. The two fields below hold only for that one."""
    removed: list[str] | None = None
    """The baseline's tasks that the taskset no longer loads, if it was searched for them."""
    stopped_after: list[str] | None = None
    """If the early test ended the cell: the tasks that it counted."""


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
    accepting: bool = False
    """Whether the run updates the baseline, and so is judged by no gate."""
    replaces_all: bool = False
    """Whether it was also told how many rollouts to play, which replaces every case."""
