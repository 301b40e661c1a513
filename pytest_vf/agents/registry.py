"""Finds harnesses and runtimes by entry point, ours like anyone's."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Literal

from pytest_vf.agents.function import harness_of
from pytest_vf.agents.harness import Harness
from pytest_vf.config.imports import is_spec, load_object
from pytest_vf.errors import ConfigError, needs_extra, suggest
from pytest_vf.sandbox.runtime import Runtime

Axis = Literal["harness", "runtime"]
_GROUPS = {"harness": "pytest_vf.harnesses", "runtime": "pytest_vf.runtimes"}


@cache
def installed(axis: Axis) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=_GROUPS[axis])}


def check_name(axis: Axis, name: str) -> None:
    if name not in installed(axis):
        raise ConfigError(f"No {axis} is named {name!r}. {suggest(name, installed(axis))}")


@cache
def harness_class(name: str, folder: Path = Path()) -> type[Harness]:
    """Load a harness by the name of its entry point, or as `file.py:name` relative to `folder`."""
    if is_spec(name):
        own = load_object(name, folder)
        if isinstance(own, type) and issubclass(own, Harness):
            return own
        return harness_of(own, name)
    check_name("harness", name)
    found: type[Harness] = installed("harness")[name].load()
    return found


@cache
def runtime_class(name: str) -> type[Runtime]:
    check_name("runtime", name)
    point = installed("runtime")[name]
    try:
        found: type[Runtime] = point.load()
    except ModuleNotFoundError:
        if not point.extras:
            raise
        raise ConfigError(needs_extra(f"The runtime {name}", point.extras[0])) from None
    return found
