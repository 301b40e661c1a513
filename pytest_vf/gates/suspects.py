"""Tells a broken case from a flaky one. A run asks this while it plays, and the gate asks it at the end."""

from typing import Literal, NamedTuple

from pytest_vf.config.rules import Rules
from pytest_vf.gates.alpha import share_of_alpha
from pytest_vf.gates.pairing import span_of
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import CellSummary, TaskScores
from pytest_vf.records.tolerance import reaches
from pytest_vf.stats.streaks import failures_needed, low_scores_needed, rollouts_needed
from pytest_vf.text import count

_DOUBT = "Telling a broken case from a flaky one needs"
_FEW = 4
"""The further plays of a suspect that the baseline is too small to confirm."""
_FOR_LOW_SCORES = 0.2
"""The part of a case's level that goes to its reward. The rest goes to whether it is solved."""
_SMALLEST_FALL = 0.1
"""Of the reward's range. Any edit moves a continuous score a little, and that breaks nothing."""


class Finding(NamedTuple):
    state: Literal["fine", "flaky", "broken", "unconfirmed"]
    wants_more: bool = False
    """Whether it is to be played again."""
    doubt: str = ""
    """Why it is not confirmed."""


class Suspects:
    """The cases of one cell. `cells` counts those of the run that have a baseline."""

    def __init__(self, old: CellSummary, new: CellSummary | StoredCell, rules: Rules, cells: int) -> None:
        self._old, self._most = old.scores, rules.gate.max_confirmations
        level = share_of_alpha(rules, cells) / max(1, len(old.scores))
        self._for_failures = level * (1 - _FOR_LOW_SCORES)
        self._for_scores = level * _FOR_LOW_SCORES
        self._fall = max(rules.gate.margin, _SMALLEST_FALL * span_of(old.reward_range, new.reward_range))
        self._solved_at = old.reward_range[1] if new.solved_at is None else new.solved_at

    def examine(self, task: str, own: TaskScores, confirming: TaskScores | None) -> Finding:
        """The task must pair with the baseline's."""
        if own.xfail or not own.scored:
            return Finding("fine")
        before = self._old[task].scored
        more = confirming.scored if confirming else []
        seen = own.scored + more
        solved = (own.solved or 0) + ((confirming and confirming.solved) or 0)
        passed = self._passed(task)
        most = len(own.scored) + self._most
        streaks = []
        if not solved:
            streaks.append(failures_needed(len(before), self._for_failures, most).get(passed))
        if not reaches(max(seen), min(before) - self._fall):
            streaks.append(low_scores_needed(len(before), self._for_scores, most))
        if needed := min(filter(None, streaks), default=None):
            if len(seen) >= needed:
                return Finding("broken")
            has_error = confirming and None in confirming.rewards
            cause = (
                "Playing it again ended in an error" if has_error else "This run did not play it that often"
            )
            return Finding("unconfirmed", True, f"{_DOUBT} {count(needed, 'such result')} in a row. {cause}.")
        if not solved and passed == len(before):
            enough = max(len(before) + 1, self.rollouts_needed(len(own.scored)))
            doubt = (
                f"{_DOUBT} a baseline of {count(enough, 'rollout')} or more, and this one has {len(before)}."
            )
            return Finding("unconfirmed", len(more) < min(_FEW, self._most), doubt)
        return Finding("flaky" if more or 0 < solved < len(seen) else "fine")

    def rollouts_needed(self, per_run: int = 1) -> int:
        """Of a baseline that can confirm a broken case, in a run with this many rollouts."""
        return rollouts_needed(self._for_failures, per_run + self._most)

    def _passed(self, task: str) -> int:
        old = self._old[task]
        return sum(reaches(one, self._solved_at) for one in old.scored) if old.solved is None else old.solved
