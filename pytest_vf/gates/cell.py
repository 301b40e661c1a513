"""What a gate judges."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pytest_vf.config.rules import Rules
from pytest_vf.gates.pairing import Pairing
from pytest_vf.records.summary import CellSummary, Gate, Verdict
from pytest_vf.records.tolerance import reaches
from pytest_vf.text import count

if TYPE_CHECKING:
    from pytest_vf.gates.early import EarlyTest


@dataclass(frozen=True)
class GatedCell:
    """A cell, and all that its gates depend on."""

    cell: CellSummary
    rules: Rules
    old: CellSummary | None = None
    early: "EarlyTest | None" = None
    """Given if it ended the cell."""

    @cached_property
    def pairing(self) -> Pairing | None:
        worst = self.cell.reward_range[0]
        return Pairing.of(self.old, self.cell, self.rules.gate.allow_changed, worst) if self.old else None

    @property
    def tolerates_errors(self) -> bool:
        return reaches(self.rules.gate.max_error_rate * self.cell.episodes, self.cell.errors)

    @property
    def gap(self) -> str | None:
        """Why no gate can judge this cell, if none can."""
        cell = self.cell
        if not self.tolerates_errors:
            allowed = f"gate.max_error_rate is {self.rules.gate.max_error_rate:g}"
            return f"{cell.errors:,} of {count(cell.episodes, 'episode')} ended in an error, and {allowed}."
        if cell.missing and not self.early:
            return f"{count(cell.missing, 'selected episode')} skipped or unfinished."
        return None

    @property
    def unchosen(self) -> str | None:
        if self.cell.partial and not self.cell.chosen:
            return "Only a part of the taskset ran, and not one that --vf-tasks, -k or -m chose."
        return None

    def gate(self, kind: str, verdict: Verdict, reason: str, **figures: Any) -> Gate:
        fails = verdict != "pass" and (verdict != "inconclusive" or self.rules.gate.inconclusive == "fail")
        return Gate(
            **self.cell.cell._asdict(), kind=kind, verdict=verdict, fails=fails, reason=reason, **figures
        )
