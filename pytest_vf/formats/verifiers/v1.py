"""Plays the tasks of a v1 taskset with verifiers' own harness, runtime and rewards."""

import inspect
import os
import shutil
import sysconfig
from collections.abc import Iterator
from statistics import fmean
from types import ModuleType
from typing import Any
from uuid import uuid4

import verifiers.v1 as verifiers
from pydantic import ValidationError
from verifiers.v1.runtimes import runtime_is_local
from verifiers.v1.utils.loaders import default_harness_id, load_harness

from pytest_vf.agents.agent import Agent
from pytest_vf.config.tables import merge
from pytest_vf.errors import ConfigError, Fault, needs_extra
from pytest_vf.formats.driving import Caller, WhileInUse, drive
from pytest_vf.formats.frameworks import ScoredWhilePlayed, refuse, with_code, with_range
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json

_CHOOSE = (
    "Name both, as in --vf-set=taskset.args.agent.harness.id=bash "
    "--vf-set=taskset.args.agent.runtime.type=docker"
)


class Problem(ScoredWhilePlayed):
    data: Json

    async def run(self, episode: Episode, agent: Agent, judge: Agent) -> None:
        traces = await drive(self._play, episode, agent, judge)
        self.total = fmean(trace.reward for trace in traces)
        self.parts = {name: part.score for name, part in traces[-1].rewards.items()} | traces[-1].metrics

    async def _play(self, agent: Caller, judge: Caller) -> list[Any]:
        environment, serving, task = self.source
        url, key = await agent.endpoint()
        # A name that ended in KEY would add a secret to hide for each episode.
        variable = f"EPISODE_API_KEY_{uuid4().hex.upper()}"
        os.environ[variable] = key  # verifiers takes a key in no other way
        try:
            client = verifiers.EvalClientConfig(base_url=url, api_key_var=variable)
            context = verifiers.ModelContext(agent.pipeline.model, client, verifiers.SamplingConfig())
            async with serving.use():
                with judge.capture.applied():
                    played = await environment.run_episode(task, context)
        finally:
            del os.environ[variable]
        if not played.ok:
            errors = [*played.errors, *(error for trace in played.traces for error in trace.errors)]
            limit = f" A limit ended it: {agent.pipeline.reason}." if agent.hit_a_limit else ""
            raise Fault("task", f"verifiers gave no score.{limit} {errors[-1].type}: {errors[-1].message}")
        if any(not trace.rewards or None in trace.rewards.values() for trace in played.traces):
            raise Fault("task", "verifiers left a reward without a value.")
        traces: list[Any] = played.traces
        return traces


def tasks_of(module: ModuleType, args: Json) -> Iterator[Problem]:
    os.environ["PATH"] = os.pathsep.join(dict.fromkeys([*os.get_exec_path(), sysconfig.get_path("scripts")]))
    if not shutil.which("uv"):  # verifiers would download an installer and run it
        raise ConfigError(needs_extra("A v1 taskset, which starts its harness with uv,", "verifiers"))
    environment, is_chosen = _environment(module.__name__, args)
    serving = WhileInUse(environment.serving)
    for task in environment.taskset:
        rewards = task.hooks("reward")
        judges = task.config.judges
        refuse(module.__name__, _unsupported_in(environment, task, is_chosen))
        weights = [getattr(one, "_vf_weight", 1.0) for one in rewards] + [one.weight for one in judges]
        plugged = [
            one.model_dump(exclude={"model", *verifiers.BaseClientConfig.model_fields}) for one in judges
        ]
        yield with_range(Problem, tuple(weights))(
            id=str(task.data.id or task.data.idx),
            prompt=task.data.prompt_text or None,
            system_prompt=task.data.system_prompt,
            data=task.data.model_dump(mode="json", exclude_defaults=True, exclude={"system_prompt", "idx"}),
            source=(environment, serving, task),
            graders=[weights, plugged, *(with_code(getattr(one, "__func__", one)) for one in rewards)],
        )


def is_endless(module: ModuleType, args: Json) -> bool:
    environment, _ = _environment(module.__name__, args)
    return not environment.taskset.bounded


def _environment(name: str, args: Json) -> tuple[Any, bool]:
    """Load the environment, and say whether the user chose its harness and its runtime.

    verifiers' own defaults are replaced, since they are a shell in Prime's sandboxes and Prime's models.
    """
    own = default_harness_id(name)
    ours = {"harness": {"id": "null" if own == "bash" else own}, "runtime": {"type": "subprocess"}}
    keys = merge(args, {"taskset": {"id": name}})
    try:
        seats = list(verifiers.resolve_env_config(keys).agent_harnesses())
        if len(seats) > 1:
            refuse(name, [f"several agents ({', '.join(seats)})"])
        chosen = keys.get(seats[0], {})
        seat = merge(ours, chosen) | {"model": None, "client": None}
        config = verifiers.resolve_env_config(keys | {seats[0]: seat})
    except ValidationError as error:
        raise ConfigError(f"taskset.args does not fit {name}: {error}") from None
    is_chosen = {"harness", "runtime"} <= chosen.keys()
    spec = getattr(config, seats[0])
    if not runtime_is_local(spec.runtime):
        refuse(name, [f"the hosted runtime {spec.runtime.type}"])
    if load_harness(spec.harness).EXECUTES_CODE and not is_chosen:
        raise ConfigError(
            f"The harness of {name} runs the model's commands, so it needs a runtime. {_CHOOSE}"
        )
    return verifiers.load_environment(config), is_chosen


def _unsupported_in(environment: Any, task: Any, is_chosen: bool) -> Iterator[str]:
    hooks = (*task.hooks("reward"), *task.hooks("metric"))
    prepares = any(getattr(type(task), n) is not getattr(verifiers.Task, n) for n in ("setup", "finalize"))
    works = prepares or any("runtime" in inspect.signature(hook).parameters for hook in hooks)
    if (works or task.NEEDS_CONTAINER or task.data.image) and not is_chosen:
        yield f"a runtime, and you have not chosen that and a harness. {_CHOOSE}"
    toolsets = (*task.toolsets(task.config), *environment.taskset.toolsets(environment.taskset.config))
    for toolset in toolsets:
        runtime = getattr(toolset.config, "runtime", None)
        if runtime and not runtime_is_local(runtime):
            yield f"tools in the hosted runtime {runtime.type}"
    if any(judge.id == "decision" for judge in task.config.judges):
        yield "the judge `decision`, which calls Prime"
