"""What a gate judges."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pytest_vf.config.rules import Rules
from pytest_vf.gates.coverage import removed_tasks
from pytest_vf.gates.owed import HIDDEN_BY, HOW_TO_CHOOSE, is_excused
from pytest_vf.gates.pairing import Pairing, task_score
from pytest_vf.records.scope import BY_COUNT, BY_PATH
from pytest_vf.records.stored import Floor
from pytest_vf.records.summary import CellSummary, Gate, Verdict
from pytest_vf.records.tolerance import reaches
from pytest_vf.text import count, listed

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
    known_removed: list[str] | None = None
    """Given if the taskset was searched for the baseline's tasks."""
    floors: Sequence[Floor] = ()
    planned_strict: Collection[str] = ()
    strict_episodes: int = 0
    """The tasks that the plan made strict, and how many of their episodes it selected."""

    @property
    def strict_tasks(self) -> set[str]:
        tags = set(self.rules.gate.strict_tags)
        tagged = (
            task for task, scores in self.cell.scores.items() if tags and tags.intersection(scores.tags)
        )
        return {*self.planned_strict, *tagged}

    @cached_property
    def removed(self) -> list[str] | None:
        """The baseline's tasks that the taskset no longer loads, if that is known."""
        cell = self.cell
        if self.known_removed is not None or not self.old:
            return self.known_removed
        is_unexplained = cell.partial and not cell.omitted  # an older run does not say what it left out
        if cell.unfinished or is_unexplained:
            return None
        return removed_tasks(self.old.scores, [*cell.scores, *cell.skipped], cell.omitted)

    @cached_property
    def pairing(self) -> Pairing | None:
        worst = self.cell.reward_range[0]
        return Pairing.of(self.old, self.cell, self.rules.gate.allow_changed, worst) if self.old else None

    @property
    def tolerates_errors(self) -> bool:
        return reaches(self.rules.gate.max_error_rate * self.cell.episodes, self.cell.errors)

    def gap(self, kind: str) -> str | None:
        """Why this kind of gate cannot judge the cell, if it cannot."""
        cell, old = self.cell, self.old.scores if self.old else {}
        # A baseline is not owed a skipped test that it never had.
        skipped = [task for task in cell.skipped if kind != "baseline" or task in old]
        if not self.tolerates_errors:
            allowed = f"gate.max_error_rate is {self.rules.gate.max_error_rate:g}"
            return f"{cell.errors:,} of {count(cell.episodes, 'episode')} ended in an error, and {allowed}."
        stale = cell.stale or (self.old.stale if self.old and kind == "baseline" else 0)
        if stale and not self.rules.gate.allow_stale:
            which = f"{count(stale, 'call')} of {'this run' if cell.stale else 'the baseline'}"
            advice = (
                "Run it on a model. If the difference cannot matter, see cache_ignore and gate.allow_stale."
            )
            return f"{which} got a stale reply, which was recorded for another request. {advice}"
        if cell.unfinished and not self.early:
            return f"{count(cell.missing, 'selected episode')} skipped or unfinished."
        if skipped:
            names = listed(skipped, "skipped")
            return f"It cannot judge a skipped test ({names}). Leave such a test out with -k or -m."
        return None

    @property
    def is_unchanged(self) -> bool:
        """Whether the cache gave every reply, and every episode scored as the baseline's did."""
        cell, old = self.cell, self.old.scores if self.old else {}
        if not (cell.cache and cell.cache.episodes_all_hits == cell.episodes) or cell.errors:
            return False
        return all(
            task in old and (old[task].hash, old[task].rewards[: len(now.rewards)]) == (now.hash, now.rewards)
            for task, now in cell.scores.items()
        )

    def unchosen(self, kind: str) -> str | None:
        """Why the part that ran cannot stand for the whole, before this kind of gate."""
        cell = self.cell
        owed = [tasks for by, tasks in cell.omitted.items() if not is_excused(by, kind)]
        if not (owed or (cell.partial and not cell.chosen and not cell.omitted and kind != "strict")):
            return None
        tasks = [task for tasks in owed for task in tasks]
        which = f" ({listed(tasks, 'not played')})" if tasks else ""
        return f"Only a part of the taskset ran, because of {HIDDEN_BY}{which}. {HOW_TO_CHOOSE}"

    def part(self, chosen: Collection[str], episodes: int) -> "GatedCell":
        """As far as a floor or `strict` needs it. `episodes` is how many were selected of these tasks."""
        cell, tasks = self.cell, set(chosen)
        scores = {task: found for task, found in cell.scores.items() if task in tasks}
        rewards = [reward for found in scores.values() for reward in found.rewards]
        means = [task_score(found.rewards, cell.reward_range[0]) or 0 for found in scores.values()]
        kept = {by: [task for task in some if task in tasks] for by, some in cell.omitted.items()}
        omitted = {by: some for by, some in kept.items() if some or not cell.omitted[by]}
        figures = {
            "episodes": len(rewards),
            "errors": rewards.count(None),
            "solved": sum(found.solved or 0 for found in scores.values()),
            "scores": scores,
            "missing": max(0, episodes - len(rewards)),
            "skipped": {task: number for task, number in cell.skipped.items() if task in tasks},
            "mean_range": (fmean(means), fmean(means)) if means else None,
            "omitted": omitted,
            "partial": bool(omitted),
        }
        return GatedCell(cell.model_copy(update=figures), self.rules)

    def gate(self, kind: str, verdict: Verdict, reason: str, **figures: Any) -> Gate:
        fails = verdict != "pass" and (verdict != "inconclusive" or self.rules.gate.inconclusive == "fail")
        excused = [self._left_out(by, kind) for by in self.cell.omitted if is_excused(by, kind)]
        figures = {"excused": excused} | figures | self.cell.cell._asdict()
        return Gate(kind=kind, verdict=verdict, fails=fails, reason=reason, **figures)

    def _left_out(self, by: str, kind: str) -> str:
        cell, tasks = self.cell, self.cell.omitted[by]
        if (
            by == BY_COUNT
            and kind == "baseline"
            and self.old
            and self.removed is not None
            and not cell.missing
        ):
            others = set(cell.scores).union(self.removed, *cell.omitted.values())
            tasks = [task for task in self.old.scores if task not in others]
        what = f"left out by {'the paths given' if by == BY_PATH else by}"
        return listed(tasks, what) if tasks else f"the other tasks were {what}"
