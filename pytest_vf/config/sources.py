"""Config from flags, `VF_*` variables and TOML, in that order of precedence."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from pytest_vf.config.files import open_text
from pytest_vf.config.projects import project_files, unchecked_table
from pytest_vf.config.rules import without_rules
from pytest_vf.config.secrets import remember_config, without_hidden
from pytest_vf.config.settings import Config, Variant
from pytest_vf.config.tables import AXES, Table, merge, validate
from pytest_vf.errors import ConfigError, DataError, nearest

_OF_ONE_INVOCATION = ("validate", "out", "resume", "rescore", "budget_cost", "budget_tokens")
_OF_A_WHOLE_RUN = Config.model_fields.keys() - Variant.model_fields.keys()
_PASTED = {"\xa0": "a no-break space", "\u201c": "curly quotes", "```": "a Markdown fence"}
_KEY_PART = re.compile(r"""(?:"([^"]*)"|'([^']*)'|([^.]*))\.""")
"""One part of a dotted key. As in TOML, a part in quotes may hold dots."""
_NOT_KEYS = ("VF_CONFIG", "VF_DATA_DIR")


class Layers(NamedTuple):
    """What each source says, from the weakest to the strongest."""

    pyproject: Table
    inherited: Table
    """What the run that is resumed or rescored was given."""
    file: Table
    environ: Table
    flags: Table

    @property
    def given(self) -> Table:
        """The keys from every source but `pyproject.toml`. A resume must be given them again."""
        return reduce(merge, self[1:])

    def resolve(self) -> Config:
        """Merge the layers into one config, and refuse keys that cannot go together."""
        config = validate(Config, reduce(merge, self))
        if config.resume and (config.rescore or config.out):
            other = "--vf-rescore" if config.rescore else "--vf-out"
            raise ConfigError(f"--vf-resume goes on in the run's own folder, so it cannot go with {other}.")
        if config.validating and (config.resume or config.rescore):
            raise ConfigError("--vf-validate cannot go with --vf-resume or --vf-rescore.")
        if config.accept and (config.validating or config.rescore):
            raise ConfigError("--vf-accept cannot go with --vf-validate or --vf-rescore. See vf accept.")
        if "accept" in self.pyproject:
            raise ConfigError(
                "accept cannot be set in pyproject.toml, since no gate could then fail. Use --vf-accept."
            )
        if config.accept and config.shard:
            raise ConfigError(
                "--vf-accept needs the whole suite, so it cannot go with --vf-shard. "
                "Play the shards with --vf-rollouts=5, and run vf merge and then vf accept."
            )
        if "shard" in self.pyproject:
            raise ConfigError(
                "shard cannot be set in pyproject.toml, since every run would be a part. Use --vf-shard."
            )
        if config.cache_mode != "auto" and not config.cache:
            raise ConfigError(
                f"--vf-cache-mode={config.cache_mode} needs a cache. Name its folder with --vf-cache."
            )
        if (config.price.input is None) != (config.price.output is None):
            raise ConfigError("Set both price.input and price.output, or neither.")
        return config

    def inheriting(self, given: Table, source: str, *, with_gates: bool) -> "Layers":
        """Add the keys that an earlier run was given, except those that hold for one invocation only."""
        kept = {key: value for key, value in without_hidden(given).items() if key not in _OF_ONE_INVOCATION}
        if not with_gates:
            kept = without_rules(kept)
        return self._replace(inherited=_checked(source, kept))


def layers_here(flags: Table, file: str | None = None, flags_from: str = "command line") -> Layers:
    """Read the config of the current folder, for a command or a script that runs without pytest."""
    file = file or os.environ.get("VF_CONFIG")
    return read_layers(flags, os.environ, Path(file) if file else None, project_files(Path.cwd()), flags_from)


def read_layers(
    flags: Table,
    environ: Mapping[str, str],
    file: Path | None,
    pyprojects: Iterable[Path] = (),
    flags_from: str = "command line",
) -> Layers:
    """Read and check each source. A later one of `pyprojects` wins over an earlier one."""
    table = _read_toml(file) if file else {}
    pyproject: Table = {}
    for path in pyprojects:
        if unchecked_table(path) != {}:
            ours = _read_toml(path).get("tool", {}).get("vf", {})
            pyproject = merge(pyproject, _checked(f"{path} [tool.vf]", ours))
    return Layers(
        pyproject=pyproject,
        inherited={},
        file=_checked(str(file), table.get("tool", {}).get("vf", table)),
        environ=_checked("VF_* variables", _from_environ(environ)),
        flags=_checked(flags_from, flags),
    )


def from_assignments(assignments: Iterable[str]) -> Table:
    """Return the table that `--vf-set=KEY=VALUE` flags describe."""
    table: Table = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--vf-set takes KEY=VALUE, as in sampling.temperature=0; got {assignment!r}")
        path = ["".join(part) for part in _KEY_PART.findall(f"{key.strip()}.")]
        table = merge(table, _nested(path, text))
    return table


def _checked(source: str, layer: Table) -> Table:
    """Validate a layer alone, so that an error can name its source."""
    layer = underscored(layer)
    remember_config(layer)  # before anything can print one of its secrets
    validate(Config, layer, source=source)
    variants = {name: underscored(overrides) for name, overrides in layer.get("variants", {}).items()}
    for name, overrides in variants.items():
        shared = sorted(overrides.keys() & _OF_A_WHOLE_RUN)
        if shared:
            raise ConfigError(f"{source}: variant {name!r} sets {shared[0]!r}, which holds for a whole run.")
        validate(Variant, overrides, prefix=f"variants.{name}.", source=source)
    return {**layer, "variants": variants} if variants else layer


def underscored(table: Table) -> Table:
    """Respell keys such as `base-url`, which a user may write as their flags are written."""
    return {key.replace("-", "_"): value for key, value in table.items()}


def _read_toml(path: Path) -> Table:
    try:
        with open_text(path) as file:
            text = file.read()
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = "".join(f". It holds {name}" for mark, name in _PASTED.items() if mark in text)
        raise ConfigError(f"{path} is not valid TOML: {error}{hint}") from None
    except DataError as error:
        raise ConfigError(str(error)) from None


def _from_environ(environ: Mapping[str, str]) -> Table:
    table: Table = {}
    for name, text in sorted(environ.items()):
        if not name.startswith("VF_") or name in _NOT_KEYS or not text:
            continue
        path = name.removeprefix("VF_").lower().split("__")
        if path[0] in (*AXES, "benchmark"):
            table[path[0]] = [part.strip() for part in text.split(",")]
        elif path[0] in (*Config.model_fields, "validate"):
            table = merge(table, _nested(path, text))
        elif near := _intended_variable(path[0]):  # other programs may use the prefix too
            raise ConfigError(f"Unknown variable {name}. Did you mean {near}?")
    return table


def _intended_variable(key: str) -> str | None:
    """Suggest the variable that an unknown `VF_*` name was meant to be, if one is close."""
    section, _, rest = key.partition("_")
    default = getattr(Config(), section, None)
    if section == "taskset" or rest in getattr(type(default), "model_fields", ()):
        return f"VF_{section}__{rest}".upper()
    near = nearest(key, Config.model_fields, cutoff=0.8)
    return f"VF_{near}".upper() if near else None


def _nested(path: list[str], text: str) -> Table:
    """Make the table that sets one dotted key to this text.

    Text stays text, for the key's own type to convert: `007` is a fine name for a split. It is read as
    JSON only under `extra`, which has no types, or if it starts like a list or a table.
    """
    value: Any = text or None
    if "model_map" in path[:-1]:  # a model's name may hold dots
        at = path.index("model_map") + 1
        path = [*path[:at], ".".join(path[at:])]
    untyped = "extra" in path[:-1]
    if untyped or (text.startswith(("[", "{")) and path[-1] not in ("system_prompt", "prompt_template")):
        with suppress(ValueError):
            value = json.loads(text)
    for key in reversed(path[1:]):
        value = {key: value}
    return {path[0]: value}
