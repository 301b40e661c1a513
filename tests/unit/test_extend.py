"""The module for plug-in authors."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_vf import extend
from support.project import REPO


def test_the_docs_list_exactly_its_names():
    section = (
        (REPO / "docs/how-to/extending.md").read_text().partition("\n## The module `pytest_vf.extend`\n")[2]
    )
    first_column = re.findall(r"^\| (`.*?) \|", section.partition("\n## ")[0], re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)[^`]*`", " ".join(first_column))) == sorted(extend.__all__)
    assert all(hasattr(extend, name) for name in extend.__all__)


def test_importing_it_loads_nothing_slow():
    script = "import sys, pytest_vf.extend; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "pytest_vf.extend" in loaded
    assert not loaded & {"numpy", "aiohttp", "openai", "mcp", "docker", "pytest", "pytest_vf.formats"}


@pytest.mark.parametrize("create", [Path.touch, Path.mkdir], ids=["file", "folder"])
def test_make_once_leaves_no_draft_of_a_failure_and_keeps_a_success(tmp_path, create):
    def fail(draft):
        create(draft)
        raise OSError("full")

    target = tmp_path / "cache" / "agent-1.0"
    with pytest.raises(OSError, match="full"):
        extend.make_once(target, fail)
    assert {path.suffix for path in target.parent.iterdir()} <= {".lock"}
    assert extend.make_once(target, create) == target
    assert extend.make_once(target, fail).exists()
