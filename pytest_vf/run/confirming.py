"""Which tasks a run plays again, to tell a broken case from a flaky one. `gates/suspects.py` has the rule."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from pytest_vf.gates.suspects import Finding, Suspects
from pytest_vf.records.episode import Cell, Episode
from pytest_vf.run.messages import Confirm, Confirmation
from pytest_vf.run.plan import Plan
from pytest_vf.stats.tally import Tally
from pytest_vf.text import printable

Case = tuple[Cell, str]


class Confirming:
    """The job that ends last of a task's rollouts plays it again, so that no two jobs do."""

    def __init__(
        self,
        plan: Plan,
        watched: Mapping[Cell, tuple[Suspects, Collection[str]]],
        tallies: Mapping[Cell, Tally],
    ) -> None:
        """`watched` has the tasks of each cell that pair with its baseline."""
        self._plan, self._watched, self._tallies = plan, watched, tallies
        self._names: dict[Case, list[str]] = defaultdict(list)
        for name in plan.items if watched else ():
            cell, task = case = self._case_of(name)
            if cell in watched and task in watched[cell][1]:
                self._names[case].append(name)
        self._last: dict[Case, tuple[str, int]] = {}
        """The job that plays it again, and how many confirming scores there were when it was last told to."""
        self._errors: dict[Case, str] = {}

    def add(self, episode: Episode) -> None:
        if error := episode.error:
            self._errors[episode.cell, episode.task.id] = printable(f"{error.kind} error: {error.message}")

    @property
    def names(self) -> list[str]:
        return [name for names in self._names.values() for name in names]

    def unfinished(self, done: Collection[str]) -> list[str]:
        """One job of each task whose rollouts are all `done`, and that is still to be played again."""
        whole = (case for case, names in self._names.items() if all(name in done for name in names))
        return [self._names[case][-1] for case in whole if self._finding(case).wants_more]

    def answer(self, asked: Confirm, has_ended: Callable[[str], bool], may_play: bool) -> Confirmation:
        name = asked.name
        (cell, task) = (case := self._case_of(asked.name))
        owner, before = self._last.get(case, (name, None))
        if owner != name or not all(map(has_ended, self._names[case])):
            return Confirmation(asked.ticket)
        finding = self._finding(case)
        (_, confirming) = self._tallies[cell].so_far(task)
        self._last[case] = name, (scored := len(confirming.scored) if confirming else 0)
        if finding.wants_more and may_play and scored != before:  # or else the last try gave no score
            first = 1 + max(self._rollouts_of(self._names[case])) + scored
            return Confirmation(
                asked.ticket, tuple(range(first, first + len(self._plan.items[name].rollouts)))
            )
        if finding.state != "unconfirmed":
            return Confirmation(asked.ticket)
        lines = [f"This case did worse than in the baseline. {finding.doubt}", self._errors.get(case)]
        return Confirmation(asked.ticket, failure="\n".join(filter(None, lines)))

    def _finding(self, case: Case) -> Finding:
        cell, task = case
        own, confirming = self._tallies[cell].so_far(task)
        return self._watched[cell][0].examine(task, own, confirming) if own else Finding("fine")

    def _case_of(self, name: str) -> Case:
        item = self._plan.items[name]
        return self._plan.cells[item.cell].cell, item.task

    def _rollouts_of(self, names: Iterable[str]) -> list[int]:
        return [rollout for _, _, rollout in self._plan.episodes_of(names)]
