"""How soon a report of 10,000 episodes can be used. From tests/: python -m benchmarks.report_page"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from support.browser import opened
from support.project import SUMS

EPISODES, WORDS = 10_000, 400


def timed(action):
    start = time.monotonic()
    action()
    return time.monotonic() - start


def main(folder):
    dice = random.Random(0)
    vocabulary = ["".join(dice.choices("etaoinshrdlu", k=5)) for _ in range(5000)]
    rows = (
        {"task": f"t{n}", "replies": [" ".join(dice.choices(vocabulary, k=WORDS))]} for n in range(EPISODES)
    )
    (folder / "replies.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (folder / "taskset.py").write_text(SUMS.format(size=EPISODES, task="", taskset=""))
    for command in (
        ["pytest", "--vf-model=replay:replies.jsonl"],
        ["pytest_vf", "view", "--out=report.html"],
    ):
        subprocess.run([sys.executable, "-m", *command], cwd=folder, check=True, capture_output=True)
    with opened(folder / "report.html") as (page, _):

        def load():
            page.goto("about:blank")
            page.goto((folder / "report.html").as_uri())
            page.wait_for_selector(".list tbody tr")

        def transcript():
            page.click(".list tbody tr")
            page.wait_for_selector(".assistant")

        times = [(timed(load), timed(transcript)) for _ in range(5)]
    loading, opening = map(median, zip(*times, strict=True))
    size = (folder / "report.html").stat().st_size / 1e6
    print(f"{size:.0f} MB; the task list after {loading:.2f} s; a transcript {opening:.2f} s after its click")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
