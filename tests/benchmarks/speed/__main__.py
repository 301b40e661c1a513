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
from benchmarks.speed.measuring import Trial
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

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
parser.add_argument("--venvs", type=Path, help="the folder with the venvs that the Makefile makes")
parser.add_argument("--rivals", action="store_true", help="also run the other runners")
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
if unknown := set(options.targets) - set(TARGETS):
    parser.error(f"no target {min(unknown)!r}. Known: {', '.join(TARGETS)}")

make_room_for(2048)  # for the model's server and the bare client, at the greatest width
print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}")
for name in options.targets or TARGETS:
    print(f"\n{name}: {TARGETS[name].__doc__}", flush=True)
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model:
        TARGETS[name](partial(Trial, scratch), model, options)
