"""`vf list` names the installed benchmarks."""

from argparse import Namespace

from pytest_vf.errors import ConfigError, DataError
from pytest_vf.report import table
from pytest_vf.tasks.benchmarks import installed_benchmarks, load_benchmark
from pytest_vf.text import one_line


def main(arguments: Namespace) -> None:
    rows = [{"benchmark": name, "what it is": _description(name)} for name in installed_benchmarks()]
    if rows:
        for line in table.aligned(rows, ("benchmark", "what it is")):
            print(line.rstrip())
    print("\nTo run one: pytest --vf-benchmark=NAME --vf-model=MODEL")


def _description(name: str) -> str:
    try:
        return one_line(load_benchmark(name).description)
    except (ConfigError, DataError) as error:  # the others still work
        return one_line(str(error).partition("\n")[0])
