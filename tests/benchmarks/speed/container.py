"""An episode of Codex in a container, against the same call by hand."""

import json
import os
import shutil
import subprocess
from statistics import median

from benchmarks.speed.measuring import PROGRAMS, judged
from pytest_vf_harnesses import codex
from pytest_vf_harnesses.programs import cache_folder
from support import sandboxes, wire
from support.model_server import Reply, events

IMAGE, PORT, EPISODES = sandboxes.PYTHON, 8000, 6


def container(new, model, options):
    """One episode of `docker and codex` at a time"""
    docker = find_docker()
    if not docker:
        return
    stream = events(*wire.WRITERS["responses"](Reply("echoed"), 0)[1]).text
    serve = ["python3", "-c", (PROGRAMS / "canned_model.py").read_text(), str(PORT), stream]
    server = subprocess.check_output(
        [docker, "run", "-d", "--network=none", IMAGE, *serve], text=True
    ).strip()
    ours, bare, namespace = [], [], []
    try:
        for _ in range(options.rounds):
            ours += _episodes(with_engine(new()), model)
            bare += [_by_hand(with_engine(new()), docker, server) for _ in range(EPISODES)][1:]
            namespace += [_own_network(with_engine(new()), docker, server) for _ in range(EPISODES)]
    finally:
        subprocess.run([docker, "rm", "--force", server], capture_output=True, check=True)
    episode, joined, own = (median(times) * 1000 for times in (ours, bare, namespace))
    print(
        f"  an episode {episode:.0f} ms; docker run {joined:.0f} ms; a network of its own costs {own:.0f} ms"
    )
    judged("wall", episode / joined, 1.3, "×")


def find_docker():
    """Return the path of `docker`, or say that nothing can be measured."""
    docker = shutil.which("docker")
    if not docker or subprocess.run([docker, "image", "inspect", IMAGE], capture_output=True).returncode:
        print(f"  not measured: no Docker engine with the image {IMAGE}. See scripts/engine.")
        return None
    return docker


def _own_network(trial, docker, server):
    """What the bare Codex is spared, since it joins the model's container to reach it."""
    networks = ("none", f"container:{server}")
    own, joined = (trial.run(docker, "run", "--rm", f"--network={name}", IMAGE, "true") for name in networks)
    return own.wall - joined.wall


def with_engine(trial):
    passed = {name: value for name, value in os.environ.items() if name.startswith(("DOCKER_", "PIP_"))}
    trial.env |= passed | {"XDG_CACHE_HOME": str(cache_folder().parents[1])}
    return trial


def _episodes(trial, model):
    flags = ("-m", "docker and codex", sandboxes.IMAGE_FLAG, "--vf-concurrency=1")
    trial.play(model, EPISODES, *flags, "--vf-dialect=responses")
    assert trial.cell["solved"] == EPISODES
    times = [json.loads(line)["timing"]["total"] for line in trial.records.read_text().splitlines()]
    return times[1:]  # the first also connects to the engine and checks the program


def _by_hand(trial, docker, server):
    wheel = codex.Codex.wheel
    [program] = (
        path for path in cache_folder().glob(f"{wheel.package}-{wheel.version}-linux-*") if path.is_dir()
    )
    config = codex.CONFIG.format(model='"scripted"', origin=f"http://127.0.0.1:{PORT}", instructions="")
    script = f'mkdir $CODEX_HOME && echo "$0" >$CODEX_HOME/config.toml && exec /codex/{wheel.executable} "$@"'
    flags = f"--rm --network=container:{server} -w /workspace -e CODEX_HOME=/home/codex -e VF_KEY=dummy"
    command = ["sh", "-c", script, config, "exec", *codex.FLAGS, "0"]
    cost = trial.run(docker, "run", *flags.split(), f"--volume={program}:/codex:ro", IMAGE, *command)
    assert "echoed" in trial.output
    return cost.wall
