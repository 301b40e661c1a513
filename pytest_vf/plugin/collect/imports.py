"""Tells without importing a file whether it builds on pytest-vf, directly or through other modules."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

_MENTIONS_US = re.compile(rb"pytest_vf|vf_eval|taskset import|^class \w+\(.*Taskset", re.MULTILINE)
_MOST_FILES = 200


def leads_to_us(file: Path, root: Path) -> bool:
    files = [file]
    for one in files:  # breadth first, since a base class is seldom far
        with suppress(OSError, SyntaxError, ValueError):
            if _MENTIONS_US.search(source := one.read_bytes()):
                return True
            if len(files) < _MOST_FILES:
                files += [path for path in dict.fromkeys(_imported(one, source, root)) if path not in files]
    return False


def _imported(file: Path, source: bytes, root: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names, level = [alias.name for alias in node.names], 0
        elif isinstance(node, ast.ImportFrom):
            base, level = node.module or "", node.level
            names = [base, *(f"{base}.{alias.name}".lstrip(".") for alias in node.names)]
        else:
            continue
        for name in names:
            folders = [file.parents[level - 1]] if level else _homes_of(name.partition(".")[0], file, root)
            for stem in (folder.joinpath(*name.split(".")) for folder in folders):
                yield from (path for path in (Path(f"{stem}.py"), stem / "__init__.py") if path.is_file())


def _homes_of(top: str, file: Path, root: Path) -> list[Path]:
    """The folders that could hold this module."""
    if top in sys.stdlib_module_names or top in ("pytest", "_pytest"):
        return []
    homes = [file.parent, *(folder for folder in file.parents if folder.is_relative_to(root))]
    with suppress(ImportError, ValueError):
        if spec := find_spec(top):  # which imports nothing, for a top-level name
            places = spec.submodule_search_locations or [spec.origin or ""]
            homes += [Path(place).parent for place in places]
    return homes
