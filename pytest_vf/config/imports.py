"""Loads the code that config names as `file.py:name`."""

import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from pytest_vf.errors import ConfigError, describe, suggest


def is_spec(text: str) -> bool:
    return text.rpartition(":")[0].endswith(".py")


def file_of(spec: str, folder: Path) -> Path:
    return (folder / Path(spec.rpartition(":")[0]).expanduser()).resolve()


def load_object(spec: str, folder: Path) -> Any:
    """Return the function or class that `file.py:name` names. The file's path starts at `folder`."""
    if not is_spec(spec):
        raise ConfigError(f"{spec!r} should read file.py:name")
    path = file_of(spec, folder)
    if not path.is_file():
        raise ConfigError(f"Cannot load {spec}: there is no file {path}")
    module = module_at(path)
    name = spec.rpartition(":")[2]
    found = getattr(module, name, None)
    if not callable(found):
        known = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise ConfigError(f"{path.name} has no function {name!r}. {suggest(name, known)}")
    return found


@cache
def module_at(path: Path) -> ModuleType:
    """Import a file, only once in a process."""
    try:
        return run_as_module(path, f"vf_{path.stem}")
    except (Exception, SystemExit) as error:
        raise ConfigError(f"Importing {path} raised {describe(error)}") from None


def run_as_module(path: Path, stem: str) -> ModuleType:
    """Run a file as a new module, under a name that no file of another folder has."""
    spec = spec_from_file_location(f"{stem}_{crc32(bytes(path)):08x}", path)
    assert spec
    assert spec.loader
    sys.path.insert(0, str(path.parent))  # for its neighbours, as when it is run as a script
    module = module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)
    return module
