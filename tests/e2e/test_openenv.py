import os
import re

import pytest

from support.model_server import Reply
from support.project import REPO
from support.servers import listening

pytestmark = pytest.mark.large_install("openenv")


def serving(kind):
    python = os.environ.get("OPENENV_PYTHON") or pytest.skip("OPENENV_PYTHON names no Python with openenv")
    quiet = {"GRADIO_ANALYTICS_ENABLED": "False", "HF_HUB_OFFLINE": "1", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    return listening(python, "-I", REPO / "tests/support/openenv_server.py", kind, env=os.environ | quiet)


def flags(origin, size):
    return "game", "--vf-format=openenv", f"--vf-set=taskset.server={origin}", f"--vf-set=taskset.size={size}"


def test_more_episodes_than_the_server_has_sessions(project, model):
    def script(call):
        guess = int(re.search(r"about (\d+)", call.prompt)[1])
        return (
            [Reply(calls=[("step", {"number": n})]) for n in ("many", guess)][call.turn]
            if call.turn < 2
            else "No."
        )

    model.script, model.latency = script, 0.1
    with serving("guess") as (origin, _):
        run = project.run(*flags(origin, 8), *model.flags, code=1)
    assert [run.by_task[str(n)]["reward"] for n in range(8)] == [1, 0, 1, 0, 1, None, 1, 0]
    assert "The board fell over." in run.by_task["5"]["error"]["message"]
    assert (run.by_task["0"]["traces"][0]["stop_condition"], model.peak) == ("done", 2)


def test_an_environment_of_mcp_tools(project, model):
    model.plays(Reply(calls=[("echo", {"text": "hello"})]), "Done.")
    with serving("echo") as (origin, _):
        project.run(*flags(origin, 1), *model.flags)
    assert "HELLO" in model.calls[1].messages[-1]["content"]


def test_another_kind_of_server_is_named_and_never_scored(project, model):
    run = project.run(*flags(model.url, 2), *model.flags, code=1)
    assert ("does not answer as an OpenEnv server" in run.out, run.cell["mean"]) == (True, None)
