"""`vf view` writes a run's HTML report, and opens it."""

import webbrowser
from argparse import Namespace
from pathlib import Path

from pytest_vf.cli.compare import gate_overrides, locate
from pytest_vf.cli.shared import write_file
from pytest_vf.cli.stored_runs import compared, summary_of
from pytest_vf.records.run_lookup import find_run
from pytest_vf.report import html
from pytest_vf.report.baselines import OldCell, gated_against


def main(arguments: Namespace) -> None:
    folder = find_run(arguments.run)
    summary = summary_of(folder)
    if arguments.baseline:
        path, run = locate(arguments.baseline)
        summary, cells, _ = compared(
            path, summary, folder, gate_overrides(arguments.set), with_other_gates=True
        )
        baselines = {one.cell.cell: OldCell(str(path), one.old, run) for one in cells if one.old}
    else:
        baselines = gated_against(folder, summary, summary.ledger)
    out = Path(arguments.out or folder.path / "report.html")
    write_file(out, map(str.encode, html.render(folder, summary, baselines)))
    print(out)
    if not arguments.out:
        webbrowser.open(out.resolve().as_uri())
