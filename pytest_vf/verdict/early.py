"""Decides a baseline gate before the run ends, if the evidence allows."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence

from pytest_vf.config.rules import Rules
from pytest_vf.records.summary import Range
from pytest_vf.stats.sequential import Bet
from pytest_vf.verdict.pairing import task_score


class EarlyTest:
    """Takes tasks in their planned order, never as they end: quick episodes are not a fair sample."""

    def __init__(
        self,
        planned: Sequence[str],
        before: Mapping[str, float],
        rules: Rules,
        ranges: tuple[Range, float],
        alpha: float,
    ) -> None:
        """`planned` has a task's id once for each rollout. `ranges` are the reward's, and the span."""
        self.alpha = alpha
        self.by_task: dict[str, float] = {}
        self.decided = False
        self._before, self._rules = before, rules
        self._rollouts = Counter(planned)
        self._queue = deque(task for task in self._rollouts if task in before)
        self._rewards: dict[str, list[float | None]] = defaultdict(list)
        self._episodes = self._errors = 0
        (self._worst, _), span = ranges
        self._on_drop = Bet(0, span)
        self._on_no_drop = Bet(rules.gate.margin, span)

    def add(self, task: str, reward: float | None) -> None:
        """One episode. Its reward is None if it ended in an error."""
        self._episodes += 1
        self._errors += reward is None
        self._rewards[task].append(reward)
        while (
            not self.decided
            and self._queue
            and len(self._rewards[self._queue[0]]) == self._rollouts[self._queue[0]]
        ):
            due = self._queue.popleft()
            after = task_score(self._rewards.pop(due), self._worst)
            assert after is not None
            self.by_task[due] = after - self._before[due]
            self._weigh(self.by_task[due])

    def _weigh(self, difference: float) -> None:
        self._on_drop.add(difference)
        self._on_no_drop.add(-difference)
        if self._queue and self._errors <= self._rules.gate.max_error_rate * self._episodes:
            passes = self._on_no_drop.has_won(self.alpha)
            self.decided = (
                not self._rules.needs_every_episode if passes else self._on_drop.has_won(self.alpha)
            )
