"""A short check of what `make test-versions` tests in full."""

import re
import subprocess
import sys

from support.project import REPO

IMPORT_ALL = """
import importlib, pkgutil, pytest_vf.plugin

def test_every_module_of_the_plugin_imports():
    for module in pkgutil.walk_packages(pytest_vf.plugin.__path__, "pytest_vf.plugin."):
        importlib.import_module(module.name)
"""


def test_the_oldest_pytest_that_we_allow_plays_a_taskset(project, tmp_path, monkeypatch):
    [version] = re.findall(r'"pytest>=([\d.]+)"', (REPO / "pyproject.toml").read_text())
    install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", tmp_path, f"pytest=={version}"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    project.echoes(2)
    project.write("test_imports.py", IMPORT_ALL)
    run = project.run(project.answers("a", [0], 2))
    assert f"pytest-{version}" in run.out
    assert "1 passed, 1 solved, 1 unsolved" in run.out
