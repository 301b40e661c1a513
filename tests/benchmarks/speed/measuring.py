"""Whole processes, each in a new folder and an empty environment."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from typing import NamedTuple

from support.project import SUMS

PROGRAMS = Path(__file__).with_name("programs")
PYTEST = [sys.executable, "-m", "pytest"]
VERDICTS = []
"""A line for each target that was judged. They are printed below the table."""


class Cost(NamedTuple):
    wall: float
    cpu: float = 0
    """Seconds. This and the memory are left at 0 where a container engine does the work."""
    megabytes: float = 0


class Trial:
    def __init__(self, scratch):
        self.folder, self.python = Path(mkdtemp(dir=scratch)), sys.executable
        self.env = {"HOME": str(self.folder), "PATH": "/usr/bin:/bin", "OPENAI_API_KEY": "dummy"}

    def run(self, *command, allowed=(0,)):
        (log := self.folder / "output").unlink(missing_ok=True)
        stopwatch = [sys.executable, "-S", PROGRAMS / "stopwatch.py", log, *map(str, command)]
        printed = subprocess.check_output(stopwatch, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL)
        code, wall, cpu, peak = map(float, printed.split())
        self.output = log.read_text()
        assert code in allowed, self.output[-3000:]
        return Cost(wall, cpu, peak / 1e6)

    def write_tasks(self, count, task=""):
        (self.folder / "taskset.py").write_text(SUMS.format(size=count, task=task, taskset=""))

    def play(self, model, episodes, *flags, task=""):
        """Our run of tasks that the model solves by repeating them."""
        self.write_tasks(episodes, task)
        cost = self.run(self.python, "-m", "pytest", *model.flags, "--vf-out=run", *flags)
        self.records = self.folder / "run/episodes.jsonl"
        [self.cell] = json.loads((self.folder / "run/summary.json").read_text())["cells"]
        assert self.cell["episodes"] == episodes
        model.calls.clear()
        return cost


def in_turn(rounds, contenders, once=()):
    """Return the median cost of each. They take turns, so that a slow minute hits them all.

    Those named in `once` are slow, and play only the middle round.
    """
    costs = {name: [] for name in contenders}
    for number in range(rounds):
        for name, measure in contenders.items():
            if name not in once or number == rounds // 2:
                costs[name].append(measure())
    return {name: median_of(column) for name, column in costs.items()}


def median_of(costs):
    return Cost(*map(median, zip(*costs, strict=True)))


def print_table(costs):
    """Print a row of Markdown for each cost, with its ratios to the first."""
    floor, *_ = costs.values()
    for name, (wall, cpu, megabytes) in costs.items():
        cells = [name, f"{wall:.2f} s ({wall / floor.wall:.2f}×)", "", ""]
        if cpu:
            cells[2:] = f"{cpu:.2f} s ({cpu / floor.cpu:.2f}×)", f"{megabytes:.0f} MB"
        print("| " + " | ".join(cells) + " |", flush=True)


def judged(label, value, target, unit):
    verdict = "met" if value <= target else "MISSED"
    VERDICTS.append(f"{label}: {value:.2f}{unit} (at most {target:g}{unit}: {verdict})")
