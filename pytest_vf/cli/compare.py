"""`vf compare`"""

from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from pytest_vf.cli.show import print_summary
from pytest_vf.config.base import Table
from pytest_vf.config.sources import from_assignments
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.gates.stored import compared, summary_of
from pytest_vf.records.folder import RunFolder, read_summary
from pytest_vf.records.runs import find_run


def main(arguments: Namespace) -> int:
    path, folder = locate(arguments.run)
    summary = summary_of(folder) if folder else read_summary(path)
    summary, _ = compared(locate(arguments.baseline)[0], summary, folder, gate_overrides(arguments.set))
    print(f"{path} against {arguments.baseline}\n")
    print_summary(summary)
    return int(not summary.gates or any(gate.fails for gate in summary.gates))


def locate(name: str | None) -> tuple[Path, RunFolder | None]:
    """A run folder, or else a summary that stands alone."""
    with suppress(*([DataError] if name else [])):
        folder = find_run(name)
        return folder.path, folder
    return Path(name or "").expanduser(), None


def gate_overrides(assignments: list[str]) -> Table:
    table = from_assignments(assignments)
    if table.keys() - {"gate"} or not isinstance(gate := table.get("gate", {}), dict):
        raise ConfigError("--set takes the gate's keys, as in gate.margin=0.05")
    return gate
