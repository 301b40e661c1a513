"""Trivial Harbor tasks, against Harbor's own runner."""

import json

from benchmarks.speed.container import IMAGE, find_docker, with_engine
from benchmarks.speed.measuring import PYTEST, Cost, in_turn, print_table
from support.agents import shell
from support.harbor import cli

TASKS, IN_FLIGHT = 24, 8
WORK = "echo 42 > answer"
FILES = {
    "task.toml": 'artifacts = ["/app/answer"]',
    "instruction.md": "Write 42 to the file answer.",
    "environment/Dockerfile": f"FROM {IMAGE}\nWORKDIR /app",
    "solution/solve.sh": f"#!/bin/bash\n{WORK}",
    "tests/test.sh": "#!/bin/bash\ngrep -c 42 answer | tee /logs/verifier/reward.txt",
}


def harbor(new, model, options):
    """24 trivial Harbor tasks, 8 in flight, with their files kept"""
    if not find_docker():
        return
    model.script = lambda call: "Done." if call.turn else shell("bash", WORK)
    tasks = 2 if options.quick else TASKS
    players = {"pytest-vf": lambda: _ours(new(), tasks, model)}
    if options.rivals:
        players["Harbor"] = lambda: _theirs(new(), tasks, options.venvs / "harbor/bin")
    print_table(in_turn(options.rounds, players, once=["Harbor"]))


def _write_tasks(trial, count):
    for number in range(count):
        for name, text in FILES.items():
            file = trial.folder / f"tasks/t{number}" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)


def _ours(trial, tasks, model):
    _write_tasks(trial, tasks)
    flags = ("--vf-format=harbor", f"--vf-concurrency={IN_FLIGHT}", "--vf-out=run")
    cost = with_engine(trial).run(*PYTEST, "tasks", *model.flags, *flags)
    [cell] = json.loads((trial.folder / "run/summary.json").read_text())["cells"]
    assert cell["solved"] == len(list(trial.folder.glob("run/files/**/answer"))) == tasks
    return Cost(cost.wall)


def _theirs(trial, tasks, tools):
    _write_tasks(trial, tasks)
    command, trial.env = cli.command(
        tools, trial.folder, "tasks", "--agent=oracle", f"--n-concurrent={IN_FLIGHT}"
    )
    cost = trial.run(*command)
    rewards = [result["verifier_result"]["rewards"] for result in cli.trials(trial.folder).values()]
    assert rewards == [{"reward": 1}] * tasks
    return Cost(cost.wall)
