"""Evals for language models and agents, as a pytest plugin.

pytest imports this package in every run, so the public names load only when used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_vf.agents.agent import Agent as Agent
    from pytest_vf.agents.harness import Harness as Harness
    from pytest_vf.agents.prompts import image as image
    from pytest_vf.agents.session import Session as Session
    from pytest_vf.dialects.dialect import Request as Request
    from pytest_vf.dialects.dialect import Response as Response
    from pytest_vf.errors import ConfigError as ConfigError
    from pytest_vf.errors import DataError as DataError
    from pytest_vf.errors import Fault as Fault
    from pytest_vf.grading import check as check
    from pytest_vf.grading import judges as judges
    from pytest_vf.grading import scoring as scoring
    from pytest_vf.grading.score import Score as Score
    from pytest_vf.interception.toolbox import ToolError as ToolError
    from pytest_vf.records.episode import Episode as Episode
    from pytest_vf.records.messages import Message as Message
    from pytest_vf.records.messages import Tool as Tool
    from pytest_vf.records.run_lookup import load_run as load_run
    from pytest_vf.records.trace import Trace as Trace
    from pytest_vf.records.wire import load_samples as load_samples
    from pytest_vf.run.evaluate import evaluate as evaluate
    from pytest_vf.run.evaluate import evaluate_async as evaluate_async
    from pytest_vf.sandbox.entries import Entry as Entry
    from pytest_vf.sandbox.process import Process as Process
    from pytest_vf.sandbox.runtime import Platform as Platform
    from pytest_vf.sandbox.runtime import Runtime as Runtime
    from pytest_vf.sandbox.sandbox_settings import Sandbox as Sandbox
    from pytest_vf.serve.client import Client as Client
    from pytest_vf.tasks.downloads import download as download
    from pytest_vf.tasks.marks import aggregate as aggregate
    from pytest_vf.tasks.marks import group_reward as group_reward
    from pytest_vf.tasks.marks import intercept as intercept
    from pytest_vf.tasks.marks import metric as metric
    from pytest_vf.tasks.marks import reward as reward
    from pytest_vf.tasks.marks import stop as stop
    from pytest_vf.tasks.marks import tool as tool
    from pytest_vf.tasks.mcp import McpServer as McpServer
    from pytest_vf.tasks.multi_agent import best_of as best_of
    from pytest_vf.tasks.multi_agent import simulate_user as simulate_user
    from pytest_vf.tasks.task import Task as Task
    from pytest_vf.tasks.taskset import Taskset as Taskset
    from pytest_vf.tasks.tools import Toolset as Toolset
    from pytest_vf.training.trl import TrlAdapter as TrlAdapter
else:
    _HOMES = {
        "Agent": "agents.agent",
        "Client": "serve.client",
        "ConfigError": "errors",
        "DataError": "errors",
        "Entry": "sandbox.entries",
        "Episode": "records.episode",
        "Fault": "errors",
        "Harness": "agents.harness",
        "McpServer": "tasks.mcp",
        "Message": "records.messages",
        "Platform": "sandbox.runtime",
        "Process": "sandbox.process",
        "Request": "dialects.dialect",
        "Response": "dialects.dialect",
        "Runtime": "sandbox.runtime",
        "Sandbox": "sandbox.sandbox_settings",
        "Score": "grading.score",
        "Session": "agents.session",
        "Task": "tasks.task",
        "Taskset": "tasks.taskset",
        "Tool": "records.messages",
        "ToolError": "interception.toolbox",
        "Toolset": "tasks.tools",
        "Trace": "records.trace",
        "TrlAdapter": "training.trl",
        "aggregate": "tasks.marks",
        "best_of": "tasks.multi_agent",
        "check": "grading.check",
        "download": "tasks.downloads",
        "evaluate": "run.evaluate",
        "evaluate_async": "run.evaluate",
        "group_reward": "tasks.marks",
        "image": "agents.prompts",
        "intercept": "tasks.marks",
        "judges": "grading.judges",
        "load_run": "records.run_lookup",
        "load_samples": "records.wire",
        "metric": "tasks.marks",
        "reward": "tasks.marks",
        "scoring": "grading.scoring",
        "simulate_user": "tasks.multi_agent",
        "stop": "tasks.marks",
        "tool": "tasks.marks",
    }
    __all__ = list(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'pytest_vf' has no attribute {name!r}")
        from pytest_vf.garbage import importing

        with importing():
            module = import_module(f"pytest_vf.{_HOMES[name]}")
        value = module if name in ("check", "judges", "scoring") else getattr(module, name)
        globals()[name] = value
        return value

    def __dir__():
        return __all__
