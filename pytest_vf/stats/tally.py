"""Sums episodes up as they end, keeping a few numbers for each and no trace."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean, median
from typing import Any, Self

from pytest_vf.config.secrets import redact
from pytest_vf.records.episode import Cell, Episode, tags_of, usage_under_test
from pytest_vf.records.stored import StoredCell
from pytest_vf.records.summary import FORMAT, CacheUse, CellSummary, Range, TaskScores, TaskUsage
from pytest_vf.records.trace import Trace, Usage, has_model_calls
from pytest_vf.stats.causes import causes_of, error_line
from pytest_vf.stats.figures import (
    Pair,
    confusion_of,
    figures_for,
    figures_of,
    mean_if_known,
    means_by_name,
    p95,
)
from pytest_vf.stats.intervals import intervals

_CARRIED = {"reward_inputs", "omitted", "defined_in", "marks", "reward_ranges", "solved_at"}
_MOST_CAUSES = 10


@dataclass(slots=True)
class _TaskTally:
    """The episodes of one task that are of one kind: its own, its confirming ones or its fresh ones."""

    description: dict[str, Any]
    """The fields of its `TaskScores` that do not depend on the results."""
    function: tuple[str, ...] | None = None
    """An eval test's function. Only a test has one, and only a test can fail before it records a reward."""
    xfail: bool = False
    rewards: dict[int, float | None] = field(default_factory=dict)
    named: dict[str, dict[int, float]] = field(default_factory=dict)
    """Each score, by reward and by rollout."""
    named_when_solved: dict[str, int] = field(default_factory=dict)
    metrics: dict[str, list[float]] = field(default_factory=dict)
    solved: int = 0
    tokens: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, episode: Episode, hash_format: int) -> Self:
        task = episode.task
        tags = tags_of(episode)
        description = {"hash": task.hash, "hash_format": hash_format, "cluster": task.cluster, "tags": tags}
        if not episode.is_eval_test:
            return cls(description)
        description |= {name: task.data[name] for name in ("file", "marks") if name in task.data}
        return cls(description, function=tuple(tags[:1]))  # the first tag names it

    @property
    def scored(self) -> list[float]:
        return [reward for reward in self.rewards.values() if reward is not None]

    def add(self, episode: Episode) -> None:
        self.rewards[episode.rollout] = episode.reward
        self.solved += episode.status == "solved"
        self.xfail |= episode.xfail
        if episode.reward is None:
            return
        for name, part in episode.rewards.items():
            self.named.setdefault(name, {})[episode.rollout] = part.score
            if self.function is not None and episode.status == "solved":
                self.named_when_solved[name] = self.named_when_solved.get(name, 0) + 1

    def failed_without(self, name: str) -> bool:
        """Whether it is an eval test that failed in some rollout before it recorded this reward."""
        if self.function is None:
            return False
        given_when_unsolved = len(self.named.get(name, ())) - self.named_when_solved.get(name, 0)
        return given_when_unsolved < len(self.scored) - self.solved

    def scores(self, expected: Iterable[str] = ()) -> TaskScores:
        """Return its scores. An `expected` reward counts as 0 in a rollout that failed before it."""
        means = {name: fmean(values.values()) for name, values in self.named.items()}
        unsolved = len(self.scored) - self.solved
        if unsolved:
            for name in expected:
                counted = self.named_when_solved.get(name, 0) + unsolved
                means[name] = math.fsum(self.named.get(name, {}).values()) / counted
        rollouts = sorted(self.rewards)
        return TaskScores(
            **self.description,
            rewards=[self.rewards[n] for n in rollouts],
            solved=self.solved,
            named_rewards=dict(sorted(means.items())),
            named_rollouts={name: [self.named[name].get(n) for n in rollouts] for name in sorted(self.named)},
            xfail=self.xfail,
        )


@dataclass(slots=True)
class _UsageTally:
    """What the scored episodes of one task used."""

    seconds: dict[int, float] = field(default_factory=dict)
    tokens: list[int | None] = field(default_factory=list)
    costs: list[float | None] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    """Each model, once for every episode in which it answered."""
    judges: tuple[str, ...] = ()
    cached: bool = True
    no_calls: bool = True
    reads_calls: bool = False

    def add(self, episode: Episode) -> None:
        self.seconds[episode.rollout] = episode.timing.run + episode.timing.cached
        usage = usage_under_test(episode)
        self.tokens.append(usage.total_tokens if usage else None)
        self.costs.append(usage.cost if usage else None)
        models = set()
        judges = set(self.judges)
        made = 0
        hits = 0
        for trace in episode.traces:
            made += len(trace.calls) + len(trace.unrecorded_calls)
            hits += trace.unrecorded_hits
            for call in trace.calls:
                hits += call.cached
                if call.model and trace.under_test:
                    models.add(call.model)
                elif call.model:
                    judges.add(call.model)
            if not trace.grades and has_model_calls(trace):
                self.no_calls = False
        self.models += models
        self.judges = tuple(sorted(judges))
        self.cached &= 0 < hits == made
        self.no_calls &= episode.is_eval_test
        self.reads_calls |= episode.reads_calls

    def usage(self) -> TaskUsage:
        return TaskUsage(
            tokens=_rounded(mean_if_known(self.tokens), 1),
            cost=_rounded(mean_if_known(self.costs), 8),
            seconds=[round(self.seconds[n], 3) for n in sorted(self.seconds)],
            models={model: self.models.count(model) for model in sorted(set(self.models))},
            judges=list(self.judges),
            cached=self.cached,
            no_calls=self.no_calls,
            reads_calls=self.no_calls and self.reads_calls,
        )


def _rounded(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)


def _commonest_first(counts: Counter[str]) -> list[tuple[str, int]]:
    """Sort counts so that the order in which they arrived plays no part."""
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))


@dataclass
class Tally:
    """The running totals of one cell. Its summary does not depend on the order of the episodes."""

    cell: Cell
    selected: int
    partial: bool
    reward_range: Range
    scorer: str
    chosen: bool = False
    carried: dict[str, Any] = field(default_factory=dict)
    """More fields of the summary, as the plan has them."""
    hash_format: int = FORMAT
    _tasks: dict[str, _TaskTally] = field(default_factory=dict)
    _confirming: dict[str, _TaskTally] = field(default_factory=dict)
    _fresh: dict[str, _TaskTally] = field(default_factory=dict)
    _task_usage: dict[str, _UsageTally] = field(default_factory=lambda: defaultdict(_UsageTally))
    _errors: list[tuple[str, str]] = field(default_factory=list)
    _penalties: set[str] = field(default_factory=set)
    _confirming_usage: list[Usage | None] = field(default_factory=list)
    _usage: dict[str | None, Usage | None] = field(default_factory=dict)
    """What each role used. None stands for the model under test."""
    _latencies: list[float] = field(default_factory=list)
    _labels: dict[str, Counter[str]] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)
    _pairs: dict[str, list[tuple[str, str | None, Pair]]] = field(default_factory=dict)
    _grading_rules: int | None = None
    _retried: int = 0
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
            cell.model_dump(include=_CARRIED),
            cell.hash_format,
        )

    def add(self, episode: Episode) -> None:
        task = self._tally_of(episode)
        task.add(episode)
        if episode.reward is not None:
            self._task_usage[episode.task.id].add(episode)
        self._stale += sum(call.stale for trace in episode.traces for call in trace.calls)
        if episode.confirming:
            self._confirming_usage += [trace.usage for trace in episode.traces if trace.calls]
            return
        if episode.error:
            self._errors.append((episode.task.id, error_line(episode.error)))
        self._count_the_cache(episode)
        for trace in episode.traces:
            if trace.calls or trace.unrecorded_calls:
                self._add_calls(trace)
        if episode.reward is not None:
            self._add_scored(episode, task)
            self._add_named(episode, task)

    def add_attempt(self, replaced: Episode) -> None:
        if replaced.error and not replaced.confirming:
            self._retried += 1

    def _tally_of(self, episode: Episode) -> _TaskTally:
        tasks = self._tasks
        if episode.confirming:
            tasks = self._fresh if episode.fresh else self._confirming
        if episode.task.id not in tasks:
            tasks[episode.task.id] = _TaskTally.of(episode, self.hash_format)
        return tasks[episode.task.id]

    def _add_calls(self, trace: Trace) -> None:
        for place in trace.unrecorded_calls:
            self._unrecorded[redact(place)] += 1
        self._tool_errors += trace.tool_errors
        if trace.under_test:
            for call in trace.calls:
                if call.requested_model and call.model and call.requested_model != call.model:
                    self._answered_by.setdefault(call.requested_model, set()).add(call.model)
        if not has_model_calls(trace):
            return
        role = None if trace.under_test else trace.agent
        usage = trace.usage if trace.usage and trace.usage.is_credible else None
        if role in self._usage:
            usage = Usage.total([self._usage[role], usage])
        self._usage[role] = usage

    def _add_scored(self, episode: Episode, task: _TaskTally) -> None:
        usage = usage_under_test(episode) if self.cell.variant else None
        if usage:
            task.tokens.append(usage.total_tokens)
        self._latencies.append(episode.timing.run + episode.timing.cached)
        under_test = [trace for trace in episode.traces if trace.under_test]
        if not any(has_model_calls(trace) or trace.nodes for trace in under_test):
            self._without_calls += 1
        if any(trace.truncated for trace in under_test):
            self._truncated += 1
        if any(trace.stop_condition == "context_length" and not trace.calls for trace in episode.traces):
            self._unanswered += 1

    def _add_named(self, episode: Episode, task: _TaskTally) -> None:
        self._grading_rules = self._grading_rules or episode.grading_rules
        for name, value in episode.metrics.items():
            if isinstance(value, str):
                self._labels.setdefault(name, Counter())[redact(value)] += 1
            elif value is not None:
                task.metrics.setdefault(name, []).append(value)
                self._counts[f"metrics.{name}"] += 1
        for name, part in episode.rewards.items():
            self._counts[f"rewards.{name}"] += 1
            if part.weight < 0:
                self._penalties.add(name)
            if part.labels:
                pair = redact(part.labels[0]), redact(part.labels[1])
                self._pairs.setdefault(name, []).append((episode.task.id, episode.task.cluster, pair))

    def so_far(self, task: str) -> list[TaskScores | None]:
        """Return the scores of a task's own episodes, of its confirming ones and of its fresh ones."""
        kinds = (self._tasks, self._confirming, self._fresh)
        return [tasks[task].scores() if task in tasks else None for tasks in kinds]

    def _count_the_cache(self, episode: Episode) -> None:
        use = self._cache
        calls = [call for trace in episode.traces for call in trace.calls]
        made = len(calls) + sum(len(trace.unrecorded_calls) for trace in episode.traces)
        self._has_cache |= any(call.cache_entry for call in calls) or bool(episode.cache_entries)
        hits = [call for call in calls if call.cached]
        for call in hits:
            use.saved = Usage.total([use.saved, call.usage]) if use.hits else call.usage
            use.hits += 1
            use.seconds_saved = round(use.seconds_saved + call.seconds, 4)
        unread_hits = 0
        for trace in episode.traces:
            if trace.unrecorded_hits:
                unread_hits += trace.unrecorded_hits
                use.hits += trace.unrecorded_hits
                if trace.usage is None:
                    use.saved = None
        use.calls += made
        if 0 < len(hits) + unread_hits == made:
            use.episodes_all_hits += 1

    def summary(self) -> CellSummary:
        tasks = dict(sorted(self._tasks.items()))
        scores = self._scores(tasks)
        latencies = self._latencies
        figures = figures_of(scores, self.reward_range)
        return CellSummary(
            **self.cell._asdict(),
            **figures,
            error_causes=dict(_commonest_first(Counter(causes_of(self._errors)))[:_MOST_CAUSES]),
            penalties=sorted(self._penalties),
            missing=self.selected - figures["episodes"],
            retried=self._retried,
            truncated=self._truncated,
            partial=self.partial,
            chosen=self.chosen,
            reward_range=self.reward_range,
            metrics=self._metrics(),
            labels={name: dict(_commonest_first(found)) for name, found in sorted(self._labels.items())},
            counts={name: n for name, n in sorted(self._counts.items()) if n < len(latencies)},
            grading_rules=self._grading_rules,
            **self._of_classifiers(scores),
            usage=self._usage.get(None),
            role_usage={role: self._usage[role] for role in sorted(filter(None, self._usage))},
            tool_errors=self._tool_errors,
            unanswered=self._unanswered,
            answered_by={asked: sorted(models) for asked, models in sorted(self._answered_by.items())},
            unrecorded_calls=dict(sorted(self._unrecorded.items())),
            without_calls=self._without_calls,
            cache=self._cache if self._has_cache else None,
            stale=self._stale,
            latency=round(median(latencies), 4) if latencies else None,
            p95_latency=round(p95(latencies), 4) if latencies else None,
            scorer=self.scorer,
            **self.carried,
            task_tokens={name: fmean(task.tokens) for name, task in tasks.items() if task.tokens},
            confirming={name: task.scores() for name, task in sorted(self._confirming.items())},
            fresh={name: task.scores() for name, task in sorted(self._fresh.items())},
            task_usage={name: task.usage() for name, task in sorted(self._task_usage.items())},
            confirming_usage=Usage.total(self._confirming_usage),
        )

    def _scores(self, tasks: dict[str, _TaskTally]) -> dict[str, TaskScores]:
        """Return each task's scores. An eval test is expected to have every reward that its function has."""
        expected: dict[tuple[str, ...] | None, set[str]] = defaultdict(set)
        for task in tasks.values():
            if task.function is not None:
                expected[task.function].update(task.named)
        return {name: task.scores(expected[task.function]) for name, task in tasks.items()}

    def _of_classifiers(self, scores: dict[str, TaskScores]) -> dict[str, Any]:
        """Return the summary's fields for the rewards that come from `vf.check.label`."""
        found: dict[str, Any] = {"aggregates": {}, "aggregate_intervals": {}, "confusion": {}}
        for name, items in sorted(self._pairs.items()):
            pairs = [pair for _, _, pair in items]
            found["confusion"][name] = confusion_of(pairs)
            figures = figures_for(name, pairs)
            with_reward = (self._tasks[task] for task, own in scores.items() if name in own.named_rewards)
            if any(task.failed_without(name) for task in with_reward):
                # The figures would be those of the easy cases alone, so they are unknown.
                found["aggregates"] |= dict.fromkeys(figures)
            else:
                found["aggregates"] |= figures
                found["aggregate_intervals"] |= intervals(items, partial(figures_for, name))
        return found

    def _metrics(self) -> dict[str, float]:
        tasks = self._tasks.values()
        return means_by_name((name, fmean(values)) for task in tasks for name, values in task.metrics.items())
