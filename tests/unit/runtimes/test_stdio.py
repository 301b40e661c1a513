"""`StdioRuntime` with no sandbox around it, as a process of the host."""

import ast
import inspect
import subprocess
import sys

import pytest

import pytest_vf as vf
from pytest_vf_runtimes.apptainer import source_of_image
from pytest_vf_runtimes.relay import commands_inside, files_inside, ports_inside, remote_inside
from pytest_vf_runtimes.remote import resuming_inside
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


@pytest.mark.parametrize(
    ("module", "minor"),
    [(ports_inside, 7), (commands_inside, 8), (files_inside, 8), (remote_inside, 8), (resuming_inside, 8)],
)
def test_what_runs_in_a_sandbox_has_the_syntax_of_its_oldest_python(module, minor):
    assert f"from 3.{minor} on" in module.__doc__
    ast.parse(inspect.getsource(module), feature_version=(3, minor))


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("python:3.12", "docker://python:3.12"),
        ("ocicorp/tool:1", "docker://ocicorp/tool:1"),
        ("docker-images.example/tool", "docker://docker-images.example/tool"),
        ("docker-archive:/tmp/a.tar", "docker-archive:/tmp/a.tar"),
        ("docker-daemon:tool:1", "docker-daemon:tool:1"),
        ("oci:/tmp/a", "oci:/tmp/a"),
        ("oci-archive:/tmp/a.tar", "oci-archive:/tmp/a.tar"),
        ("oras://images.example/tool", "oras://images.example/tool"),
    ],
)
def test_apptainer_pulls_from_a_docker_registry_unless_the_name_gives_a_source(name, source):
    assert source_of_image(name) == source


@pytest.fixture
def condas_python(tmp_path):
    create = [sandboxes.program("micromamba"), "create", "-qy", "-c", "conda-forge", "python=3.14"]
    subprocess.run([*create, "--prefix", tmp_path / "conda"], check=True, capture_output=True)
    return tmp_path / "conda/bin/python"


@pytest.mark.large_install("a Python of conda-forge")
async def test_it_runs_on_condas_python(tmp_path, condas_python):
    async with started(tmp_path, condas_python) as runtime:
        assert (await runtime.run("echo hi")).stdout == "hi\n"
