"""From tests/: python -m benchmarks.speed [TARGET ...]"""

import argparse
import os
import platform
import resource
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.speed.container import container
from benchmarks.speed.measuring import Trial
from benchmarks.speed.targets import interception, length, scale, startup, unrelated, width, workload
from support.model_server import ModelServer

TARGETS = {
    f.__name__: f for f in (workload, scale, width, length, interception, container, startup, unrelated)
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
parser.add_argument("--rivals", type=Path, help="the folder with the venvs `inspect` and `verifiers`")
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
if unknown := set(options.targets) - set(TARGETS):
    parser.error(f"no target {min(unknown)!r}. Known: {', '.join(TARGETS)}")

most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))  # a socket for each call in flight
print(f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}")
for name in options.targets or TARGETS:
    print(f"\n{name}: {TARGETS[name].__doc__}", flush=True)
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model:
        TARGETS[name](partial(Trial, scratch), model, options)
