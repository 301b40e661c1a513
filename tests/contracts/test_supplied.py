"""The harnesses whose program the user supplies, on a stand-in, since no package index has the real ones."""

from pathlib import Path

import pytest

import pytest_vf as vf
from pytest_vf.agents.registry import harness_class
from pytest_vf.config.imports import load_object
from pytest_vf.contracts.tasks import Done, Twice
from pytest_vf_harnesses.prime_agent import _MODULES
from support import sandboxes, stand_in_agent
from support.episodes import attached, play
from support.model_server import Reply
from support.project import REPO

PROGRAMS = {"prime_agent": "prime-agent", "rlm": "rlm", "pool": "pool"}
STAND_IN = Path(stand_in_agent.__file__).read_text()
each = pytest.mark.parametrize("harness", PROGRAMS)


def write_program(path, text=STAND_IN):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


async def play_in(harness, task, model, path=None):
    own = {harness: {"path": path}}
    return await play(
        task, model, harness, "docker", runtimes={"docker": sandboxes.in_docker()}, harnesses=own
    )


async def install_kernel(runtime, modules):
    """Make a Python with empty modules of these names, where Prime Agent's installer puts its kernel."""
    venv = "~/.prime/agent/kernel-venv"
    make = f'python3 -m venv --without-pip {venv} && cd {venv}/lib/*/site-packages && touch "$@"'
    await runtime.run(["sh", "-c", make, "sh", *(f"{module}.py" for module in modules)])


class InImage(Twice):
    program: str
    modules: list[str] = _MODULES.split()

    async def setup(self, runtime):
        await runtime.write(f"/usr/local/bin/{self.program}", STAND_IN)
        await runtime.run(["chmod", "+x", f"/usr/local/bin/{self.program}"])
        await install_kernel(runtime, self.modules)


@each
async def test_the_images_program_holds_a_chat_and_its_log_is_kept(harness, model):
    model.plays("First answer.", "Done.")
    episode = await play_in(harness, InImage(program=PROGRAMS[harness], system_prompt="Be brief."), model)
    assert (episode.error, episode.status, len(episode.traces[0].branches)) == (None, "solved", 1)
    assert model.calls[0].messages[0] == {"role": "system", "content": "Be brief."}
    assert attached(episode)["agent.log"].count(f"{PROGRAMS[harness]} has started".encode()) == 1


@each
async def test_the_program_at_path_fixes_a_bug(harness, model, tmp_path):
    if harness == "pool":
        path = write_program(tmp_path / "pool")
    else:
        path = tmp_path
        write_program(path / "bin" / PROGRAMS[harness], f"#!/only/on/the/host\n{STAND_IN}")
        for module in _MODULES.split():
            (path / f"{module}.py").touch()
        # This serves as rlm's Python, and as both Node and the kernel for Prime Agent.
        python = '#!/bin/sh\n[ "$1" = -I ] && shift\nPYTHONPATH="${0%/bin/*}" exec python3 "$@"\n'
        write_program(path / "bin/python", python)
        write_program(path / "bin/node", python)
    bug = next(load_object("environments/fix_bug/taskset.py:FixBug", REPO)().load())
    model.plays(Reply(calls=[("shell", {"command": bug.fixing_command()})]), "Done.")
    episode = await play_in(harness, bug, model, path)
    assert (episode.error, episode.status) == (None, "solved")


async def test_an_image_without_the_program_is_an_error(model):
    episode = await play_in("rlm", Done(), model)
    assert (episode.error.kind, episode.reward) == ("harness", None)
    assert "The image has no rlm on its PATH." in episode.error.message


async def test_prime_agent_is_not_scored_without_a_working_kernel(model):
    episode = await play_in("prime_agent", InImage(program="prime-agent", modules=["ipykernel"]), model)
    assert (episode.error.kind, episode.reward, model.calls) == ("harness", None, [])
    assert "lacks rlm, requests" in episode.error.message


@pytest.mark.parametrize("name", ["absent", "text", "."])
def test_a_path_without_a_program_is_refused(tmp_path, name):
    (tmp_path / "text").touch()
    with pytest.raises(vf.Fault, match="gives no program to run"):
        harness_class("pool").diagnose({"path": tmp_path / name})
