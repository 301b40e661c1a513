"""One play of one task, as it is stored."""

from operator import not_
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, PrivateAttr

from pytest_vf.config.secrets import redact_data
from pytest_vf.errors import FaultKind
from pytest_vf.records.attachments import Attachments
from pytest_vf.records.messages import Json
from pytest_vf.records.trace import PER_TOKEN, Trace, Usage, has_model_calls

FORMAT = 1
"""The version of the format of an episode's record. A summary and a baseline have their own."""
TEST_HARNESS = "pytest"
"""The harness of a cell of eval tests."""
PASSED = "passed"
"""The reward that says whether an eval test passed."""
Phase = Literal["setup", "run", "scoring"]


class Cell(NamedTuple):
    """One taskset under one model, harness, runtime and variant. Each cell has its own figures and gates."""

    taskset: str
    model: str
    harness: str
    runtime: str
    variant: str | None

    @property
    def is_eval_test(self) -> bool:
        """Whether the cell holds eval tests, which pytest runs, and not the tasks of a taskset."""
        return self.harness == TEST_HARNESS

    @property
    def suite(self) -> tuple[str | None, ...]:
        """The axes without the taskset. Cells that share them are gated as one suite."""
        return self[1:]


class CellRecord(BaseModel):
    """The base of every record that belongs to one cell."""

    taskset: str
    model: str
    harness: str
    runtime: str
    variant: str | None

    @property
    def cell(self) -> Cell:
        return Cell(self.taskset, self.model, self.harness, self.runtime, self.variant)

    @property
    def is_eval_test(self) -> bool:
        """Whether the record is about eval tests, which pytest runs, and not about a taskset's tasks."""
        return self.harness == TEST_HARNESS

    @property
    def pairs_by_id(self) -> bool:
        """Whether an edited task is still compared with the baseline's, as a test is in any suite."""
        return self.is_eval_test


class TaskRecord(BaseModel):
    id: str
    hash: str
    data: Json
    cluster: str | None = None


class Score(BaseModel):
    """What one reward gave an episode."""

    score: float
    weight: float
    reason: str | None = None
    """The reason of a `vf.Score`, or the message of a failed test."""
    labels: tuple[str, str] | None = Field(default=None, exclude_if=not_)
    """The expected label and the predicted one, from `vf.check.label`."""
    kept: bool = False
    """True if a rescore could not compute it again."""


class Error(BaseModel):
    kind: FaultKind
    message: str
    phase: Phase | None = None


class Previous(BaseModel):
    """What an episode had scored before a rescore."""

    reward: float | None


class Connections(BaseModel):
    """What a sandbox tried to open to one host, under a policy that we enforce."""

    host: str
    phase: Literal["setup", "run"]
    allowed: bool
    count: int = 0


class Timing(BaseModel):
    start: float = 0.0
    """Seconds since the epoch. The other fields are lengths in seconds."""
    setup: float = 0.0
    run: float = 0.0
    scoring: float = 0.0
    total: float = 0.0
    cached: float = 0.0
    """How much longer `run` would have been, if the calls that came from the cache had been made."""


class Episode(CellRecord):
    """The record of one attempt at one task: its status, its rewards and the traces of all roles.

    `reward` is None if `status` is "error", and `error` then says what broke.
    """

    rollout: int
    task: TaskRecord
    state: Json = Field(default_factory=dict)
    state_literals: dict[str, str] = Field(default_factory=dict)
    """The values of `state` that JSON alters, such as a list of tuples, as Python spells them."""
    unrecorded: list[str] = Field(default_factory=list)
    """The attributes of the task that changed in a way that `state` cannot give back."""
    status: Literal["solved", "unsolved", "error"] = "error"
    reward: float | None = None
    rewards: dict[str, Score] = Field(default_factory=dict)
    metrics: dict[str, float | str | None] = Field(default_factory=dict)
    error: Error | None = None
    grading_rules: int | None = None
    """The version of our scorers and judges, if a reward may have used one."""
    previous: Previous | None = None
    network: list[Connections] = Field(default_factory=list)
    timing: Timing = Field(default_factory=Timing)
    traces: list[Trace] = Field(default_factory=list)
    main_trace: int | None = None
    """The index of the trace that rewards got as `trace`."""
    files: dict[str, str] = Field(default_factory=dict)
    """For each name that `attach` was given, the file's path from the run's folder."""
    cache_entries: list[str] = Field(default_factory=list)
    """The cache entries that it used and no recorded call names: full contexts, and unread calls."""
    xfail: bool = False
    """True for an eval test that is expected to fail."""
    reads_calls: bool = False
    """True for an eval test that read the calls or the messages of its trace."""
    confirming: bool = False
    """True if it was played only to tell a broken case from a flaky one. It is in no mean and no count."""
    fresh: bool = False
    """True for a confirming episode that `--vf-accept` played in place of the baseline's rollouts."""
    redacted: bool = False
    """True if a key is hidden in `traces` or `state`, which are then not what the rewards saw."""
    _attachments: Attachments | None = PrivateAttr(default=None)
    """The content of its files, for as long as it is being played."""

    def attach(self, name: str, data: str | bytes) -> None:
        """Keep a file with this episode, under `files/` in the run's folder.

        `name` is a relative path with `/`, and a second file of that name replaces the first. Secrets are
        hidden, and a file of over 10 MiB loses its middle.

            episode.attach("logs/tests.txt", result.stdout)
        """
        __tracebackhide__ = True
        if self._attachments is None:
            raise RuntimeError(f"Cannot attach {name!r}, since the episode has ended.")
        self.files.update(self._attachments.add(name, data))

    def to_record(self, float_decimals: int | None = 4) -> dict[str, Any]:
        """Return the episode as JSON values, without tensors. Only per-token floats are rounded."""
        record = {"format": FORMAT, **self.model_dump()}
        if float_decimals is None:
            return record
        for trace in record["traces"]:
            for node in trace["nodes"]:
                for name in filter(node.get, PER_TOKEN):
                    node[name] = [round(value, float_decimals) for value in node[name]]
        return record


def tags_of(episode: Episode) -> list[str]:
    tags = episode.task.data.get("tags")
    return list(dict.fromkeys(map(str, tags))) if isinstance(tags, list) else []


def usage_under_test(episode: Episode) -> Usage | None:
    """Return what the model under test used in an episode, or None if that is not known."""
    usages = [trace.usage for trace in episode.traces if trace.under_test and has_model_calls(trace)]
    return usages[0] if len(usages) == 1 else Usage.total(usages)


def reaches(value: float, target: float) -> bool:
    """Whether `value` is at least `target`, but for the rounding error of a weighted sum of floats."""
    return value >= target - 1e-9 * max(1, abs(target))


WHY_NOT_AGAIN = "holds [redacted] in place of a key that its rewards saw, so its score could differ."


def redact_record(record: Json) -> Json:
    """Hide the keys in what `to_record` or `to_wire` gave, in place."""
    data = record["task"]["data"]
    _hide(record["task"], "data")
    if isinstance(data.get("tags"), list):  # they are names, by which gates and figures go
        record["task"]["data"]["tags"] = data["tags"]
    for score in record["rewards"].values():
        _hide(score, "reason")
        if "labels" in score:
            _hide(score, "labels")
    for connections in record["network"]:
        _hide(connections, "host")
    if record["error"]:
        _hide(record["error"], "message")
    seen_by_rewards = [_hide(record, "state"), _hide(record, "state_literals")]
    for trace in record["traces"]:
        _hide(trace, "sampling")
        _hide(trace, "unrecorded_calls")
        if "title" in trace:
            _hide(trace, "title")
        seen_by_rewards += [_hide(trace, "answer"), _hide(trace, "output"), _hide(trace, "tools")]
        seen_by_rewards += [_hide(node, "message") for node in trace["nodes"]]
        for call in trace["calls"]:
            seen_by_rewards += [_hide(call, "original"), _hide(call, "finish_reason")]
    record["redacted"] |= any(seen_by_rewards)
    return record


def _hide(table: Json, name: str) -> bool:
    """Hide the keys in one field, and return whether it held any."""
    before = table[name]
    table[name] = redact_data(table[name])
    return bool(before != table[name])
