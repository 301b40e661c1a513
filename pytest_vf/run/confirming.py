"""Keeps track of the further episodes that a run plays. `verdict/further.py` says which ones it needs.

A job asks `answer` after each of its episodes, and plays again for as long as that says so. A suspect is
thus confirmed within its own test. Whether the suite as a whole is in doubt is known only when every job has
ended. The run then calls `next_pass`, and the jobs that it names ask once more.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from pytest_vf.records.episode import Cell, Episode
from pytest_vf.records.ledger import Ledger
from pytest_vf.run.plan import Plan
from pytest_vf.run.protocol import Confirm, Confirmation
from pytest_vf.stats.tally import Tally
from pytest_vf.text import printable
from pytest_vf.verdict.cell import GatedCell
from pytest_vf.verdict.further import Order, Played, for_a_case, for_the_suites

Case = tuple[Cell, str]
_OFFLINE = "Fresh rollouts need the model, and the cache is offline."


class Confirming:
    def __init__(
        self,
        plan: Plan,
        tasks: Mapping[GatedCell, Collection[str]],
        ledger: Ledger,
        tallies: Mapping[Cell, Tally],
        is_offline: bool,
    ) -> None:
        """`tasks` has the tasks of each cell that may be played again."""
        self.errors: dict[Case, str] = {}
        """Why a further episode of a case gave no score."""
        self._plan = plan
        self._ledger = ledger
        self._tallies = tallies
        self._is_offline = is_offline
        self._cells = {gated.cell.cell: gated for gated in tasks}
        self._names: dict[Case, list[str]] = defaultdict(list)
        for name in plan.items:
            cell, task = self._case_of(name)
            if cell in self._cells and task in tasks[self._cells[cell]]:
                self._names[cell, task].append(name)
        self._player: dict[Case, str] = {}
        """The one job that plays each case again."""
        self._suite_orders: dict[Case, Order] = {}
        # Each of these holds a case with its number of scores then. So a try that gives no score is the last.
        self._started: set[tuple[Case, int]] = set()
        self._sent_round: set[tuple[Case, int]] = set()

    @property
    def names(self) -> list[str]:
        """The jobs that must ask."""
        return [name for names in self._names.values() for name in names]

    def add(self, episode: Episode) -> None:
        if error := episode.error:
            self.errors[episode.cell, episode.task.id] = printable(f"{error.kind} error: {error.message}")

    def answer(self, asked: Confirm, has_ended: Callable[[str], bool], may_play: bool) -> Confirmation:
        """Say which rollouts this job plays next. Of a case's jobs, only the one that ends last gets any."""
        case = self._case_of(asked.name)
        played = self._played(case)
        if not played or not all(map(has_ended, self._names[case])):
            return Confirmation(asked.ticket)
        if self._player.setdefault(case, asked.name) != asked.name:
            return Confirmation(asked.ticket)
        order = self._unmet_order(case, played)
        if order and order.fresh and self._is_offline:
            self.errors[case] = _OFFLINE
        elif order and may_play and self._step(case, played) not in self._started:
            self._started.add(self._step(case, played))
            return self._next_rollouts(asked, played, order)
        return Confirmation(asked.ticket, failure=self._failure(case, played))

    def next_pass(self, cells: Sequence[GatedCell], done: Collection[str]) -> list[str]:
        """Give the jobs that are to ask again, in their planned order. Call this while no job is playing."""
        self._suite_orders = for_the_suites(cells, self._ledger)
        names = set()
        for case in self.unfinished(done):
            played = self._played(case)
            assert played
            step = self._step(case, played)
            if step not in self._started and step not in self._sent_round:
                self._sent_round.add(step)
                names.add(self._player.setdefault(case, self._names[case][-1]))
        return [name for name in self._plan.items if name in names]

    def unfinished(self, done: Collection[str], with_suites: bool = True) -> list[Case]:
        """Give the cases whose own rollouts are all `done`, and that are still to be played again."""
        found = []
        for case, names in self._names.items():
            played = all(name in done for name in names) and self._played(case)
            if played and self._unmet_order(case, played, with_suites):
                found.append(case)
        return found

    def _unmet_order(self, case: Case, played: Played, with_suites: bool = True) -> Order | None:
        cell, task = case
        orders = [for_a_case(self._cells[cell], task, played, self._ledger)]
        if with_suites:
            orders.append(self._suite_orders.get(case))
        return next((order for order in orders if order and not order.is_met_by(played)), None)

    def _next_rollouts(self, asked: Confirm, played: Played, order: Order) -> Confirmation:
        """Number the next rollouts. Confirming ones follow the case's own, and fresh ones follow those."""
        own = self._plan.episodes_of(self._names[self._case_of(asked.name)])
        first_fresh = 1 + max(rollout for _, _, rollout in own)
        if played.confirming:
            first_fresh += len(played.confirming.scored)
        first = first_fresh + played.count(fresh=True)
        rollouts = tuple(range(first, first + len(self._plan.items[asked.name].rollouts)))
        return Confirmation(asked.ticket, rollouts, first_fresh=first_fresh if order.fresh else None)

    def _failure(self, case: Case, played: Played) -> str | None:
        """Say why the case fails as an ordinary test, which a suspect does if it cannot be confirmed."""
        if self._ledger.accepting:
            return None
        cell, task = case
        finding = self._cells[cell].suspects().examine(task, played.own, played.confirming)
        if finding.state != "unconfirmed":
            return None
        lines = [f"This case did worse than in the baseline. {finding.doubt}", self.errors.get(case)]
        return "\n".join(filter(None, lines))

    def _played(self, case: Case) -> Played | None:
        cell, task = case
        own, confirming, fresh = self._tallies[cell].so_far(task)
        return Played(own, confirming, fresh) if own else None

    def _step(self, case: Case, played: Played) -> tuple[Case, int]:
        return case, played.count(fresh=False) + played.count(fresh=True)

    def _case_of(self, name: str) -> Case:
        item = self._plan.items[name]
        return self._plan.cells[item.cell].cell, item.task
