"""A run through faults, a killed worker and a SIGKILL. From tests/: python -m benchmarks.chaos"""

import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil

from support.faults import FAULTS
from support.model_server import ModelServer
from support.project import SUMS, wait_until

PLUGINS = ("-p", "no:asyncio", "-p", "no:hypothesispytest")


def is_right(number):
    return number * number % 7 < 2


def chaos(folder, episodes=5000, share=0.2):
    (folder / "taskset.py").write_text(SUMS.format(size=episodes, task="", taskset=""))
    records, dice, hits = folder / "run/episodes.jsonl", random.Random(0), []

    def script(call):
        if dice.random() < share:
            hits.append(call.number)
            return dice.choice(list(FAULTS.values()))(call)
        return call.prompt if is_right(int(call.prompt)) else "no"

    def start(*flags):
        command = [sys.executable, "-m", "pytest", *PLUGINS, "-n", "2", *flags]
        return subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)

    def reach(part):
        wait_until(lambda: records.exists() and records.read_bytes().count(b"\n") >= episodes * part, 300)

    began = time.monotonic()
    with ModelServer() as model:
        model.script, model.latency = script, 0.05
        with start(*model.flags, "--vf-out=run", "--vf-set=provider.retries=12") as first:
            try:
                reach(0.2)
                worker = psutil.Process(first.pid).children()[0]
                worker.kill()
                reach(0.6)
            finally:
                first.kill()
        with start("--vf-resume=run") as second:
            second.wait()
    lines = [json.loads(line) for line in records.read_text().splitlines()]
    [cell] = json.loads((folder / "run/summary.json").read_text())["cells"]
    return {
        "records": len(lines),
        "distinct": len({line["task"]["id"] for line in lines}),
        "errors": cell["errors"],
        "mean": cell["mean"],
        "fault-free mean": fmean(map(is_right, range(episodes))),
        "calls": len(model.calls),
        "faults": len(hits),
        "worker killed": not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE,
        "run killed": first.returncode == -signal.SIGKILL,
        "seconds": round(time.monotonic() - began),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, value in chaos(Path(scratch)).items():
            print(f"{name:16} {value}")
