"""Finds harnesses and runtimes by entry point, ours like anyone's."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Literal

from pytest_vf.agents.harness import Harness
from pytest_vf.agents.runtime import Runtime
from pytest_vf.errors import ConfigError, suggest

Axis = Literal["harness", "runtime"]
_GROUPS = {"harness": "pytest_vf.harnesses", "runtime": "pytest_vf.runtimes"}


@cache
def installed(axis: Axis) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=_GROUPS[axis])}


def check_name(axis: Axis, name: str) -> None:
    if name not in installed(axis):
        raise ConfigError(f"No {axis} is named {name!r}. {suggest(name, installed(axis))}")


@cache
def harness_class(name: str) -> type[Harness]:
    check_name("harness", name)
    found: type[Harness] = installed("harness")[name].load()
    return found


@cache
def runtime_class(name: str) -> type[Runtime]:
    check_name("runtime", name)
    found: type[Runtime] = installed("runtime")[name].load()
    return found
