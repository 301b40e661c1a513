"""Config for the commands that need it, from the same sources as a run's."""

from argparse import Namespace
from importlib.util import find_spec

from pytest_vf.config.base import merge
from pytest_vf.config.sources import Layers, from_assignments, layers_here
from pytest_vf.errors import ConfigError, needs_extra


def layers_of(arguments: Namespace) -> Layers:
    flags = {key: value for key, value in vars(arguments).items() if key in ("model", "base_url") and value}
    return layers_here(merge(from_assignments(arguments.set), flags), arguments.config)


def require(module: str) -> None:
    """Raise an error that says what to install, unless this module of an extra is there."""
    if not find_spec(module):
        raise ConfigError(needs_extra("This", module))
