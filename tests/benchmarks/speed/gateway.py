"""What the gateway adds to a model call of another process."""

import json
import shutil

from benchmarks.speed.measuring import PROGRAMS, PYTEST, judged

TEST = """
import subprocess, sys, pytest

@pytest.mark.vf_eval
def test_timing(trace):
    with open("seconds.json", "w") as seconds:
        subprocess.run([sys.executable, "timing_service.py"], stdout=seconds, check=True)
    assert len(trace.calls) == 500
"""


def gateway(new, model, options):
    """A small call of a process that an eval test has started"""
    trial = new()
    trial.env |= {"OPENAI_BASE_URL": model.url, "STRAIGHT": model.url}
    shutil.copy(PROGRAMS / "timing_service.py", trial.folder)
    (trial.folder / "test_timing.py").write_text(TEST)
    trial.run(*PYTEST)
    through, straight = json.loads((trial.folder / "seconds.json").read_text())
    print(f"  straight {straight * 1000:.2f} ms, through the gateway {through * 1000:.2f} ms")
    judged("added", (through - straight) * 1000, 3, " ms")
