"""How a scripted model talks to each real agent."""

import json
import tomllib

import pytest

from pytest_vf.agents.registry import harness_class
from pytest_vf_harnesses.bundles import Bundled, install
from pytest_vf_harnesses.opencode import Opencode
from support import sandboxes
from support.episodes import play
from support.model_server import Reply
from support.project import REPO

SHELL_TOOLS = {
    "bash": ("bash", "command"),
    "codex": ("exec_command", "cmd"),
    "claude_code": ("Bash", "command"),
    "pi": ("bash", "command"),
    "kimi_code": ("Bash", "command"),
    "gemini_cli": ("run_shell_command", "command"),
    "qwen_code": ("run_shell_command", "command"),
    "opencode": ("shell", "command"),
    "acp": ("shell", "command"),
}
CONVERSING = ["null", *SHELL_TOOLS]
BY_PROTOCOL = ["mini_swe_agent", "terminus_2"]
"""These do not end at a plain answer."""
BUNDLED = {"pi", "kimi_code", "gemini_cli", "qwen_code", "opencode", "acp", *BY_PROTOCOL}
"""Each of these is installed with a Node or a Python of its own."""


def marks_of(name):
    return [pytest.mark.large_install(name)] if name in BUNDLED else []


def params(names):
    return [pytest.param(name, marks=marks_of(name)) for name in names]


def shell(harness, *commands, **more):
    if harness == "terminus_2":
        return _terminus([{"keystrokes": f"{command}\n", "duration": 2} for command in commands], done=False)
    tool, parameter = SHELL_TOOLS.get(harness, ("bash", "command"))
    return Reply(calls=[(tool, {parameter: command}) for command in commands], **more)


def finish(harness):
    if harness == "mini_swe_agent":
        return shell(harness, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    return _terminus([], done=True) if harness == "terminus_2" else "Done."


def _terminus(commands, done):
    return json.dumps({"analysis": "a", "plan": "p", "commands": commands, "task_complete": done})


def config_for(harness):
    """For a container with no network. `acp` is opencode, as the docs configure it."""
    cls = harness_class(harness)
    if cls.runs_commands:
        sandboxes.engine()
    if issubclass(cls, Bundled) or harness == "acp":
        sandboxes.program("micromamba")
    own = {"harnesses": {"acp": _opencode()}} if harness == "acp" else {}
    return {"runtimes": {"docker": {"image": sandboxes.PYTHON}}, **own}


async def play_in(harness, task, model, **settings):
    return await play(task, model, harness, "docker", **settings | config_for(harness))


def _opencode():
    text = (REPO / "docs/how-to/agents.md").read_text().partition("## An ACP agent")[2]
    keys = tomllib.loads(text.partition("```toml\n")[2].partition("```")[0])["harnesses"]["acp"]
    [program] = install(Opencode.bundle, Opencode.bundle.version).glob("lib/node_modules/*/*/bin/opencode")
    return keys | {"path": program}
