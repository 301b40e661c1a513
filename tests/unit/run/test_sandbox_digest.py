from types import SimpleNamespace

import pytest_vf as vf
from pytest_vf.run.plan import content_of


def digest_with(**service):
    sandbox = vf.Sandbox(image="a", storage_mb=1024, services={"db": {"image": "b", **service}})
    job = SimpleNamespace(task=vf.Task(id="a", sandbox=sandbox), resolved=SimpleNamespace(taskset=None))
    return content_of([job])


def test_a_sandbox_keeps_the_digest_that_earlier_runs_stored_so_that_they_resume():
    assert digest_with() == "e67619fdd5fcbe48"
    assert digest_with(memory_mb=64) != digest_with()
