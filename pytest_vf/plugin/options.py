"""The command-line flags. Each is the config key of the same name, which checks its value."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_vf.config.projects import GATE_WORDS, project_files, unchecked_table

if TYPE_CHECKING:
    from pytest_vf.config.settings import Config
    from pytest_vf.config.sources import Layers

_REPEATABLE = {
    "benchmark": ("NAME", "run an installed benchmark (`vf list` names them)"),
    "model": (
        "MODEL",
        "the model to test: PROVIDER:NAME, as in openai:gpt-4o-mini (also anthropic, gemini, openrouter, "
        "ollama and others), local:HF_REPO to run it on your CPU, or replay:SOURCE for recorded replies",
    ),
    "harness": (
        "NAME",
        "the agent program that drives the model, such as codex, or your own as FILE.py:FUNCTION "
        "(default: the model alone)",
    ),
    "runtime": ("NAME", "where commands run, such as docker (the default), podman or subprocess"),
    "variant": ("NAME", "also apply the config keys of the table [variants.NAME]"),
}
_SINGLE = {
    "base_url": ("URL", "the address of your own model server; --vf-model is then a name on that server"),
    "dialect": ("API", "the API of that server: chat (the default), responses, messages or gemini"),
    "api_key_env": ("VAR", "the variable that holds the key of that server (default: OPENAI_API_KEY)"),
    "format": ("NAME", "read the paths as another project's tasks, such as harbor or inspect"),
    "tasks": ("N", "play only the first N tasks of each taskset"),
    "seed": ("N", "shuffle the tasks with this seed, before --vf-tasks takes the first ones"),
    "shard": ("I/N", "play only part I of N, as in 1/3; `vf merge` joins the parts and judges the whole"),
    "rollouts": ("N", "play each task N times (default: 1)"),
    "concurrency": ("N", "the most episodes that run at once, over all workers (default: 64)"),
    "sandboxes": (
        "N",
        "the most episodes that have a sandbox at once "
        "(default: set from your cores and memory, and no limit for remote sandboxes)",
    ),
    "budget_cost": ("USD", "stop once this much is spent; --vf-resume can go on from there"),
    "budget_tokens": ("N", "stop once this many tokens are used; --vf-resume can go on from there"),
    "cache": ("DIR", "store model replies in this folder, and reuse them for the same requests"),
    "cache_mode": (
        "MODE",
        "auto (the default), offline (never call the model) or refresh (always call it and store the reply)",
    ),
    "out": ("DIR", "write the run's records to this folder (default: a new one under vf-runs/)"),
    "baseline": ("PATH", "fail if the run is worse than this baseline.json (from --vf-accept) or run folder"),
    "min_reward": ("X", "fail if the mean reward of any row of the table is below X"),
    "resume": ("RUN", "go on with this run folder, and play only the episodes that have no score yet"),
    "rescore": ("RUN", "score the episodes of this run folder again with today's rewards, as a new run"),
}
_SWITCHES = {
    "accept": "make or update the baseline (default: baseline.json), playing as many episodes as that needs",
    "early_stop": "end the run as soon as the comparison with the baseline is certain",
    "confirm": "play a task again if it did better in the baseline, to tell broken from flaky",
    "diff": "keep a diff of what the agent changed in its runtime, with each episode's files",
    "strict": "fail every unsolved episode, as an ordinary test would",
    "validate": "call no model, and check that each task's `solve` solves it and that doing nothing does not",
}
_ACTING_ON_CALLS = (
    *("model", "model_map", "variant", "sampling", "system_prompt"),
    *("cache", "budget_cost", "budget_tokens"),
)
_LAYERS: "pytest.StashKey[Layers]" = pytest.StashKey()


def add_to(parser: pytest.Parser) -> None:
    group = parser.getgroup("vf", "evals (pytest-vf)")
    for key, (value, text) in _REPEATABLE.items():
        group.addoption(_flag(key), action="append", metavar=value, help=f"{text}; can be repeated")
    for key, (value, text) in _SINGLE.items():
        group.addoption(_flag(key), metavar=value, help=text)
    for key, text in _SWITCHES.items():
        group.addoption(_flag(key), action="store_true", default=None, help=text)
    group.addoption("--vf-config", metavar="FILE", help="read config keys from this TOML file")
    group.addoption(
        "--vf-set",
        action="append",
        metavar="KEY=VALUE",
        help="set any config key, as in sampling.temperature=0; can be repeated",
    )


def layers(config: pytest.Config) -> "Layers":
    """Give the run's settings, source by source."""
    if _LAYERS not in config.stash:
        config.stash[_LAYERS] = _read_layers(config, config.option)
    return config.stash[_LAYERS]


def format_of(config: pytest.Config, given: Namespace) -> str | None:
    """Give the run's format, if any. `given` holds the flags, which pytest has not yet put on its config."""
    if not _may_set(("format",), config, given):
        return None
    from pytest_vf.errors import ConfigError, DataError

    try:
        if name := _read_layers(config, given).resolve().format:
            from pytest_vf.formats.format import format_class

            format_class(name)  # so that a wrong name is a usage error
    except (ConfigError, DataError) as error:
        raise pytest.UsageError(str(error)) from None
    return name


def settings_for_imports(config: pytest.Config, given: Namespace) -> "Config | None":
    """Give the run's settings if they change, store or limit model calls, which imports may make too."""
    if not _may_set(_ACTING_ON_CALLS, config, given):
        return None
    from pytest_vf.errors import ConfigError, DataError

    try:
        settings = _read_layers(config, given).resolve()
        for variant in settings.variant:
            settings.under(variant)
    except (ConfigError, DataError):  # which is reported if the run meets an eval
        return None
    return settings if settings.model_dump(include=set(_ACTING_ON_CALLS), exclude_defaults=True) else None


def may_name_other_sources(config: pytest.Config) -> bool:
    """Whether a format or a benchmark may be asked for."""
    is_pasted = any(argument.startswith("benchmark:") for argument in config.args)
    return is_pasted or _may_set(("format", "benchmark"), config, config.option)


def path_of(config: pytest.Config, text: str) -> Path:
    return config.invocation_params.dir / Path(text).expanduser()


def gate_flags(config: pytest.Config) -> list[str]:
    given = (key for key in ("baseline", "min_reward", "strict", "accept") if config.getoption(_flag(key)))
    return list(map(_flag, given))


def may_have_gates(config: pytest.Config) -> bool:
    """Whether any gate may be set. This does not import the settings, which most suites must not pay for."""
    given = config.option
    files = ("vf_config", "vf_resume")
    if gate_flags(config) or any(getattr(given, name) or os.environ.get(name.upper()) for name in files):
        return True
    if _may_set(("shard",), config, given):  # which splits a suite without evals too
        return True
    variables = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("VF_")]
    tables = list(map(unchecked_table, pyprojects(config, given)))
    return None in tables or bool(GATE_WORDS.search(repr([variables, given.vf_set, tables])))


def pyprojects(config: pytest.Config, given: Namespace) -> list[Path]:
    is_moved = given.rootdir or given.inifilename
    if is_moved:
        return project_files(config.invocation_params.dir, config.rootpath)
    return project_files(config.rootpath)


def spelled(key: str, value: str) -> str:
    """Give the flag that sets a config key."""
    if key in _SINGLE or key in _REPEATABLE:
        return f"{_flag(key)}={value}"
    return f"--vf-set={key}={value}"


def _may_set(keys: tuple[str, ...], config: pytest.Config, given: Namespace) -> bool:
    """Whether any of the keys may be set. This does not import the settings, which most suites never need."""
    names = [name for name, value in vars(given).items() if value and name.startswith("vf_")]
    names += [name.lower() for name, value in os.environ.items() if value and name.startswith("VF_")]
    names = [name.removeprefix("vf_") for name in names]
    if {"config", "resume", "rescore"}.intersection(names):
        return True
    names += [assignment.strip() for assignment in given.vf_set or ()]
    for table in map(unchecked_table, pyprojects(config, given)):
        if table is None:  # reading the settings reports that
            return True
        names += table
    return any(name.replace("-", "_").startswith(keys) for name in names)


def _read_layers(config: pytest.Config, given: Namespace) -> "Layers":
    from pytest_vf.config.sources import read_layers
    from pytest_vf.run.resume import with_inherited

    file = given.vf_config or os.environ.get("VF_CONFIG")
    path = path_of(config, file) if file else None
    found = read_layers(_from_flags(given), os.environ, path, pyprojects(config, given))
    return with_inherited(found, config.invocation_params.dir)


def _from_flags(given: Namespace) -> dict[str, Any]:
    from pytest_vf.config.sources import from_assignments
    from pytest_vf.config.tables import merge

    flags = {key: getattr(given, f"vf_{key}") for key in (*_REPEATABLE, *_SINGLE, *_SWITCHES)}
    assigned = from_assignments(given.vf_set or [])
    return merge(assigned, {key: value or None for key, value in flags.items() if value is not None})


def _flag(key: str) -> str:
    return "--vf-" + key.replace("_", "-")
