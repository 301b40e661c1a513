"""From tests/: python -m benchmarks.speed [TARGET ...]"""

import argparse
import os
import platform
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed import targets
from benchmarks.speed.app import app
from benchmarks.speed.container import container
from benchmarks.speed.gateway import gateway
from benchmarks.speed.harbor import harbor
from benchmarks.speed.hosted import hosted
from benchmarks.speed.measuring import VERDICTS, Trial
from pytest_vf.episode.descriptors import make_room_for
from support.model_server import ModelServer

NAMES = (
    "workload",
    "turns",
    "scale",
    "cache",
    "cache_size",
    "width",
    "length",
    "group",
    "interception",
    "capture",
    "suite",
    "startup",
    "unrelated",
)
TARGETS = {name: getattr(targets, name) for name in NAMES} | {
    "app": app,
    "container": container,
    "gateway": gateway,
    "harbor": harbor,
    "hosted": hosted,
}
TABLE = ("workload", "app", "container", "harbor")
"""The targets of the table in the manual, which run if none is named."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
parser.add_argument("--venvs", type=Path, help="the folder with the venvs that the Makefile makes")
parser.add_argument("--rivals", action="store_true", help="also run the other runners")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument(
    "--quick", action="store_true", help="give the table tiny sizes, to see that all of it runs"
)
options = parser.parse_args()
if unknown := set(options.targets) - set(TARGETS):
    parser.error(f"no target {min(unknown)!r}. Known: {', '.join(TARGETS)}")

make_room_for(2048)  # for the model's server and the bare client, at the greatest width
print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}")
print("\n| | Wall | CPU | Peak memory |\n|---|---|---|---|")
verdicts = []
for name in options.targets or TABLE:
    print(f"| **{TARGETS[name].__doc__}** | | | |", flush=True)
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model:
        TARGETS[name](partial(Trial, scratch), model, options)
    verdicts += [f"{name}, {line}" for line in VERDICTS]
    VERDICTS.clear()
print("", *verdicts, sep="\n")
