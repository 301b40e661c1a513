"""The same one-turn episodes, played by each program. Each must solve them all."""

import json
import shutil
import subprocess
import sys

from benchmarks.speed.measuring import PROGRAMS, PYTEST

EMPTY_TESTS = """
import pytest
@pytest.mark.parametrize("number", range({count}))
def test_nothing(number):
    pass
"""


def bare(trial, model, episodes, in_flight):
    cost = trial.run(sys.executable, PROGRAMS / "bare_client.py", model.url, episodes, in_flight)
    assert int(trial.output) == episodes
    return cost


def empty_tests(trial, model, episodes, in_flight):
    """Run pytest without our plugin, on one empty test for each episode."""
    (trial.folder / "test_empty.py").write_text(EMPTY_TESTS.format(count=episodes))
    cost = trial.run(*PYTEST, "-p", "no:vf")
    assert f" {episodes} passed" in trial.output
    return cost


def ours(trial, model, episodes, in_flight):
    cost = trial.play(model, episodes, f"--vf-concurrency={in_flight}")
    assert trial.cell["solved"] == episodes
    return cost


def evaluate(trial, model, episodes, in_flight):
    cost = trial.run(sys.executable, PROGRAMS / "evaluate_echo.py", model.url, episodes, in_flight)
    assert int(trial.output.split()[-1]) == episodes
    return cost


def inspect_ai(venv, trial, model, episodes, in_flight):
    shutil.copy(PROGRAMS / "inspect_echo.py", trial.folder)
    trial.env |= {"BENCH_API_KEY": "dummy", "BENCH_BASE_URL": model.url}
    inspect = venv / "bin/inspect"
    flags = f"--model openai-api/bench/scripted --max-connections {in_flight} --display none"
    cost = trial.run(inspect, "eval", "inspect_echo.py", "-T", f"episodes={episodes}", *flags.split())
    [log] = (trial.folder / "logs").iterdir()
    header = subprocess.check_output([inspect, "log", "dump", "--header-only", log], env=trial.env)
    [score] = json.loads(header)["results"]["scores"]
    assert (score["scored_samples"], score["metrics"]["accuracy"]["value"]) == (episodes, 1)
    return cost


def verifiers(venv, trial, model, episodes, in_flight):
    trial.env |= {"PYTHONPATH": str(PROGRAMS)}
    flags = f"""--no-push --no-rich --model scripted --max-concurrent {in_flight}
        --client.base-url {model.url} --client.api-key-var OPENAI_API_KEY
        --env.agent.runtime.type subprocess --env.taskset.episodes {episodes}"""
    cost = trial.run(venv / "bin/vf-eval", "verifiers_echo", *flags.split())
    [records] = trial.folder.glob("outputs/*/traces.jsonl")
    traces = [trace for line in records.read_text().splitlines() for trace in json.loads(line)["traces"]]
    assert sum(trace["rewards"]["correct"]["score"] for trace in traces) == episodes
    return cost


RIVALS = {"Inspect AI": ("inspect", inspect_ai), "verifiers": ("verifiers", verifiers)}
