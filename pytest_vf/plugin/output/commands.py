"""Commands that the user can paste, made from the one that they typed."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from shlex import join

import pytest

from pytest_vf.config.rules import without_rules
from pytest_vf.config.secrets import public_config
from pytest_vf.config.settings import Variant
from pytest_vf.config.tables import AXES, Table, merge
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import named, scope
from pytest_vf.plugin.collect.markers import marked_axes
from pytest_vf.run.plan import Origin, PlannedCell

_OF_THE_CACHE = ("cache", "cache_mode", "cache_ignore", "cache_hosts")
_SHAPING = (*Variant.model_fields, "variants", "local", "providers", "rollouts", "format", *_OF_THE_CACHE)
_NOT_TO_ACCEPT = (
    *("out", "resume", "rescore", "shard", "cache_mode"),
    *("early_stop", "confirm", "strict", "min_reward"),
)
_TURNED_OFF = {"baseline": "", "min_reward": "", "early_stop": "false", "out": "", "shard": ""}


def origin(config: pytest.Config) -> Origin:
    """Describe how this run was asked for."""
    layers = options.layers(config)
    given = layers.given
    settings = layers.resolve()
    for axis, names in marked_axes(config).items():  # so that a resume or a rescore needs no -m
        given = given | {axis: [*getattr(settings, axis), *names]}
    return Origin(
        config.invocation_params.dir,
        config.rootpath,
        join(selection(config)),
        given,
        lambda keys: with_flags(config, *(options.spelled(key, value) for key, value in keys.items())),
        partial(scope.rules_out_cell, config),
        partial(scope.rules_out_test, config),
        tuple(options.path_of(config, name) for name in _outputs(config) if name),
    )


def _outputs(config: pytest.Config) -> list[str | None]:
    """Give the files that pytest itself writes."""
    log = config.getoption("log_file", None)
    if not log and config.pluginmanager.hasplugin("logging"):
        log = config.getini("log_file")
    return [config.getoption("xmlpath", None), log]


def selection(config: pytest.Config) -> list[str]:
    words = [word for word in config.args if word != str(config.invocation_params.dir)]  # pytest's default
    words += named.given(config)
    for flag, name in (("-k", "keyword"), ("-m", "markexpr")):
        if expression := config.getoption(name):
            words += [flag, expression]
    return words


def with_flags(config: pytest.Config, *flags: str) -> str:
    return join(["pytest", *selection(config), *flags])


def resume(config: pytest.Config, folder: Path) -> str:
    """Give the command that finishes a run. It repeats the budgets, which a resume does not inherit."""
    budgets = options.layers(config).resolve().model_dump(include={"budget_cost", "budget_tokens"})
    flags = [options.spelled(key, str(amount)) for key, amount in budgets.items() if amount]
    return with_flags(config, f"--vf-resume={folder}", *flags)


def accept(config: pytest.Config) -> str:
    """Give the command that accepts what this run selected, with the model that it had."""
    layers = options.layers(config)
    given = {
        key: value
        for key, value in merge(layers.inherited, layers.flags).items()
        if key not in _NOT_TO_ACCEPT
    }
    flags = _config_flag(config)
    for key in (*AXES, "benchmark"):
        names = given.pop(key, None) or []
        flags += [options.spelled(key, name) for name in ([names] if isinstance(names, str) else names)]
    flags += [options.spelled(key, value) for key, value in _flattened(public_config(given))]
    return with_flags(config, *flags, "--vf-accept")


def rerun(config: pytest.Config, nodeid: str, cell: PlannedCell) -> str:
    """Give the command that plays one episode as this run did, with no gate."""
    layers = options.layers(config)
    given = without_rules(merge(layers.inherited, layers.flags))
    shaping = {key: value for key, value in given.items() if key in _SHAPING}
    flags = _config_flag(config)
    flags += [options.spelled(key, value) for key, value in _flattened(public_config(shaping))]
    tables = [t for layer in layers[:-1] for t in (layer, *layer.get("tasksets", {}).values())]
    flags += [
        options.spelled(key, off) for key, off in _TURNED_OFF.items() if any(t.get(key) for t in tables)
    ]
    models = [cell.model]
    if cell.is_eval_test:  # its id names an axis only if that has several values
        settings = layers.resolve()
        models = settings.model
        flags += [options.spelled("variant", name) for name in settings.variant]
        if cell.floors:
            flags.append("--vf-min-reward=")
    path, _, name = nodeid.partition("::")
    if not named.holds(config, nodeid):
        path = os.path.relpath(config.rootpath / path, config.invocation_params.dir)
    return join(["pytest", f"{path}::{name}", *(f"--vf-model={model}" for model in models), *flags])


def _config_flag(config: pytest.Config) -> list[str]:
    file = config.getoption("vf_config")
    return [f"--vf-config={file}"] if file else []


def _flattened(table: Table, prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is None:
            yield prefix + key, ""
        elif isinstance(value, str):
            yield prefix + key, value
        else:
            yield prefix + key, json.dumps(value)
