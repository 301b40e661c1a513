"""Decides a baseline gate before the run ends, if the evidence allows."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence

from pytest_vf.config.rules import Rules
from pytest_vf.records.summary import Range
from pytest_vf.stats.sequential import Bet
from pytest_vf.verdict.pairing import task_score


class EarlyTest:
    """A sequential test of one cell's mean against its baseline's.

    It takes tasks in their planned order, and not as they end, since quick episodes are not a fair sample.
    """

    def __init__(
        self,
        planned: Sequence[str],
        before: Mapping[str, float],
        rules: Rules,
        ranges: tuple[Range, float],
        alpha: float,
    ) -> None:
        """Start a test against the old scores in `before`.

        `planned` has a task's id once for each rollout. `ranges` has the run's reward range, and the width
        of the range that covers both sides.
        """
        self.alpha = alpha
        self.by_task: dict[str, float] = {}
        self.decided = False
        self._before = before
        self._rules = rules
        self._rollouts = Counter(planned)
        self._queue = deque(task for task in self._rollouts if task in before)
        self._rewards: dict[str, list[float | None]] = defaultdict(list)
        self._episodes = 0
        self._errors = 0
        reward_range, span = ranges
        self._worst = reward_range[0]
        self._on_drop = Bet(0, span)
        self._on_no_drop = Bet(rules.gate.margin, span)

    def add(self, task: str, reward: float | None) -> None:
        """Count one episode. Its reward is None if it ended in an error."""
        self._episodes += 1
        self._errors += reward is None
        self._rewards[task].append(reward)
        while not self.decided and self._queue and self._is_finished(self._queue[0]):
            due = self._queue.popleft()
            after = task_score(self._rewards.pop(due), self._worst)
            assert after is not None
            self.by_task[due] = after - self._before[due]
            self._weigh(self.by_task[due])

    def _is_finished(self, task: str) -> bool:
        return len(self._rewards[task]) == self._rollouts[task]

    def _weigh(self, difference: float) -> None:
        self._on_drop.add(difference)
        self._on_no_drop.add(-difference)
        has_too_many_errors = self._errors > self._rules.gate.max_error_rate * self._episodes
        if has_too_many_errors or not self._queue:
            return
        if self._on_no_drop.has_won(self.alpha):
            self.decided = not self._rules.needs_every_episode
        else:
            self.decided = self._on_drop.has_won(self.alpha)
