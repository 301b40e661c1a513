"""The same cases of one app, under each program that app teams use."""

import shutil
import sys
from functools import partial

from benchmarks.speed import contenders
from benchmarks.speed.measuring import PROGRAMS, PYTEST, in_turn, judged, print_table

RIVALS = {"deepeval": "app_deepeval.py", "pydantic-evals": "app_pydantic_evals.py"}


def app(new, model, options):
    """200 eval tests of an app on the OpenAI SDK, all in flight, 1 s of latency"""
    model.latency = 1
    cases = 4 if options.quick else 200

    def play(program, *command):
        trial = new()
        trial.env |= {"OPENAI_BASE_URL": model.url, "DEEPEVAL_TELEMETRY_OPT_OUT": "1", "CASES": str(cases)}
        for name in ("echo_app.py", program):
            shutil.copy(PROGRAMS / name, trial.folder)
        model.peak = 0
        cost = trial.run(*command, program)
        assert f"{cases} passed" in trial.output
        assert model.peak > cases / 2
        return cost

    turns = {
        "The app's calls alone": partial(play, "app_alone.py", sys.executable),
        "pytest on empty tests": lambda: contenders.empty_tests(new(), model, cases, cases),
        "pytest-vf": partial(play, "app_tests.py", *PYTEST, "--vf-concurrency=200"),
    }
    rivals = RIVALS if options.rivals else {}
    turns |= {name: partial(play, file, options.venvs / name / "bin/python") for name, file in rivals.items()}
    costs = in_turn(options.rounds, turns)
    print_table(costs)
    judged(
        "CPU against the app's calls", costs["pytest-vf"].cpu / costs["The app's calls alone"].cpu, 1.18, "×"
    )
