"""A cell as `config.json` has it: what a resume must check, and what a summary needs besides the episodes."""

from pytest_vf.config.rules import Rules
from pytest_vf.records.episode import CellRecord
from pytest_vf.records.messages import Json
from pytest_vf.records.summary import Range


class StoredCell(CellRecord):
    settings: Json
    selection: str
    content: str
    reward_code: dict[str, str]
    roles: dict[str, str]
    """A fingerprint of each role that is not under test."""
    scorer: str
    rules: Rules
    reward_range: Range
    episodes: int
    partial: bool
    chosen: bool
