"""`StdioRuntime` with no sandbox around it, as a process of the host."""

import subprocess
import sys

import pytest

import pytest_vf as vf
from pytest_vf_runtimes.stdio import StdioRuntime
from support import sandboxes


def started(folder, python=sys.executable):
    class Unboxed(StdioRuntime):
        launcher, scratch = "env", str(folder / "scratch")

        def command(self, mounts):
            return []

    async def no_programs(platform):
        return ()

    Unboxed.python = str(python)
    return Unboxed(Unboxed.Settings(workdir=str(folder / "work"))).running(no_programs)


@pytest.mark.parametrize(("signal", "code"), [("INT", 130), ("PIPE", 141)])
async def test_commands_inherit_no_ignored_signal(tmp_path, signal, code):
    async with started(tmp_path) as runtime:
        assert (await runtime.run(f"kill -{signal} $$")).exit_code == code


async def test_a_first_process_that_dies_is_quoted(tmp_path):
    with pytest.raises(vf.Fault, match=r"(?s)has ended.*TypeError"):
        async with started(tmp_path) as runtime:
            await runtime.run("true", env={"NO_TEXT": None})


def test_it_can_be_imported_as_stewarded():
    from pytest_vf_runtimes.stewarded import Stewarded

    assert Stewarded is StdioRuntime


@pytest.fixture
def condas_python(tmp_path):
    create = [sandboxes.program("micromamba"), "create", "-qy", "-c", "conda-forge", "python=3.14"]
    subprocess.run([*create, "--prefix", tmp_path / "conda"], check=True, capture_output=True)
    return tmp_path / "conda/bin/python"


@pytest.mark.large_install("a Python of conda-forge")
async def test_it_runs_on_condas_python(tmp_path, condas_python):
    async with started(tmp_path, condas_python) as runtime:
        assert (await runtime.run("echo hi")).stdout == "hi\n"
