"""A package that arrives only through another one may be dropped by it."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from support.project import REPO

pytestmark = pytest.mark.heavy

IMPORTED_ONLY_IF_THE_USER_HAS_IT = {"pytest_rerunfailures", "pytest_timeout"}


def distribution_of(requirement):
    return re.sub(r"[._]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def top_level_imports(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    config = tomllib.loads((REPO / "pyproject.toml").read_text())
    extras = [extra for name, extra in config["project"]["optional-dependencies"].items() if name != "dev"]
    declared = {
        distribution_of(one) for group in (config["project"]["dependencies"], *extras) for one in group
    }
    folders = config["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    imported = {
        name
        for folder in folders
        for file in (REPO / folder).rglob("*.py")
        for name in top_level_imports(file)
    }
    imported -= {*sys.stdlib_module_names, *(Path(folder).name for folder in folders)}
    assert "pydantic" in imported

    providers = packages_distributions()  # an extra that is not installed is taken to be named as its module
    undeclared = {
        name for name in imported if declared.isdisjoint(map(distribution_of, providers.get(name, [name])))
    }
    assert undeclared == IMPORTED_ONLY_IF_THE_USER_HAS_IT


def test_the_core_loads_without_the_modules_that_windows_lacks():
    lacking = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}
    for file in (REPO / "pytest_vf").rglob("*.py"):
        imports = (node for node in ast.parse(file.read_bytes()).body if isinstance(node, ast.Import))
        assert not lacking & {alias.name for node in imports for alias in node.names}, file
