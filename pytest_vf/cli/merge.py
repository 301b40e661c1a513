"""`vf merge` joins the shards of a run, and exits as that run would have."""

from argparse import Namespace
from pathlib import Path

from pytest_vf.cli.show import print_summary
from pytest_vf.records.run_lookup import find_run
from pytest_vf.run.merging import merge
from pytest_vf.run.writer import write_step_summary
from pytest_vf.text import count


def main(arguments: Namespace) -> int:
    out = Path(arguments.out).expanduser()
    summary = merge([find_run(name) for name in arguments.runs], out, arguments.ignore)
    write_step_summary(summary)
    print(f"Merged {count(len(arguments.runs), 'shard')} into {out}\n")
    print_summary(summary)
    return int(summary.fails)
