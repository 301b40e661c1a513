"""A cell as `config.json` has it: what a resume must check, and what a summary needs besides the episodes."""

from collections.abc import Collection

from pytest_vf.config.rules import Rules
from pytest_vf.records.episode import CellRecord
from pytest_vf.records.ledger import CellLedger, Floor
from pytest_vf.records.messages import Json
from pytest_vf.records.scope import Omitted
from pytest_vf.records.summary import FORMAT, OTHER_TASKS, Range, RewardInputs, ScoredCell


class StoredCell(CellRecord):
    settings: Json
    selection: str
    content: str
    hash_format: int = FORMAT
    reward_code: dict[str, str]
    roles: dict[str, str]
    """A fingerprint of each role that is not under test."""
    scorer: str
    reward_inputs: RewardInputs = {}
    rules: Rules
    reward_range: Range
    reward_ranges: dict[str, Range] = {}
    grading_rules: int = 1
    solved_at: float | None = None
    episodes: int
    partial: bool
    chosen: bool
    omitted: Omitted = {}
    defined_in: str | None = None
    marks: list[str] = []
    floors: list[Floor] = []
    strict_tasks: list[str] = []
    strict_episodes: int = 0
    """The tasks that a mark or a tag makes strict, and how many of their episodes are selected."""

    def ledger(self) -> CellLedger:
        """Start its entry in the run's ledger."""
        return CellLedger(**{name: value for name, value in self if name in CellLedger.model_fields})


def scoring_change(
    old: StoredCell | ScoredCell, new: StoredCell | ScoredCell, tasks: Collection[str]
) -> str | None:
    """Why two cells' scores of these tasks are not of one kind. An input counts only if both record it."""
    if old.scorer != new.scorer:
        return "a reward or a role has changed"
    changed = set()
    for reward, inputs in new.reward_inputs.items():
        before = {_without_class(name): was for name, was in old.reward_inputs.get(reward, {}).items()}
        for name, now in inputs.items():
            was = before.get(_without_class(name), {})
            pairs = ([side.get(task, side.get(OTHER_TASKS)) for side in (was, now)] for task in tasks)
            if any(one and other and one != other for one, other in pairs):
                changed.add(name)
    return f"what a reward reads has changed: {', '.join(sorted(changed))}" if changed else None


def _without_class(name: str) -> str:
    """A task's class may be renamed, or give way to a subclass."""
    return name[max(name.find("."), 0) :]
