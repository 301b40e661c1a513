"""Writes a case as a task folder, and plays such folders on either side."""

import asyncio
import importlib.metadata
import json
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from textwrap import dedent

import yaml

from support import sandboxes
from support.agents import shell
from support.harbor import cli
from support.harbor.cases import COMPOSE, HOST_VARIABLES, IMAGE
from support.model_server import Reply

HERE = Path(__file__).parent
IN_FLIGHT = 4
_PYTEST = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")
_DOCKERFILE = f"""FROM {sandboxes.PYTHON}
COPY tools.py /
COPY packages /usr/lib/python3/dist-packages
WORKDIR /app
"""


@dataclass
class Outcome:
    reward: float | None
    """This is None after an error."""
    details: str
    """The error, or all of the verifier's numbers."""

    def agrees_with(self, stated):
        if isinstance(stated, str):
            return self.reward is None and stated in self.details
        return self.reward == stated


def build_image():
    """Build the image of the tasks, with this Python's pytest in it."""
    with tempfile.TemporaryDirectory() as name:
        context = Path(name)
        for file in (file for package in _PYTEST for file in importlib.metadata.files(package)):
            if ".." not in file.parts and file.suffix != ".pyc":
                copy = context / "packages" / file
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), copy)
        shutil.copy(HERE / "tools.py", context)
        (context / "Dockerfile").write_text(_DOCKERFILE)
        sandboxes.engine().images.build(path=name, tag=IMAGE, rm=True, network_mode="none")


def write_tasks(cases, folder):
    for name, case in cases.items():
        (folder / name / "environment").mkdir(parents=True)
        for path, text in case.folder().items():
            file = folder / name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(dedent(text).lstrip("\n"))
            file.chmod(0o755 if file.name == "start.sh" else 0o644)


def under_harbor(tools, cases, home):
    write_tasks(cases, home / "tasks")
    for file in home.glob(f"tasks/*/{COMPOSE}"):
        _share_a_loopback(file)
    [solves] = {case.player == "solution" for case in cases.values()}
    # The two runs also differ in whether Harbor mounts its log folders, so that both ways are compared.
    agent = ["--agent=oracle", "--ek=auto_mounting=true"] if solves else ["--agent=scripted_agent:Scripted"]
    flags = [*agent, f"--n-concurrent={IN_FLIGHT}"]
    # Otherwise Harbor waits 10 s for each container to stop.
    command, env = cli.command(tools, home, home / "tasks", *flags, main={"stop_grace_period": "0s"})
    shutil.copy(HERE / "scripted_agent.py", home)
    subprocess.run(command, env=env | HOST_VARIABLES | {"PYTHONPATH": str(home)}, cwd=home, check=True)
    return {name: _outcome_of_trial(trial) for name, trial in cli.trials(home).items()}


def _share_a_loopback(file):
    """Let a task's services reach each other by name, on an engine that has no bridge."""
    table = yaml.safe_load(file.read_text())
    sidecars = [name for name in table["services"] if name != "main"]
    if not sidecars:
        return
    for name in sidecars:
        table["services"][name] |= {"network_mode": "service:loopback", "stop_grace_period": "0s"}
    table["services"]["loopback"] = {
        "image": IMAGE,
        "command": "sleep infinity",
        "network_mode": "none",
        "extra_hosts": [f"{name}:127.0.0.1" for name in sidecars],
        "stop_grace_period": "0s",
    }
    file.write_text(json.dumps(table))
    file.with_name(".env").write_text("JOIN=service:loopback")


def _outcome_of_trial(trial):
    rewards = (trial["verifier_result"] or {}).get("rewards")
    parts = (trial, *(trial["step_results"] or ()))
    errors = [part["exception_info"] for part in parts if part["exception_info"]]
    # Harbor counts a reward after some errors, such as the agent's timeout.
    if rewards and all(error["policy"]["has_valid_reward"] for error in errors):
        return Outcome(rewards.get("reward", next(iter(rewards.values()))), str(rewards))
    return Outcome(None, " ".join(f"{e['exception_type']}: {e['exception_message']}" for e in errors))


def under_ours(project, model, cases):
    """Play the cases in one run for each kind of player. `HOST_VARIABLES` must be set."""
    flags = {
        "solution": ["--vf-validate"],
        "bash": model.flags,
        "claude_code": [*model.flags, "-m", "claude_code", "--vf-set=taskset.network=none"],
    }
    outcomes = {}
    for player in sorted({case.player for case in cases.values()}):
        write_tasks({name: c for name, c in cases.items() if c.player == player}, project.path / player)
        model.script = partial(follow, player)
        passed = "--vf-set=taskset.pass_env=FROM_HOST"
        keep = "--vf-set=taskset.keep=/app/conftest.py"
        common = (player, "--vf-format=harbor", passed, keep, f"--vf-concurrency={IN_FLIGHT}", "--tb=line")
        run = project.finish(project.start(*common, *flags[player]), timeout=900)
        for name, episode in run.by_task.items():
            details = episode["error"]["message"] if episode["error"] else str(episode["metrics"])
            outcomes[name] = Outcome(episode["reward"], details)
    return outcomes


async def follow(harness, call):
    """Be a model that does the next line of its instruction, as `scripted_agent.py` does."""
    first = next(message["content"] for message in call.messages if message["role"] == "user")
    # Claude Code puts notes of its own before the instruction.
    lines = first.rpartition("</system-reminder>")[2].strip().splitlines()
    if call.turn >= len(lines):
        return "Done."
    verb, _, rest = lines[call.turn].partition(" ")
    if verb == "@think":
        await asyncio.sleep(float(rest))
        return shell(harness, "true")
    if verb == "@call":
        return Reply(calls=[(rest, {})])
    if verb == "@skill":
        is_offered = f"Explains {rest}." in json.dumps(call.body)
        return shell(harness, f"touch {rest}" if is_offered else "true")
    return shell(harness, lines[call.turn])
