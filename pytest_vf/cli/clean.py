"""`vf clean` removes the remote sandboxes that ended runs have left."""

from argparse import Namespace

from pytest_vf.agents.registry import check_name, installed, runtime_class
from pytest_vf.cli.shared import layers_of
from pytest_vf.config.secrets import redact
from pytest_vf.episode.roles import ConfiguredRuntime
from pytest_vf.errors import ConfigError, Fault
from pytest_vf.text import printable


def main(arguments: Namespace) -> int:
    """Clean the runtimes that config names, or else all. Exit with 1 if a configured one fails."""
    config = layers_of(arguments).resolve()
    failed = False
    for name in config.runtime:
        check_name("runtime", name)
    for name in config.runtime or installed("runtime"):
        try:
            if not runtime_class(name).remote:
                continue
            configured = ConfiguredRuntime.named(name, config)
            lines = configured.kind(configured.sandbox).clean(arguments.all) or ["no sandboxes of ours"]
        except (ConfigError, Fault) as error:
            lines = [f"not cleaned. {error}"]
            failed |= name in config.runtime or name in config.runtimes
        for line in lines:
            print(f"{name}: {printable(redact(line))}", flush=True)
    return int(failed)
