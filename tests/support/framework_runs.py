"""Runs another framework's eval through us and through its own runner."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from support.project import REPO


class Framework:
    """The Python that a variable names, which has that framework and this checkout installed."""

    def __init__(self, project, model, name, variable):
        self.project, self.model, self.name = project, model, name
        self.python = os.environ.get(variable) or pytest.skip(f"{variable} names no Python with {name}")

    def run(self, *args, code=0):
        command = [self.python, "-m", "pytest", f"--vf-format={self.name}", *self.model.flags, *args]
        return self.project.run(command=command, code=code)

    def own_scores(self, runner, *args):
        assert self.model.url.startswith("http://127.0.0.1:")
        command = [self.python, "-P", REPO / "tests/support/frameworks.py", runner, self.model.url, *args]
        paths = {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self.project.path), os.getenv("PYTHONPATH")])),
            "PATH": f"{Path(self.python).parent}{os.pathsep}{os.environ['PATH']}",
        }
        return json.loads(
            self.project.run(command=command, env=os.environ | paths).out.rpartition("SCORES")[2]
        )

    def run_twenty_at_once(self, *args, slots=20):
        """No call is answered until twenty wait."""
        script, model = self.model.script, self.model

        async def held(call):
            while model.peak < 20:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            return script(call)

        model.script, model.peak = held, 0
        run = self.run(*args, f"--vf-concurrency={slots}", "--vf-out=base")
        model.script = script
        return run

    def check_the_gate(self, worse, *args):
        assert self.run(*args, "--vf-baseline=base").gate["verdict"] in ("pass", "inconclusive")
        self.model.script = worse
        assert self.run(*args, "--vf-baseline=base", code=1).gate["verdict"] == "regressed"


def stay_local(provider, monkeypatch, tmp_path):
    """Whatever asks for a default host gets the scripted server, or nothing."""
    own = {"PRIME_INFERENCE_URL": provider.url, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub")}
    for name, value in own.items():
        monkeypatch.setenv(name, value)


def rewards(run):
    return {task: episode["reward"] for task, episode in run.by_task.items()}
