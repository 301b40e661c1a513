"""Evals for language models and agents, as a pytest plugin.

pytest imports this package in every run, so the public names load only when used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_vf.agents.agent import Agent as Agent
    from pytest_vf.agents.harness import Harness as Harness
    from pytest_vf.agents.harness import Session as Session
    from pytest_vf.agents.process import Process as Process
    from pytest_vf.agents.runtime import Runtime as Runtime
    from pytest_vf.agents.sandbox import Sandbox as Sandbox
    from pytest_vf.errors import DataError as DataError
    from pytest_vf.errors import Fault as Fault
    from pytest_vf.records.episode import Episode as Episode
    from pytest_vf.records.messages import Message as Message
    from pytest_vf.records.trace import Trace as Trace
    from pytest_vf.tasks import scoring as scoring
    from pytest_vf.tasks.downloads import download as download
    from pytest_vf.tasks.hooks import metric as metric
    from pytest_vf.tasks.hooks import reward as reward
    from pytest_vf.tasks.hooks import stop as stop
    from pytest_vf.tasks.task import Task as Task
    from pytest_vf.tasks.taskset import Taskset as Taskset
else:
    _HOMES = {
        "Agent": "agents.agent",
        "DataError": "errors",
        "Episode": "records.episode",
        "Fault": "errors",
        "Harness": "agents.harness",
        "Message": "records.messages",
        "Process": "agents.process",
        "Runtime": "agents.runtime",
        "Sandbox": "agents.sandbox",
        "Session": "agents.harness",
        "Task": "tasks.task",
        "Taskset": "tasks.taskset",
        "Trace": "records.trace",
        "download": "tasks.downloads",
        "metric": "tasks.hooks",
        "reward": "tasks.hooks",
        "scoring": "tasks.scoring",
        "stop": "tasks.hooks",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'pytest_vf' has no attribute {name!r}")
        module = import_module(f"pytest_vf.{_HOMES[name]}")
        globals()[name] = value = module if name == "scoring" else getattr(module, name)
        return value

    def __dir__():
        return __all__
