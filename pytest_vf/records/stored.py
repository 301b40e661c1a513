"""A cell as `config.json` has it: what a resume must check, and what a summary needs besides the episodes."""

import json
from collections.abc import Collection, Iterator, Mapping

from pydantic import BaseModel

from pytest_vf.config.rules import Rules
from pytest_vf.records.episode import CellRecord
from pytest_vf.records.ledger import CellLedger, Floor, Omitted
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import FORMAT, OTHER_TASKS, Range, RewardInputs, ScoredCell

CURRENT = "@2"
"""In `reward_inputs`, the suffix of a reward's name. The bare name has the digests that format 1 stored."""
TERMS = "rewards and roles"
"""The one input under the key `CURRENT` itself: the rewards' names, weights and ranges, and the roles."""
IGNORED = "@ignored"
"""The key that lists the taskset's `ignored_inputs`, with no digests."""
INSIDE = " > "
"""Joins the name of an input with that of a value inside it."""
CODE = "()"
"""Ends the digest of a function or a class."""


class Unsharded(BaseModel):
    """The fields of a `StoredCell` that a shard narrows, as they are for the whole run."""

    episodes: int
    strict_episodes: int
    partial: bool
    chosen: bool
    omitted: Omitted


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
    unsharded: Unsharded | None = None
    """Only a shard has this. Its other fields, such as the digests, describe the whole run."""

    def ledger(self) -> CellLedger:
        """Start its entry in the run's ledger."""
        entry = CellLedger(**{name: value for name, value in self if name in CellLedger.model_fields})
        if self.unsharded:
            entry.in_other_shards = self.unsharded.episodes - self.episodes
        return entry


def scoring_change(
    old: StoredCell | ScoredCell, new: StoredCell | ScoredCell, tasks: Collection[str]
) -> str | None:
    """Say why two cells' scores of these tasks are not comparable, or return None if they are."""
    terms = [(_terms(old, task), _terms(new, task)) for task in tasks]
    if terms and all(was and now for was, now in terms):
        is_other_scorer = any(was != now for was, now in terms)
        rewards = [reward for reward in new.reward_inputs if reward.endswith(CURRENT)]
    else:  # one side has only the digests of format 1
        is_other_scorer = old.scorer != new.scorer
        rewards = list(new.reward_inputs)
    if is_other_scorer:
        return "a reward or a role has changed"
    changed: dict[str, str] = {}
    for reward in rewards:
        changed.update(_changed_inputs(old, new, reward, tasks))
    if code := sorted(name for name, digest in changed.items() if digest.endswith(CODE)):
        return f"a reward's code has changed: {', '.join(code)}"
    if changed:
        return f"what a reward reads has changed: {', '.join(sorted(changed))}{_how_to_ignore(changed, new)}"
    return None


def _terms(cell: StoredCell | ScoredCell, task: str) -> str | None:
    return _of_task(cell.reward_inputs.get(CURRENT, {}).get(TERMS, {}), task)


def _of_task(digests: Mapping[str, str], task: str) -> str | None:
    return digests.get(task, digests.get(OTHER_TASKS))


def _changed_inputs(
    old: StoredCell | ScoredCell, new: StoredCell | ScoredCell, reward: str, tasks: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the name and the new digest of each input that differs.

    An input counts only if both sides record it, so that it can be ignored after the baseline was made.
    """
    before = {_without_class(name): was for name, was in old.reward_inputs.get(reward, {}).items()}
    for name, now in new.reward_inputs[reward].items():
        was = before.get(_without_class(name), {})
        if was == now:
            continue
        for task in tasks:
            old_digest = _of_task(was, task)
            new_digest = _of_task(now, task)
            if old_digest and new_digest and old_digest != new_digest:
                yield name, new_digest
                break


def _without_class(name: str) -> str:
    """Drop the name of the task's class, which may be renamed or give way to a subclass."""
    _, dot, attribute = name.partition(".")
    return dot + attribute if dot else name


def _holds_code(name: str, cell: StoredCell | ScoredCell) -> bool:
    for inputs in cell.reward_inputs.values():
        for inner, digests in inputs.items():
            is_inside = inner == name or inner.startswith(name + INSIDE)
            if is_inside and any(digest.endswith(CODE) for digest in digests.values()):
                return True
    return False


def _how_to_ignore(changed: Collection[str], cell: StoredCell | ScoredCell) -> str:
    names = {name.rpartition(INSIDE)[2].rpartition(".")[2] for name in changed}
    if not all(name.isidentifier() for name in names):  # such as the judge of an eval test
        return ""
    if any(_holds_code(name, cell) for name in changed):  # ignoring it would hide every edit of that code
        return ""
    names.update(cell.reward_inputs.get(IGNORED, ()))
    line = f"ignored_inputs: list[str] = {json.dumps(sorted(names), ensure_ascii=False)}"
    return f". If that cannot affect a score, give the taskset the line `{line}`"
