"""An episode of Codex in a container, against the same call by hand."""

import json
import os
import shutil
import subprocess
from statistics import median

from benchmarks.speed.measuring import PROGRAMS, Cost, judged, print_table
from pytest_vf_harnesses import codex
from pytest_vf_harnesses.programs import cache_folder
from support import sandboxes, wire
from support.model_server import Reply, events

IMAGE, PORT = sandboxes.PYTHON, 8000


def container(new, model, options):
    """An episode of Codex in Docker, one at a time"""
    docker = find_docker()
    if not docker:
        return
    count = 2 if options.quick else 8
    episodes = []
    runs = []
    for _ in range(options.rounds):
        # The first of each is left out. It also connects to the engine and checks the program.
        episodes += _episodes(with_engine(new()), model, count)[1:]
        runs += [_by_hand(with_engine(new()), docker) for _ in range(count)][1:]
    bare = Cost(median(runs))
    ours = Cost(median(episodes))
    print_table({"A bare `docker run`": bare, "pytest-vf": ours})
    judged("wall against docker run", ours.wall / bare.wall, 1.15, "×")


def find_docker():
    """Return the path of `docker`, or say that nothing can be measured."""
    docker = shutil.which("docker")
    if not docker or subprocess.run([docker, "image", "inspect", IMAGE], capture_output=True).returncode:
        print(f"  not measured: no Docker engine with the image {IMAGE}. See scripts/engine.")
        return None
    return docker


def with_engine(trial):
    passed = {name: value for name, value in os.environ.items() if name.startswith(("DOCKER_", "PIP_"))}
    trial.env |= passed | {"XDG_CACHE_HOME": str(cache_folder().parents[1])}
    return trial


def _episodes(trial, model, count):
    flags = ("-m", "docker and codex", sandboxes.IMAGE_FLAG, "--vf-concurrency=1")
    trial.play(model, count, *flags, "--vf-dialect=responses")
    assert trial.cell["solved"] == count
    return [json.loads(line)["timing"]["total"] for line in trial.records.read_text().splitlines()]


def _by_hand(trial, docker):
    """Time Codex in a container with a network of its own, which like an episode's has only loopback."""
    wheel = codex.Codex.wheel
    [program] = (
        path for path in cache_folder().glob(f"{wheel.package}-{wheel.version}-linux-*") if path.is_dir()
    )
    stream = events(*wire.WRITERS["responses"](Reply("echoed"), 0)[1]).text
    serve = ["python3", "-I", "-S", "-c", (PROGRAMS / "canned_model.py").read_text(), PORT, stream]
    config = codex.CONFIG.format(model='"scripted"', origin=f"http://127.0.0.1:{PORT}", instructions="")
    script = f'mkdir $CODEX_HOME && echo "$0" >$CODEX_HOME/config.toml && exec /codex/{wheel.executable} "$@"'
    flags = "--rm --network=none -w /workspace -e CODEX_HOME=/home/codex -e VF_KEY=dummy"
    command = ["sh", "-c", script, config, "exec", *codex.FLAGS, "0"]
    cost = trial.run(docker, "run", *flags.split(), f"--volume={program}:/codex:ro", IMAGE, *serve, *command)
    assert "echoed" in trial.output
    return cost.wall
