"""The workload, for Inspect AI."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import generate


@task
def echo(episodes):
    samples = [Sample(input=str(number), target=str(number)) for number in range(episodes)]
    return Task(dataset=samples, solver=generate(), scorer=match("exact"))
