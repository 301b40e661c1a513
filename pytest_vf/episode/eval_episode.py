"""An eval test as the body of an episode. The test itself is run by the plugin."""

import json
import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, NamedTuple, Self

from pytest_vf.agents.harness import Harness
from pytest_vf.agents.session import Session
from pytest_vf.episode.context import EpisodeContext
from pytest_vf.episode.eval_roles import FixtureAgent, SimulatedUser
from pytest_vf.episode.play import Body, as_fault
from pytest_vf.episode.rewards import as_metrics, parts_of
from pytest_vf.errors import Fault, Stopped
from pytest_vf.grading import score
from pytest_vf.interception.capture.capture import Capture
from pytest_vf.interception.meter import Abandoned
from pytest_vf.records.episode import PASSED, Episode, Phase, Score
from pytest_vf.records.messages import Message
from pytest_vf.records.trace import Trace
from pytest_vf.tasks.hooks import JUDGE_ROLE, MAIN_ROLE, USER_ROLE
from pytest_vf.tasks.identity import to_json_value

_ABOUT_CALLS = frozenset(
    {"calls", "unrecorded_calls", "nodes", "tools", "usage", "model_dump", "model_dump_json", "model_copy"}
)
"""The attributes of a trace that show its calls. `messages`, `tool_calls` and the like read one of these."""


class EvalTestHarness(Harness):
    """Stands in a cell of eval tests, whose app is its own agent."""

    captures = True

    async def run_turn(self, session: Session, messages: list[Message]) -> None:
        raise Fault("harness", "An eval test is run by pytest.")


class Ending(NamedTuple):
    """How a test ended. It passed if there is no wrong answer and no fault."""

    wrong: str | None = None
    fault: Fault | None = None
    phase: Phase = "run"


def eval_test_body(run: Callable[["EvalEpisode"], Awaitable[Ending | None]], is_alone: bool) -> Body:
    """Make the body of an episode from `run`, which runs the test and gives None if it was skipped."""

    async def body(context: EpisodeContext, cleanup: AsyncExitStack) -> None:
        test = EvalEpisode(context, is_alone)
        try:
            ending = await run(test)
        finally:
            test.close()
        test.record(ending)

    return body


class EvalEpisode:
    """An open episode, as a test and its fixtures see it. Make it on the worker's event loop."""

    def __init__(self, context: EpisodeContext, is_alone: bool) -> None:
        """`is_alone` if no other episode plays in this process meanwhile."""
        self.episode = context.episode
        self.run_folder = context.run_folder
        self.seconds = 0.0
        self.is_xfail = False
        self._context = context
        self._scores: dict[str, Score] = {}
        self._roles_faults: list[Fault] = []
        role = context.job.resolved.role(MAIN_ROLE)
        pipeline, _ = context.open_pipeline(role, None, None)
        self.episode.main_trace = 0
        self.trace = _TraceView.of(self.episode)
        self.capture = Capture(pipeline, is_alone=is_alone)
        self.judge = FixtureAgent(context, JUDGE_ROLE, PASSED, is_alone, self._roles_faults)
        user = FixtureAgent(context, USER_ROLE, None, is_alone, self._roles_faults)
        self.simulated_user = SimulatedUser(user, self._roles_faults)

    def add_score(self, name: str, value: Any, reason: str | None = None) -> None:
        """Record a further reward of this test, from 0 to 1."""
        __tracebackhide__ = True
        number, own_reason, labels = parts_of(value)
        number = getattr(number, "value", number)
        own_reason = getattr(value, "reason", own_reason)
        if name == PASSED or name in self._scores or not (name and isinstance(name, str)):
            raise ValueError(f"score needs a name of its own for each reward, and got {name!r}")
        if isinstance(number, str | bytes) or not hasattr(number, "__float__") or not 0 <= float(number) <= 1:
            raise ValueError(f"score takes a bool or a number from 0 to 1, and got {value!r} for {name!r}")
        reason = own_reason if reason is None else str(reason)
        self._scores[name] = Score(score=float(number), weight=1, reason=reason, labels=labels)

    def add_metric(self, name: str, value: Any) -> None:
        """Record a number or a label, which is no part of the reward."""
        __tracebackhide__ = True
        self.episode.metrics |= as_metrics(name, value)

    def trouble(self) -> Fault | Abandoned | None:
        """Give what keeps the episode from a score whatever the test says, such as a provider's outage."""
        try:
            self._context.raise_what_broke_a_trace(0)
        except (Fault, Abandoned) as reason:
            return reason
        except Exception as error:
            return as_fault(error)
        return self.capture.fault() or next(iter(self._roles_faults), None)

    def close(self) -> None:
        """Take no more model calls."""
        self.capture.close()
        self.capture.pipeline.end(Stopped("done"))

    def record(self, ending: Ending | None) -> None:
        """Write the test's output and rewards into the record, or raise what keeps it from a score."""
        trouble = self.trouble()
        if isinstance(trouble, Abandoned):
            raise trouble
        if ending is None and trouble is None:
            raise Abandoned  # a skipped test has no record
        ending = ending or Ending()
        episode = self.episode
        episode.timing.run = round(self.seconds, 4)
        episode.xfail = self.is_xfail
        self._record_the_output()
        if fault := trouble or ending.fault:
            self._context.phase = ending.phase
            raise fault
        passed = ending.wrong is None
        scores = [part.score for part in self._scores.values()] or [1]
        episode.rewards = {PASSED: Score(score=passed, weight=1, reason=ending.wrong), **self._scores}
        episode.reward = float(passed) * math.fsum(scores) / len(scores)
        episode.status = "solved" if passed else "unsolved"
        episode.grading_rules = score.RULES

    def _record_the_output(self) -> None:
        trace = self.episode.traces[0]
        trace.output = to_json_value(trace.output, lenient=True)
        if isinstance(trace.output, str):
            trace.answer = trace.output
        elif trace.output is not None:
            trace.answer = json.dumps(trace.output, ensure_ascii=False)


class _TraceView(Trace):
    """The `trace` fixture. It shares the state of the app's trace, and notes that the test read its calls.

    The recorder reads the trace itself, which notes nothing.
    """

    __slots__ = ("_episode",)

    @classmethod
    def of(cls, episode: Episode) -> Self:
        view = cls.__new__(cls)
        for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"):
            object.__setattr__(view, name, getattr(episode.traces[0], name))
        object.__setattr__(view, "_episode", episode)
        return view

    def __getattribute__(self, name: str) -> Any:
        if name in _ABOUT_CALLS:
            with suppress(AttributeError):  # a copy has no episode
                super().__getattribute__("_episode").reads_calls = True
        return super().__getattribute__(name)
