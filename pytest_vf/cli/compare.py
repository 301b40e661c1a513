"""`vf compare`"""

import sys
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
from pytest_vf.report import markdown
from pytest_vf.report.examples import add_examples


def main(arguments: Namespace) -> int:
    path, folder = locate(arguments.run)
    summary = summary_of(folder) if folder else read_summary(path)
    baseline = locate(arguments.baseline)[0]
    overrides = gate_overrides(arguments.set)
    summary, cells = compared(baseline, summary, folder, overrides, with_other_gates=arguments.markdown)
    add_examples(summary, cells, folder, lambda _: baseline, with_lost=arguments.markdown)
    if arguments.markdown:
        sys.stdout.buffer.write(markdown.comment(summary, cells).encode())
    else:
        print(f"{path} against {arguments.baseline}\n")
        print_summary(summary)
    return int(not summary.gates or summary.fails)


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
