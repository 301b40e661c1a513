"""The command-line flags. Each is the config key of the same name, which checks its value."""

import os
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_vf.config.settings import Config

_REPEATABLE = {
    "model": ("M", "openai:NAME, anthropic:NAME, openrouter:NAME, ollama:NAME, local:REPO or replay:SOURCE"),
    "harness": ("H", "the program that drives the model"),
    "runtime": ("R", "where commands run"),
    "variant": ("V", "a set of overrides from [variants.V]"),
}
_SINGLE = {
    "base_url": ("URL", "the server of a model given by its bare name"),
    "dialect": ("D", "that server's API: chat (default), responses or messages"),
    "api_key_env": ("VAR", "the variable that holds its key (default: OPENAI_API_KEY)"),
    "tasks": ("N", "only the first N tasks of each taskset"),
    "seed": ("S", "shuffle the tasks first"),
    "rollouts": ("K", "episodes for each task (default: 1)"),
    "concurrency": ("C", "episodes in flight, over all workers (default: 64)"),
    "sandboxes": ("S", "how many of those may hold a runtime (default: from cores and memory)"),
    "out": ("DIR", "this run's folder (default: a new one under vf-runs/)"),
}


def add_to(parser: pytest.Parser) -> None:
    group = parser.getgroup("vf", "evals (pytest-vf)")
    for key, (value, text) in _REPEATABLE.items():
        group.addoption(_flag(key), action="append", metavar=value, help=f"{text}; repeatable")
    for key, (value, text) in _SINGLE.items():
        group.addoption(_flag(key), metavar=value, help=text)
    group.addoption("--vf-config", metavar="FILE", help="a TOML file of config keys")
    group.addoption("--vf-set", action="append", metavar="KEY=VALUE", help="any config key; repeatable")


def from_flags(config: pytest.Config) -> dict[str, Any]:
    from pytest_vf.config.settings import merge
    from pytest_vf.config.sources import from_assignments

    given = {key: config.getoption(_flag(key)) for key in (*_REPEATABLE, *_SINGLE)}
    assigned = from_assignments(config.getoption("vf_set") or [])
    return merge(assigned, {key: value for key, value in given.items() if value is not None})


def resolve(config: pytest.Config) -> "Config":
    from pytest_vf.config import sources

    file = config.getoption("vf_config") or os.environ.get("VF_CONFIG")
    pyproject = config.rootpath / "pyproject.toml"
    return sources.resolve(
        from_flags(config),
        os.environ,
        config.invocation_params.dir / os.path.expanduser(file) if file else None,  # noqa: PTH111
        pyproject if pyproject.is_file() else None,
    )


def _flag(key: str) -> str:
    return "--vf-" + key.replace("_", "-")
