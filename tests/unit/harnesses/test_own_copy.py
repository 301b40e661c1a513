"""A harness's `path` names the user's own copy of its program."""

import pytest

import pytest_vf as vf
from pytest_vf.agents.registry import harness_class, installed
from pytest_vf_harnesses.bundles import Bundled

BUNDLED = [name for name in installed("harness") if issubclass(harness_class(name), Bundled)]


@pytest.mark.parametrize("name", BUNDLED)
async def test_a_bundle_may_be_under_the_home_folder(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "agent").mkdir()
    harness = harness_class(name).from_config({"path": "~/agent"})
    assert await harness.install(vf.Platform.of_host()) == (tmp_path / "agent").resolve()
