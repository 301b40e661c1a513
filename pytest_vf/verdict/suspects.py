"""Tells a broken case from a flaky one. A run asks this while it plays, and the gate asks it at the end.

A case is a suspect while it has never passed, or while its total or one of its rewards has always been far
under the baseline's lowest. It is played again until one play clears it, or until the streak is too long for
chance. After five passes in a suite of 40, for example, the seventh failure in a row shows that it broke.
"""

import math
from typing import Literal, NamedTuple

from pytest_vf.config.rules import GateSettings
from pytest_vf.records.episode import PASSED, reaches
from pytest_vf.records.summary import ScoredCell, TaskScores
from pytest_vf.stats.permutation import chances_of_a_drop
from pytest_vf.stats.streaks import failures_needed, low_scores_needed, rollouts_needed
from pytest_vf.text import count
from pytest_vf.verdict.pairing import span_of
from pytest_vf.verdict.rollouts import ANY_SCORE, TOTAL, Series, joined, series_of

FEWEST_ROLLOUTS = 5
"""What `--vf-accept` stores at least."""
_MOST_ROLLOUTS = 20
"""The most that a baseline is asked for. A very low `gate.max_confirmations` would call for hundreds."""
_FEW_PLAYS = 4
"""The further plays of a suspect that a baseline of under `FEWEST_ROLLOUTS` cannot confirm."""
_FOR_LOW_SCORES = 0.2
_FOR_RATES = 0.4
"""These are parts of a case's level. The rest goes to its streak of failures."""
_SMALLEST_FALL = 0.1
"""The share of its range by which a reward must fall, since any edit moves a continuous score a little."""
_DOUBT = "Telling a broken case from a flaky one needs"


class Finding(NamedTuple):
    """What is known so far about whether one case has changed."""

    state: Literal["fine", "flaky", "broken", "unconfirmed"]
    wants_more: bool = False
    """Whether it is to be played again."""
    doubt: str = ""
    """Why it is not confirmed."""
    fallen: tuple[str, ...] = ()
    """The named rewards that stayed low."""

    @property
    def has_changed(self) -> bool:
        """Whether further plays are done, and none of them cleared it."""
        return self.state in ("broken", "unconfirmed") and not self.wants_more


class Suspects:
    """Examines the cases of one cell. With `upwards`, it looks in the same way for cases that got better.

    `level` is the chance of a false alarm that one case may have.
    """

    def __init__(
        self, old: ScoredCell, new: ScoredCell, settings: GateSettings, level: float, upwards: bool = False
    ) -> None:
        self._old = old
        self._new = new
        self._settings = settings
        self._level = level
        self._upwards = upwards

    def examine(self, task: str, own: TaskScores, confirming: TaskScores | None) -> Finding:
        """Judge one case by its own rollouts and its confirming ones. It must pair with the baseline's."""
        if own.xfail or not own.scored:
            return Finding("fine")
        old = self._old.scores[task]
        seen = joined(own, confirming)
        plays = len(seen.scored)
        first = self._series(old, own)
        rate_level = self._rate_level(len(old.scored), len(own.scored), len(first))
        lower = self._significantly_lower(first, rate_level / len(first)) if rate_level else []
        if lower:
            return Finding("broken", fallen=_named(lower))

        most = len(own.scored) + self._settings.max_confirmations
        old_passes = self._passes(old)
        never_passes = self._passes(seen) == 0
        low = self._always_low(self._series(old, seen))
        streaks = []
        if never_passes:
            level = self._level * (1 - _FOR_LOW_SCORES) - rate_level
            streaks.append(failures_needed(len(old.scored), level, most).get(old_passes))
        if low:
            level = self._level * _FOR_LOW_SCORES / len(first)
            streaks.append(low_scores_needed(len(old.scored), level, most))

        needed = min(filter(None, streaks), default=None)
        if needed and plays >= needed:
            return Finding("broken", fallen=_named(low))
        if needed:
            cause = "This run did not play it that often"
            if confirming and None in confirming.rewards:
                cause = "Playing it again ended in an error"
            doubt = f"{_DOUBT} {count(needed, 'such result')} in a row. {cause}."
            return Finding("unconfirmed", True, doubt, _named(low))
        if low or (never_passes and old_passes == len(old.scored)):
            return self._beyond_proof(old, plays - len(own.scored), _named(low))
        is_mixed = 0 < self._passes(seen) < plays
        return Finding("flaky" if is_mixed or self._always_low(first) else "fine")

    def rollouts_needed(self, scores: TaskScores) -> int:
        """Return how many rollouts a baseline needs, to confirm that a case like this one broke."""
        most = 1 + self._settings.max_confirmations
        needed = rollouts_needed(self._level * (1 - _FOR_LOW_SCORES), most)
        series = len(self._series(scores, scores))
        if series > 1 or not set(scores.scored) <= set(self._new.reward_range):
            level = self._level * _FOR_LOW_SCORES / series
            while needed < _MOST_ROLLOUTS and not low_scores_needed(needed, level, most):
                needed += 1
        return min(max(needed, FEWEST_ROLLOUTS), _MOST_ROLLOUTS)

    def _beyond_proof(self, old: TaskScores, further_plays: int, fallen: tuple[str, ...]) -> Finding:
        """Return the finding on a suspect that no streak could confirm against this baseline."""
        had = len(old.scored)
        enough = self.rollouts_needed(old)
        plays = self._settings.max_confirmations
        if had < FEWEST_ROLLOUTS:
            plays = min(plays, _FEW_PLAYS)
        if had < enough:
            doubt = f"{_DOUBT} a baseline of {count(enough, 'rollout')}, and this one has {had}."
        else:
            doubt = f"{_DOUBT} more plays than gate.max_confirmations allows."
        return Finding("unconfirmed", further_plays < plays, doubt, fallen)

    def _series(self, old: TaskScores, new: TaskScores) -> dict[str, Series]:
        found = series_of(old, new, self._old.penalties)
        if len(found) == 2:  # a lone reward says what the total says
            found = {TOTAL: found[TOTAL]}
        if ANY_SCORE in found:  # the streak of failures covers it
            del found[PASSED]
        if self._upwards:
            return {name: series.mirrored() for name, series in found.items()}
        return found

    def _always_low(self, series: dict[str, Series]) -> list[str]:
        """Return the series whose new scores all lie far under the baseline's lowest."""
        return [name for name, (old, new) in series.items() if reaches(min(old) - max(new), self._fall(name))]

    def _rate_level(self, old_rollouts: int, new_rollouts: int, series: int) -> float:
        """Return the level of the test on a run's own rollouts, or 0 if they are too few to show anything."""
        level = self._level * _FOR_RATES
        return level if math.comb(old_rollouts + new_rollouts, new_rollouts) * level >= series else 0

    def _significantly_lower(self, series: dict[str, Series], level: float) -> list[str]:
        fallen = (name for name, one in series.items() if reaches(one.drop, self._fall(name)))
        return [name for name in fallen if chances_of_a_drop([series[name]]).p <= level]

    def _fall(self, name: str) -> float:
        """Return the smallest fall of this reward that can break a case."""
        if name == TOTAL:
            span = span_of(self._old.reward_range, self._new.reward_range)
        else:
            span = span_of(self._old.range_of(name), self._new.range_of(name))
        return max(self._settings.margin, _SMALLEST_FALL * span) or math.inf

    def _passes(self, scores: TaskScores) -> int:
        """Count the rollouts that are solved, or with `upwards` those that are not."""
        solved = scores.solved
        if solved is None:
            solved_at = self._old.reward_range[1] if self._new.solved_at is None else self._new.solved_at
            solved = sum(reaches(reward, solved_at) for reward in scores.scored)
        return len(scores.scored) - solved if self._upwards else solved


def _named(series: list[str]) -> tuple[str, ...]:
    return tuple(name for name in series if name != TOTAL)
