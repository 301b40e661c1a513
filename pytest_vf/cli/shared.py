"""What several commands need: their config, their extras, a task's id, and the file that `--out` names."""

from argparse import Namespace
from collections.abc import Collection, Iterable
from importlib.util import find_spec
from pathlib import Path

from pytest_vf.config.files import write_whole
from pytest_vf.config.sources import Layers, from_assignments, layers_here
from pytest_vf.config.tables import merge
from pytest_vf.errors import ConfigError, DataError, nearest, needs_extra


def layers_of(arguments: Namespace) -> Layers:
    flags = {key: value for key, value in vars(arguments).items() if key in ("model", "base_url") and value}
    return layers_here(merge(from_assignments(arguments.set), flags), arguments.config)


def ids_matching(wanted: str, ids: Collection[str], if_none: str) -> list[str]:
    """Return this id, or else all that start with it. If there are none, raise an error with that text."""
    if wanted in ids:
        return [wanted]
    if fitting := sorted(name for name in ids if name.startswith(wanted)):
        return fitting
    near = nearest(wanted, ids)
    raise DataError(f"{if_none} Did you mean {near!r}?" if near else if_none)


def require(module: str) -> None:
    """Raise an error that says what to install, unless this module of an extra is there."""
    if not find_spec(module):
        raise ConfigError(needs_extra("This", module))


def write_file(path: Path, pieces: Iterable[bytes]) -> None:
    """Write the file whole or not at all, and never over a run's own records."""
    if path.name in ("config.json", "episodes.jsonl", "summary.json") and path.exists():
        raise ConfigError(f"{path} may be a run's record. Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():  # such as /dev/stdout
        with path.open("wb") as device:
            device.writelines(pieces)
    else:
        write_whole(path, pieces)
