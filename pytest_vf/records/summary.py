"""What `summary.json` holds."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import BaseModel, FiniteFloat, model_validator

from pytest_vf.records.episode import CellRecord, reaches
from pytest_vf.records.ledger import CellLedger, Ledger, Omitted, RunCalls, Scope
from pytest_vf.records.trace import Usage
from pytest_vf.text import count

FORMAT = 2
"""The version of the format of a summary, a run's `config.json` and a baseline."""
Range = tuple[float, float]
Verdict = Literal["pass", "regressed", "inconclusive", "incomplete", "failed"]
RewardInputs = dict[str, dict[str, dict[str, str]]]
"""By reward, by a name that it reads and by task id: a digest, or "" if that task has no such input."""
OTHER_TASKS = ""
"""The key in `RewardInputs` for every task that is not listed."""
BASELINE_KINDS = ("baseline", "cases", "suite", "by_reward", "by_tag")
"""The kinds of gate that compare with a baseline."""


class TaskScores(BaseModel):
    """The results of one task's rollouts. An error's reward is None."""

    hash: str
    hash_format: int = FORMAT
    """The version of the rule that made the hash."""
    rewards: list[FiniteFloat | None]
    solved: int | None = None
    """How many rollouts are solved, if that is known."""
    named_rewards: dict[str, FiniteFloat] = {}
    """Each reward's mean over the scored rollouts, before its weight."""
    named_rollouts: dict[str, list[FiniteFloat | None]] | None = None
    """Each reward's score in every rollout, if those are known. A rollout that lacks the reward has None."""
    tags: list[str] = []
    cluster: str | None = None
    xfail: bool = False
    file: str | None = None
    marks: list[str] = []
    """By the file and the marks, a later run can tell whether it would have selected a test that is gone."""
    output: str | None = None
    """A shortened output of the best rollout. Only a baseline's file has one."""

    @model_validator(mode="after")
    def _with_means(self) -> Self:
        for name, values in (self.named_rollouts or {}).items():
            if len(values) != len(self.rewards):
                raise ValueError(f"the reward {name!r} must have as many scores as there are rollouts")
        if self.named_rollouts and not self.named_rewards:
            self.named_rewards = named_means(self.named_rollouts, len(self.scored))
        return self

    @property
    def scored(self) -> list[float]:
        return [reward for reward in self.rewards if reward is not None]

    @property
    def has_unsolved(self) -> bool:
        return self.solved is not None and self.solved < len(self.scored)

    def has_comparable_hash(self, other: "TaskScores") -> bool:
        """Whether one rule made both hashes. If not, they say nothing about an edit."""
        return self.hash_format == other.hash_format


def named_means(named: Mapping[str, Sequence[float | None]], scored: int) -> dict[str, float]:
    """Return each reward's mean over this many scored rollouts, where one that lacks it counts as 0."""
    return {name: math.fsum(filter(None, values)) / max(1, scored) for name, values in named.items()}


class TaskUsage(BaseModel):
    """What the scored episodes of one task used, including its confirming ones."""

    tokens: float | None = None
    cost: float | None = None
    """The tokens and the cost are those of the model under test, in the mean episode."""
    seconds: list[float] = []
    models: dict[str, int] = {}
    """By each model under test, the number of episodes in which it answered."""
    judges: list[str] = []
    """The models that answered for other roles."""
    cached: bool = False
    """Whether each episode made a call, and got every reply from the cache."""
    no_calls: bool = False
    """For an eval test: whether no call of the app was seen in any episode. A judge's do not count."""
    reads_calls: bool = False
    """For such a test: whether it read the calls of its trace all the same."""


class Example(BaseModel):
    """A task that did worse, with shortened texts."""

    task: str
    old_reward: float | None = None
    new_reward: float | None = None
    old_output: str | None = None
    new_output: str | None = None
    reason: str | None = None


class CacheUse(BaseModel):
    """How many of a cell's calls the cache answered, and what that saved."""

    calls: int = 0
    hits: int = 0
    saved: Usage | None = None
    seconds_saved: float = 0
    episodes_all_hits: int = 0
    """How many episodes made a call, and got every reply from the cache."""


class ScoredCell(CellRecord):
    """A cell's scores for each task, and how they were graded. It is all that a baseline holds of a cell."""

    defined_in: str | None = None
    marks: list[str] = []
    """By the file and the marks, a later run can tell whether it would have selected this cell."""
    reward_range: tuple[FiniteFloat, FiniteFloat]
    reward_ranges: dict[str, tuple[FiniteFloat, FiniteFloat]] = {}
    penalties: list[str] = []
    """The rewards with a negative weight, for which lower is better."""
    solved_at: FiniteFloat | None = None
    grading_rules: int | None = None
    stale: int = 0
    scorer: str
    reward_inputs: RewardInputs = {}
    task_usage: dict[str, TaskUsage] = {}
    scores: dict[str, TaskScores]

    @property
    def unfinished(self) -> int:
        """How many selected episodes were neither played nor skipped."""
        return 0

    def range_of(self, reward: str) -> Range:
        """Return the lowest and the highest score of a named reward."""
        return self.reward_ranges.get(reward, (0, 1))

    def inputs_of(self, task: str) -> dict[str, dict[str, str]]:
        """Return the digests of what this task's rewards read, by reward and by name."""
        found: dict[str, dict[str, str]] = {}
        for reward, names in sorted(self.reward_inputs.items()):
            for name, digests in sorted(names.items()):
                if digest := digests.get(task, digests.get(OTHER_TASKS)):
                    found.setdefault(reward, {})[name] = digest
        return found


class CellSummary(ScoredCell):
    """A cell's scores, with all the figures that a run computes from its episodes."""

    tasks: int
    episodes: int
    solved: int
    errors: int
    error_causes: dict[str, int] = {}
    """How many episodes ended with each error, by its kind and its first line. The commonest come first."""
    retried: int = 0
    """How many errors a resume or a rerun has replaced. They are in no other figure."""
    missing: int
    """Episodes that were selected, but skipped or never finished."""
    truncated: int
    partial: bool
    """Whether the selection left out some of the taskset's episodes."""
    chosen: bool = False
    """Whether the user left all of those out on purpose."""
    omitted: Omitted = {}
    mean: float | None
    ci: Range | None
    mean_range: Range | None
    rewards: dict[str, float] = {}
    tags: dict[str, float] = {}
    """By each reward's name its mean, and by each tag the mean of its tasks."""
    pass_at: dict[str, float]
    pass_all: dict[str, float]
    metrics: dict[str, float]
    labels: dict[str, dict[str, int]] = {}
    """By each metric that is a label, how many episodes got which."""
    counts: dict[str, int] = {}
    """By `rewards.NAME` and `metrics.NAME`, the scored episodes that have it, if not all do."""
    aggregates: dict[str, float | None] = {}
    aggregate_intervals: dict[str, Range] = {}
    confusion: dict[str, dict[str, dict[str, int]]] = {}
    """By reward, by expected label and by predicted label: a count."""
    usage: Usage | None
    """What the model under test used."""
    role_usage: dict[str, Usage | None] = {}
    """What each role with a model of its own used."""
    tool_errors: int = 0
    unanswered: int = 0
    """Scored episodes whose very first request did not fit the context."""
    answered_by: dict[str, list[str]] = {}
    """By each model that the agent asked for, the others that answered in its place."""
    unrecorded_calls: dict[str, int] = {}
    without_calls: int = 0
    """Scored episodes in which no call of the model under test was seen."""
    skipped: dict[str, int] = {}
    """For eval tests: by task, its episodes that were skipped. They are among the `missing`."""
    cache: CacheUse | None = None
    latency: float | None
    """The median length of a scored episode's run, in seconds."""
    p95_latency: float | None = None
    confirming: dict[str, TaskScores] = {}
    fresh: dict[str, TaskScores] = {}
    confirming_usage: Usage | None = None
    """The confirming episodes are in these three fields, and in no figure above."""
    failed_tests: list[str] = []
    """The eval tests that failed with no gate to answer for them."""
    task_tokens: dict[str, float] = {}
    """For a cell with a variant: each task's mean, where it is known."""

    @property
    def unfinished(self) -> int:
        return self.missing - sum(self.skipped.values())

    @property
    def omits_unknown_tasks(self) -> bool:
        """Whether a part was left out, with no record of which part."""
        return self.partial and not self.omitted

    def has_tolerable_errors(self, entry: CellLedger) -> bool:
        """Whether `gate.max_error_rate` allows its errors. A shard may have all that the whole run may."""
        episodes = self.episodes + entry.in_other_shards
        return reaches(entry.rules.gate.max_error_rate * episodes, self.errors)


class Gate(CellRecord):
    """The verdict of one gate on one cell, with the figures behind it."""

    kind: str
    verdict: Verdict
    fails: bool
    reason: str
    value: float | None = None
    limit: float | None = None
    """A floor or a ceiling on `value`. The fields below are those of a baseline."""
    means: Range | None = None
    """The old mean and the new one, over the tasks that pair."""
    delta: float | None = None
    ci: Range | None = None
    alpha: float | None = None
    """The level of each one-sided bound, after alpha is shared out."""
    p_value: float | None = None
    rollouts: int | None = None
    """A `suite` gate has the lowest p-value of its tests, and the rollouts of each case that they took."""
    paired: int | None = None
    stopped_early: bool = False
    detectable: float | None = None
    lost: int | None = None
    gained: int | None = None
    lost_tasks: list[str] | None = None
    gained_tasks: list[str] | None = None
    changed_tasks: list[str] | None = None
    removed_tasks: list[str] | None = None
    skipped_tasks: list[str] | None = None
    xfail_tasks: list[str] | None = None
    """The baseline's eval tests that are now skipped, and those that are newly expected to fail."""
    new_tasks: list[str] | None = None
    new_results: dict[str, float | None] = {}
    reward_changes: dict[str, Range] = {}
    """Each reward's old and new mean, over the tasks that pair."""
    models: tuple[list[str], list[str]] | None = None
    """The baseline's models and the run's, if they differ."""
    by_total_only: bool = False
    """Whether the baseline lacks each rollout's named rewards, so that only totals were compared."""
    other_rules: bool = False
    """Whether our scorers or judges have changed since the baseline was graded."""
    name: str | None = None
    """The reward or the tag of a test that `gate.by` asks for."""
    broken_tasks: list[str] | None = None
    flaky_tasks: list[str] | None = None
    failed_tasks: list[str] | None = None
    """Unsolved strict tasks, new eval tests that fail, or suspects that could not be confirmed."""
    examples: list[Example] = []
    marker: str | None = None
    """For the floor of a `vf_eval` marker: the node id of what it marks."""
    baseline_digest: str | None = None
    excused: list[str] = []


class Summary(BaseModel):
    """A run's cells and its verdict."""

    format: int = FORMAT
    complete: bool
    cells: list[CellSummary]
    gates: list[Gate] = []
    excused: list[str] = []
    problems: list[str] = []
    """Why the run fails whatever its gates say, such as errors or a spent budget."""
    scope: Scope | None = None
    run_calls: RunCalls | None = None
    ledger: Ledger = Ledger()

    @property
    def fails(self) -> bool:
        failed_tests = any(cell.failed_tests for cell in self.cells)
        return bool(self.problems) or failed_tests or any(gate.fails for gate in self.gates)


def error_problems(cells: Sequence[CellSummary], ledger: Ledger) -> list[str]:
    """Return the sentence for `Summary.problems` that counts the errors, if the rules do not allow them."""
    entries = {entry.cell: entry for entry in ledger.cells}
    errors = sum(cell.errors for cell in cells if not cell.has_tolerable_errors(entries[cell.cell]))
    return [f"{count(errors, 'episode')} ended in an error."] if errors else []
