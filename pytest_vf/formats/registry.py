"""Finds the installed formats, which are all registered by entry point."""

from functools import cache
from importlib.metadata import entry_points

from pytest_vf.errors import ConfigError, suggest
from pytest_vf.formats.base import Format


@cache
def format_class(name: str) -> type[Format]:
    installed = entry_points(group="pytest_vf.formats")
    if name not in installed.names:
        raise ConfigError(f"No format is named {name!r}. {suggest(name, installed.names)}")
    found = installed[name].load()
    if not (isinstance(found, type) and issubclass(found, Format)):
        raise ConfigError(
            f"The format {name!r} is {installed[name].value}, which must subclass pytest_vf.extend.Format."
        )
    return found
