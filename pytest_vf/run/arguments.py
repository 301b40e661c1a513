"""What a script passes in place of pytest's files and flags."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pytest_vf.agents.function import harness_of
from pytest_vf.agents.harness import Harness
from pytest_vf.config.sources import Layers, layers_here
from pytest_vf.episode.tasksets import Source
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.run.resume import with_inherited
from pytest_vf.tasks.task import Task
from pytest_vf.tasks.taskset import Taskset

HarnessArgument = str | Callable[..., Any] | type[Harness] | Harness


def taskset_of(given: Source | Iterable[Task]) -> Source:
    if isinstance(given, Taskset) or (isinstance(given, type) and issubclass(given, Taskset)):
        return given
    is_many = isinstance(given, Iterable) and not isinstance(given, Task | str)
    tasks: list[Any] = list(given) if is_many else [given]
    if not tasks or not all(isinstance(task, Task) for task in tasks):
        raise DataError("Give a vf.Taskset, or one or more objects of a subclass of vf.Task.")
    kind = type(tasks[0])
    return type(kind.__name__, (Taskset,), {"load": lambda _: tasks, "__module__": kind.__module__})


def layers_and_harnesses(
    config: Mapping[str, Any], agent: HarnessArgument | None, caller: str
) -> tuple[Layers, dict[str, type[Harness]]]:
    """Give the config with these keys on top, and the agent's class if its name will not lead to that."""
    keys = _plain(config)
    harnesses = _name_the_harness(agent, keys)
    layers = layers_here(keys, flags_from=caller)
    return with_inherited(layers, Path.cwd()), harnesses


def _name_the_harness(agent: HarnessArgument | None, keys: dict[str, Any]) -> dict[str, type[Harness]]:
    """Put the agent's name into `keys`, and give its class by that name."""
    if agent is None:
        return {}
    if "harness" in keys:
        raise ConfigError("Give agent or harness, not both.")
    if isinstance(agent, str):
        keys["harness"] = agent
        return {}
    name = f"python:{getattr(agent, '__name__', type(agent).__name__)}"
    keys["harness"] = name
    if isinstance(agent, Harness):
        own = {type(agent).__name__: agent.model_dump(exclude_unset=True, mode="json")}
        keys["harnesses"] = keys.get("harnesses", {}) | own
        return {name: type(agent)}
    if isinstance(agent, type) and issubclass(agent, Harness):
        return {name: agent}
    return {name: harness_of(agent, name)}


def _plain(value: Any) -> Any:
    """Turn paths and earlier results into text, as config has them."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
