"""Sums episodes up as they end, keeping a few numbers for each and no trace."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any, Self

from pytest_vf.records.episode import Cell, Episode, usage_under_test
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import CacheUse, CellSummary, Range, TaskScores
from pytest_vf.records.trace import Usage
from pytest_vf.stats.intervals import mean_interval
from pytest_vf.stats.passk import pass_all, pass_at


@dataclass
class _TaskTally:
    hash: str
    rewards: dict[int, float | None] = field(default_factory=dict)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    solved: int = 0
    tokens: list[int] = field(default_factory=list)

    @property
    def scored(self) -> list[float]:
        return [reward for reward in self.rewards.values() if reward is not None]


@dataclass
class Tally:
    """One cell. Its summary does not depend on the order in which episodes are added."""

    cell: Cell
    selected: int
    partial: bool
    reward_range: Range
    scorer: str
    chosen: bool = False
    carried: dict[str, Any] = field(default_factory=dict)
    """More fields of the summary, as the plan has them."""
    _tasks: dict[str, _TaskTally] = field(default_factory=dict)
    _usage: dict[str | None, Usage | None] = field(default_factory=dict)
    """By role; None stands for the model under test."""
    _latencies: list[float] = field(default_factory=list)
    _truncated: int = 0
    _tool_errors: int = 0
    _unanswered: int = 0
    _without_calls: int = 0
    _stale: int = 0
    _cache: CacheUse = field(default_factory=CacheUse)
    _has_cache: bool = False
    _answered_by: dict[str, set[str]] = field(default_factory=dict)
    _unrecorded: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, cell: StoredCell) -> Self:
        return cls(
            cell.cell,
            cell.episodes,
            cell.partial,
            cell.reward_range,
            cell.scorer,
            cell.chosen,
            cell.model_dump(include={"reward_inputs", "omitted", "defined_in", "marks"}),
        )

    def add(self, episode: Episode) -> None:
        task = self._tasks.setdefault(episode.task.id, _TaskTally(episode.task.hash))
        task.rewards[episode.rollout] = episode.reward
        self._count_the_cache(episode)
        task.solved += episode.status == "solved"
        for trace in filter(lambda trace: trace.calls or trace.unrecorded_calls, episode.traces):
            self._unrecorded.update(trace.unrecorded_calls)
            for call in trace.calls if trace.under_test else ():
                if call.requested_model and call.model and call.requested_model != call.model:
                    self._answered_by.setdefault(call.requested_model, set()).add(call.model)
            role = None if trace.under_test else trace.agent
            usage = trace.usage if trace.usage and trace.usage.is_credible else None  # in an older record
            self._usage[role] = Usage.total([self._usage[role], usage]) if role in self._usage else usage
            self._tool_errors += trace.tool_errors
        if episode.reward is not None:
            if self.cell.variant and (usage := usage_under_test(episode)):
                task.tokens.append(usage.input_tokens + usage.output_tokens)
            self._without_calls += not any(t.under_test and (t.calls or t.nodes) for t in episode.traces)
            self._latencies.append(episode.timing.run + episode.timing.cached)
            self._truncated += any(trace.truncated and trace.under_test for trace in episode.traces)
            self._unanswered += any(
                t.stop_condition == "context_length" and not t.calls for t in episode.traces
            )
            for name, value in episode.metrics.items():
                if value is not None:
                    task.metrics.setdefault(name, []).append(value)

    def _count_the_cache(self, episode: Episode) -> None:
        use, calls = self._cache, [call for trace in episode.traces for call in trace.calls]
        made = len(calls) + sum(len(trace.unrecorded_calls) for trace in episode.traces)
        self._stale += sum(call.stale for call in calls)
        self._has_cache |= any(call.cache_entry for call in calls)
        hits = [call for call in calls if call.cached]
        for call in hits:
            use.saved = Usage.total([use.saved, call.usage]) if use.hits else call.usage
            use.hits, use.seconds_saved = use.hits + 1, round(use.seconds_saved + call.seconds, 4)
        use.calls += made
        use.episodes_all_hits += 0 < made == len(hits)

    def summary(self) -> CellSummary:
        tasks = dict(sorted(self._tasks.items()))
        counts = [(len(task.scored), task.solved) for task in tasks.values()]
        means = [fmean(task.scored) for task in tasks.values() if task.scored]
        episodes = sum(len(task.rewards) for task in tasks.values())
        low, high = self.reward_range
        return CellSummary(
            **self.cell._asdict(),
            tasks=len(tasks),
            episodes=episodes,
            solved=sum(solved for _, solved in counts),
            errors=episodes - sum(scored for scored, _ in counts),
            missing=self.selected - episodes,
            truncated=self._truncated,
            partial=self.partial,
            chosen=self.chosen,
            mean=fmean(means) if means else None,
            ci=mean_interval(means, low, high) if means else None,
            mean_range=(self._mean_with_errors_at(low), self._mean_with_errors_at(high)) if tasks else None,
            reward_range=self.reward_range,
            pass_at={str(k): rate for k, rate in pass_at(counts).items()},
            pass_all={str(k): rate for k, rate in pass_all(counts).items()},
            metrics=self._metrics(),
            usage=self._usage.get(None),
            role_usage={role: self._usage[role] for role in sorted(filter(None, self._usage))},
            tool_errors=self._tool_errors,
            unanswered=self._unanswered,
            answered_by={asked: sorted(models) for asked, models in sorted(self._answered_by.items())},
            unrecorded_calls=dict(sorted(self._unrecorded.items())),
            without_calls=self._without_calls,
            cache=self._cache if self._has_cache else None,
            stale=self._stale,
            latency=round(median(self._latencies), 4) if self._latencies else None,
            scorer=self.scorer,
            **self.carried,
            task_tokens={name: fmean(task.tokens) for name, task in tasks.items() if task.tokens},
            scores={
                name: TaskScores(hash=task.hash, rewards=[task.rewards[n] for n in sorted(task.rewards)])
                for name, task in tasks.items()
            },
        )

    def _mean_with_errors_at(self, value: float) -> float:
        return fmean(
            fmean(value if reward is None else reward for reward in task.rewards.values())
            for task in self._tasks.values()
        )

    def _metrics(self) -> dict[str, float]:
        means = defaultdict(list)
        for task in self._tasks.values():
            for name, values in task.metrics.items():
                means[name].append(fmean(values))
        return {name: fmean(means[name]) for name in sorted(means)}
