"""Which further episodes a run needs before it can be judged or accepted.

A run asks `for_a_case` after each episode, and `for_the_suites` whenever it has nothing left to play.
"""

from collections.abc import Sequence
from typing import NamedTuple

from pytest_vf.grading.score import RULES
from pytest_vf.records.episode import Cell
from pytest_vf.records.ledger import Ledger
from pytest_vf.records.summary import TaskScores
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.pairing import is_changed, models_changed
from pytest_vf.verdict.suite import Suite, can_be_tested, suites_of


class Played(NamedTuple):
    """The episodes of one case so far."""

    own: TaskScores
    confirming: TaskScores | None = None
    fresh: TaskScores | None = None

    @classmethod
    def of(cls, gated: GatedCell, task: str) -> "Played":
        cell = gated.cell
        return cls(cell.scores[task], cell.confirming.get(task), cell.fresh.get(task))

    def count(self, fresh: bool) -> int:
        """Count its fresh episodes that have a score, or else its others that have one."""
        parts = [self.fresh] if fresh else [self.own, self.confirming]
        return sum(len(part.scored) for part in parts if part)


class Order(NamedTuple):
    """How many rollouts a case is to have in all."""

    rollouts: int
    fresh: bool = False
    """Whether they go into the baseline, so that none of those which raised the doubt counts."""

    def is_met_by(self, played: Played) -> bool:
        return played.count(self.fresh) >= self.rollouts


def for_a_case(gated: GatedCell, task: str, played: Played, ledger: Ledger) -> Order | None:
    """Return the rollouts that one case calls for by itself. Unless the run is accepting, it must pair."""
    if not played.own.scored:
        return None
    directions = [False]
    if ledger.accepting:
        if is_outdated(gated, task, played.own, ledger):
            return Order(rollouts_to_store(gated, played))
        directions.append(True)
    findings = [
        gated.suspects(upwards).examine(task, played.own, played.confirming) for upwards in directions
    ]
    if ledger.accepting and (played.fresh or any(finding.has_changed for finding in findings)):
        return Order(rollouts_to_store(gated, played), fresh=True)
    if any(finding.wants_more for finding in findings):
        return Order(played.count(fresh=False) + 1)
    return None


def for_the_suites(cells: Sequence[GatedCell], ledger: Ledger) -> dict[tuple[Cell, str], Order]:
    """Return the rollouts that the suites call for, by case. Orders that are met already are left out."""
    if ledger.shard:  # it has only a part of each suite
        return {}
    orders = {}
    for members in suites_of(cells):
        wanted = _to_accept(members, ledger) if ledger.accepting else _to_decide(members)
        for (gated, task), order in wanted.items():
            if not order.is_met_by(Played.of(gated, task)):
                orders[gated.cell.cell, task] = order
    return orders


def is_outdated(gated: GatedCell, task: str, own: TaskScores, ledger: Ledger) -> bool:
    """Whether `--vf-accept` replaces this case however it scores. Its own rollouts are then a fair sample."""
    if ledger.replaces_all or is_edited(gated, task, own):
        return True
    assert gated.old
    old = gated.old.scores[task]
    has_other_rules = gated.old.grading_rules not in (None, RULES)
    is_too_small = len(old.scored) < gated.suspects().rollouts_needed(old)
    lacks_facts = old.named_rollouts is None or not old.has_comparable_hash(own)
    return gated.old.cell != gated.cell.cell or has_other_rules or is_too_small or lacks_facts


def is_edited(gated: GatedCell, task: str, own: TaskScores) -> bool:
    """Whether the baseline lacks this case, or has it in another form or under another grader."""
    old = gated.old.scores.get(task) if gated.old else None
    if old is None or not old.scored or old.xfail != own.xfail or gated.scoring_change([task]):
        return True
    return is_changed(old, own)


def rollouts_to_store(gated: GatedCell, played: Played) -> int:
    """Return how many rollouts go into the baseline: what the gates need, or the run's own if more."""
    needed = gated.suspects().rollouts_needed
    return max(len(played.own.rewards), *(needed(part) for part in played if part))


def _to_decide(members: list[GatedCell]) -> dict[tuple[GatedCell, str], Order]:
    """Order the rollouts for a suite's next look, if it is in doubt."""
    suite = Suite(members)
    if suite.has_a_broken_case or not can_be_tested(members):
        return {}
    wanted = suite.examine().wanted
    if wanted is None or not suite.may_play(wanted):
        return {}
    # A tolerated error is one of a case's rollouts for the suite, and has no score.
    return {
        (one, task): Order(wanted - one.cell.scores[task].rewards.count(None)) for one, task in suite.cases
    }


def _to_accept(members: list[GatedCell], ledger: Ledger) -> dict[tuple[GatedCell, str], Order]:
    """Order the rollouts that `--vf-accept` needs of a suite: first for single cases, then for all."""
    if any(one.cell.unfinished or not one.tolerates_errors for one in members):
        return {}
    played = {(one, task): Played.of(one, task) for one in members for task in one.cell.scores}
    own_orders = {case: for_a_case(*case, so_far, ledger) for case, so_far in played.items()}
    replaced = {case: order for case, order in own_orders.items() if order}
    if not all(order.is_met_by(played[case]) for case, order in replaced.items()):
        return replaced  # single cases are settled before the suite is
    kept = [case for case in played if case not in replaced]

    def afresh(cases: list[tuple[GatedCell, str]]) -> dict[tuple[GatedCell, str], Order]:
        return {case: Order(rollouts_to_store(case[0], played[case]), fresh=True) for case in cases}

    if any(one.old and models_changed(one.old, one.cell, one.paired) for one in members):
        return afresh(kept)
    if other_judges := [(gated, task) for gated, task in kept if task in gated.other_judges]:
        return afresh(other_judges)
    suite = Suite(members, without=replaced)
    looks = [suite.examine(), suite.examine(upwards=True)]
    if any(look.state == "changed" for look in looks):
        return afresh(kept)
    wanted = min((look.wanted for look in looks if look.wanted), default=None)
    if wanted and suite.may_play(wanted):
        return dict.fromkeys(suite.cases, Order(wanted))
    return {}
