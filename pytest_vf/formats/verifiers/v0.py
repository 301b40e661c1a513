"""Plays the rows of a v0 environment with its own rollout and rubric."""

import inspect
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from functools import wraps
from types import ModuleType
from typing import Any
from unittest import mock

import verifiers
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from pytest_vf.agents.agent import Agent
from pytest_vf.errors import Fault, describe
from pytest_vf.formats.driving import Caller, drive
from pytest_vf.formats.frameworks import ScoredWhilePlayed, refuse, with_code, with_range
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json
from pytest_vf.tasks.identity import to_json_value
from pytest_vf.threads import in_thread

_SCORING = ContextVar[tuple[Caller, list[Fault]]]("vf_scoring")
"""The episode's judge, and what its reward functions have raised."""
_HOSTED = {"SandboxEnv", "SandboxMixin", "CliAgentEnv", "BrowserEnv", "OpenEnvEnv"}


class Row(ScoredWhilePlayed):
    row: Json

    async def run(self, episode: Episode, agent: Agent, judge: Agent, helper: Agent) -> None:
        output = await drive(self._play, episode, agent, judge, helper)
        self.total = output["reward"]
        self.parts = output["metrics"]

    async def _play(self, agent: Caller, judge: Caller, helper: Caller) -> Any:
        environment, row = self.source
        url, key = await agent.endpoint()
        faults: list[Fault] = []
        _SCORING.set((judge, faults))
        http = DefaultAsyncHttpxClient(verify=False, trust_env=False)  # it is HTTP on loopback
        async with AsyncOpenAI(
            base_url=url, api_key=key, max_retries=0, timeout=None, http_client=http
        ) as sdk:
            client = verifiers.OpenAIChatCompletionsClient(sdk)
            with helper.capture.applied():
                output = await environment.run_rollout(
                    row, client, agent.pipeline.model, dict(environment.sampling_args)
                )
        if faults:
            raise faults[0]
        error = output.get("error")
        if error and not agent.hit_a_limit and not _is_the_models(error):
            raise Fault("task", f"The environment raised {error['error_chain_repr']}")
        return output


def tasks_of(module: ModuleType, args: Json) -> Iterator[Row]:
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):  # an environment's constructor takes these over
            stack.callback(signal.signal, number, signal.getsignal(number))
        # A judge's client cannot be made without a key. Its calls go to our role, so none is needed.
        stack.enter_context(mock.patch.dict(os.environ, OPENAI_API_KEY=os.getenv("OPENAI_API_KEY") or "none"))
        environment = module.load_environment(**args)
    rubrics = list(_rubrics_in(environment.rubric))
    refuse(module.__name__, _unsupported_in(environment))
    parts = [pair for rubric in rubrics for pair in zip(rubric.funcs, rubric.weights, strict=True) if pair[1]]
    graders = [[weight, *with_code(function)] for function, weight in parts]
    graders += map(_settings_of, rubrics)
    for rubric in rubrics:
        rubric.funcs = list(map(_reporting_errors, rubric.funcs))
    kind = with_range(Row, tuple(weight for _, weight in parts))
    for row in environment.get_eval_dataset():
        messages = row["prompt"]
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        system = [message["content"] for message in messages if message["role"] == "system"]
        spoken = [message for message in messages if message["role"] != "system"]
        yield kind(
            id=str(row["example_id"]),
            prompt=next((m["content"] for m in reversed(spoken) if isinstance(m["content"], str)), None),
            system_prompt="\n\n".join(map(str, system)) or None,
            row=to_json_value(row | {"prompt": spoken}, lenient=True),
            source=(environment, row),
            graders=graders,
        )


def _rubrics_in(rubric: Any) -> Iterator[Any]:
    yield rubric
    for inner in getattr(rubric, "rubrics", ()):
        yield from _rubrics_in(inner)


def _settings_of(rubric: Any) -> list[Any]:
    parser = rubric.parser
    own = [getattr(parser, name, None) for name in ("extract_fn", "answer_field", "_fields")]
    return [parser, type(parser).__name__, own, getattr(rubric, "judge_prompt", None)]


def _unsupported_in(environment: Any) -> Iterator[str]:
    for inner in (environment, *getattr(environment, "envs", ())):
        if hosted := _HOSTED & {base.__name__ for base in type(inner).__mro__}:
            yield f"{min(hosted)}, which starts a hosted sandbox"
    if environment.rubric.has_group_rewards:
        yield "a reward over a group of rollouts"
    if environment.message_type != "chat":
        yield "completions in place of chat"
    if not environment.score_rollouts or not any(environment.rubric._get_reward_weights()):
        yield "no reward"


def _reporting_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a reward function so that an exception becomes the episode's error.

    verifiers would score it 0, which would pass for the model's failure.
    """

    @wraps(function)
    async def reward(**arguments: Any) -> float:
        judge, faults = _SCORING.get()
        try:
            with judge.capture.applied():
                if inspect.iscoroutinefunction(function):
                    return float(await function(**arguments))
                value = await in_thread(function, **arguments)  # it may block on a judge
                return float(await value if inspect.isawaitable(value) else value)
        except Exception as error:
            faults.append(Fault("task", f"The reward function {function.__name__} raised {describe(error)}"))
            return 0

    return reward


def _is_the_models(error: Json) -> bool:
    """Whether the model caused the error that ended a rollout, as with a tool call that cannot be parsed."""
    return error["error"] in (
        "ToolParseError",
        "ToolCallError",
        "EmptyModelResponseError",
        "OverlongPromptError",
    )
