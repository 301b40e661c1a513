"""`vf compare` judges a stored run against a baseline or another run."""

import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from pytest_vf.cli.show import print_summary
from pytest_vf.cli.stored_runs import Comparison, compared, summary_of
from pytest_vf.config.sources import from_assignments
from pytest_vf.config.tables import Table
from pytest_vf.errors import ConfigError, DataError
from pytest_vf.records.baseline import Baseline, parse_baseline
from pytest_vf.records.folder import RunFolder, read_summary
from pytest_vf.records.run_lookup import find_run
from pytest_vf.report import changes, markdown
from pytest_vf.report.examples import add_examples
from pytest_vf.run.baseline_files import renamed
from pytest_vf.text import one_line


def main(arguments: Namespace) -> int:
    path, folder = locate(arguments.run)
    run = summary_of(folder) if folder else read_summary(path)
    baseline = locate(arguments.baseline)[0]
    overrides = gate_overrides(arguments.set)
    comparison = compared(baseline, run, folder, overrides, with_other_gates=arguments.markdown)
    summary = comparison.summary
    add_examples(summary, comparison.cells, folder, lambda _: baseline, with_lost=arguments.markdown)
    accepted = None
    if arguments.since is not None:
        accepted = _accepted_since(arguments.since, baseline, comparison)
    if arguments.markdown:
        sys.stdout.buffer.write(markdown.comment(summary, comparison.cells, accepted).encode())
    else:
        print(f"{path} against {arguments.baseline}\n")
        print_summary(summary)
        if accepted is not None:
            since = one_line(arguments.since)
            print(f"\nAccepted since {since}:" if accepted else f"\nNothing was accepted since {since}.")
            for line in changes.as_lines(accepted):
                print(f"  {line}")
    return int(not summary.gates or summary.fails)


def locate(name: str | None) -> tuple[Path, RunFolder | None]:
    """Find the run folder of this name. If there is none, take the name for a file that stands alone."""
    try:
        folder = find_run(name)
    except DataError:
        if not name:
            raise
        return Path(name).expanduser(), None
    return folder.path, folder


def gate_overrides(assignments: list[str]) -> Table:
    """Return the `gate` table that `--set` flags describe."""
    table = from_assignments(assignments)
    gate = table.pop("gate", {})
    if table or not isinstance(gate, dict):
        raise ConfigError("--set takes the gate's keys, as in gate.margin=0.05")
    return gate


def _accepted_since(ref: str, path: Path, comparison: Comparison) -> list[changes.CellChange]:
    ledger = comparison.summary.ledger
    return changes.between(renamed(_baseline_at(ref, path), ledger), renamed(comparison.baseline, ledger))


def _baseline_at(ref: str, path: Path) -> Baseline:
    """Return the baseline as this git commit has it, which is empty if the commit has no such file."""
    if path.is_dir():
        raise ConfigError(f"--since needs a baseline's file that git keeps, and {path} is a run's folder.")
    path = path.resolve()

    def git(*words: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["git", *words], cwd=path.parent, capture_output=True, check=False)

    found = git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    if found.returncode:
        raise ConfigError(
            f"git finds no commit {ref!r} for {path.name} ({found.stderr.decode(errors='replace').strip()}). "
            "In a shallow clone, fetch that commit first."
        )
    commit = found.stdout.decode().strip()
    if not git("ls-tree", commit, "--", path.name).stdout:
        return Baseline()
    shown = git("show", f"{commit}:./{path.name}")
    return parse_baseline(shown.stdout.decode("utf-8-sig", errors="replace"), Path(f"{ref}:{path.name}"))
