"""Code that config names as `file.py:name`."""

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
    if not is_spec(spec):
        raise ConfigError(f"{spec!r} should read file.py:name")
    if not (path := file_of(spec, folder)).is_file():
        raise ConfigError(f"Cannot load {spec}: there is no file {path}")
    module, name = module_at(path), spec.rpartition(":")[2]
    if not callable(found := getattr(module, name, None)):
        known = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
        ]
        raise ConfigError(f"{path.name} has no function {name!r}. {suggest(name, known)}")
    return found


@cache
def module_at(path: Path) -> ModuleType:
    try:
        return run_as_module(path, f"vf_{path.stem}")
    except (Exception, SystemExit) as error:
        raise ConfigError(f"Importing {path} raised {describe(error)}") from None


def run_as_module(path: Path, stem: str) -> ModuleType:
    """Under a name that no file of another folder has."""
    spec = spec_from_file_location(f"{stem}_{crc32(bytes(path)):08x}", path)
    assert spec
    assert spec.loader
    sys.path.insert(0, str(path.parent))  # for its neighbours, as when it is run as a script
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
