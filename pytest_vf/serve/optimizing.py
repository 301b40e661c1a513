"""Improves a system prompt with GEPA, and measures the gain on tasks that GEPA never saw."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gepa
import numpy as np

from pytest_vf.agents.prompts import text_of
from pytest_vf.config.secrets import redact
from pytest_vf.config.settings import Sampling
from pytest_vf.dialects.dialect import Request
from pytest_vf.errors import ConfigError, Fault
from pytest_vf.interception.counting import tokens_of
from pytest_vf.models.upstream import Position, Upstream
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json, Message
from pytest_vf.serve.catalog import Catalog, Order, RunStopped
from pytest_vf.stats.intervals import Clusters
from pytest_vf.tasks.identity import digest
from pytest_vf.tasks.task import cluster_of

_MINIBATCH = 3
_MARGIN = 1.25
"""How much more than its episodes an iteration may cost, for its longer prompt and its reflection."""
_PART = "system_prompt"


@dataclass(frozen=True)
class Improvement:
    """The best prompt that was found, and how it did on the held-out tasks."""

    prompt: str
    before: np.ndarray
    after: np.ndarray
    """Each task's reward, with the first prompt and with the best."""
    span: float
    """The width of the rewards' range."""
    episodes: int
    clusters: Clusters


class Optimizer:
    """GEPA's adapter. It is synchronous, so it runs the event loop for each batch."""

    propose_new_texts = None

    def __init__(self, catalog: Catalog, runner: asyncio.Runner, log: Callable[[str], None]) -> None:
        if len(catalog.tasks) > 1:
            raise ConfigError(
                "A prompt is optimised for one taskset, and this file has several. Name a file with only one."
            )
        [self._tasks] = catalog.tasks.values()
        self._catalog = catalog
        self._runner = runner
        self.log = log
        self._used = 0

    def improve(self, budget: int, held_out: int | None, reflector: Upstream) -> Improvement:
        """Search for a better prompt within `budget` episodes, which include those of the final test."""
        config = self._catalog.config
        names = sorted(self._tasks, key=lambda name: digest([config.seed or 0, name]))
        test_size = held_out or min(len(names) // 3, budget // 6)
        validation_size = min((len(names) - test_size) // 2, budget // 10)
        test = names[:test_size]
        validation = names[test_size : test_size + validation_size]
        training = names[test_size + validation_size :]
        # An iteration that is begun runs to its end, so the last must begin while all of it still fits.
        needed = 2 * test_size + 2 * _MINIBATCH + validation_size
        last_start = budget - needed
        if min(test_size, validation_size, len(training)) < 2 or last_start < validation_size:
            raise ConfigError(
                f"{len(names)} tasks and a budget of {budget} episodes are too few to split."
                " Add tasks, or raise --budget."
            )
        prompts = {task.system_prompt or "" for task in self._tasks.values()}
        if config.system_prompt is None and len(prompts) > 1:
            raise ConfigError("The tasks have different system prompts. Give one: --set system_prompt=...")
        seed = prompts.pop() if config.system_prompt is None else config.system_prompt
        low, high = self._catalog.jobs_for(Order(task=names[0]))[0].hooks.reward_range
        result: Any = gepa.optimize(
            {_PART: seed},
            training,
            validation,
            adapter=self,
            reflection_lm=lambda prompt: self._runner.run(self._reflect(reflector, prompt)),
            reflection_minibatch_size=_MINIBATCH,
            perfect_score=high,
            stop_callbacks=lambda _: self._used > last_start or not self._can_afford(needed),
            seed=config.seed or 0,
            logger=self,
        )
        best = result.best_candidate[_PART]
        before = np.array(self.evaluate(test, {_PART: seed}).scores)
        after = before if best == seed else np.array(self.evaluate(test, {_PART: best}).scores)
        clusters = [cluster_of(self._tasks[name]) for name in test]
        return Improvement(best, before, after, high - low, self._used, clusters)

    def evaluate(self, batch: list[str], candidate: dict[str, str], capture_traces: bool = False) -> Any:
        self._used += len(batch)
        episodes = self._runner.run(self._play(batch, candidate[_PART]))
        for episode in episodes:
            if episode.error:  # as a 0 it would steer the search, and spoil the gain
                raise Fault(episode.error.kind, f"Task {episode.task.id}: {episode.error.message}")
        scores = [episode.reward for episode in episodes]
        return gepa.EvaluationBatch(
            outputs=scores, scores=scores, trajectories=episodes if capture_traces else None
        )

    def make_reflective_dataset(
        self, candidate: dict[str, str], eval_batch: Any, components_to_update: list[str]
    ) -> Json:
        return {_PART: list(map(_lesson, eval_batch.trajectories))}

    def _can_afford(self, episodes: int) -> bool:
        budgets = self._catalog.run.scheduler.budgets
        return all(budget.episodes_left >= episodes * _MARGIN for budget in budgets)

    async def _reflect(self, model: Upstream, prompt: Any) -> str:
        meter = self._catalog.worker.shared.meter
        if meter.exhausted:
            raise RunStopped(self._catalog.run)
        request = Request([Message(role="user", content=redact(text_of(prompt) or ""))])
        response = await model.complete(request, Sampling(), Position("", "", 0, "reflection", 0), 0)
        cost = response.usage.cost if response.usage else None
        meter.count("the reflection model", tokens_of(request, response), cost)
        return redact(response.message.text)

    async def _play(self, names: Sequence[str], prompt: str) -> list[Episode]:
        plays = [self._catalog.play(Order(task=name), {_PART: prompt}) for name in names]
        groups = await asyncio.gather(*plays)
        return [episode for [episode] in groups]


def _lesson(episode: Episode) -> Json:
    """Return what the reflection model is shown of an episode."""
    trace = episode.traces[episode.main_trace or 0]
    parts = (f"{name}: {part.score:g}. {part.reason or ''}".strip() for name, part in episode.rewards.items())
    calls = [f"{call.name}({call.arguments})" for call in trace.tool_calls]
    return {
        "Inputs": text_of(episode.task.data["prompt"]) or "",
        "Generated Outputs": "\n".join([*calls, trace.last_reply]),
        "Feedback": f"The task was {episode.status}. {' '.join(parts)}",
    }
