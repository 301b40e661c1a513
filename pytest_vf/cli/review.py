"""`vf review` reads evals, and prints the known mistakes that it finds in them."""

import ast
import json
import os
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from pytest_vf.cli.mistakes import Finding, find_mistakes
from pytest_vf.errors import DataError
from pytest_vf.text import count, one_line

_NOT_SOURCE = {"node_modules", "site-packages", "venv", "vf-runs", "__pycache__"}


def main(arguments: Namespace) -> int:
    paths = sorted({file for name in arguments.paths for file in _evals_at(Path(name))})
    if not paths:
        raise DataError(
            f"No Python file that uses pytest_vf is in {', '.join(arguments.paths)}."
            " Name the file or the folder of a taskset."
        )
    found = [(path, finding) for path in paths for finding in sorted(set(_findings(path)))]
    if arguments.json:
        print(json.dumps([{"file": str(path), **finding._asdict()} for path, finding in found], indent=2))
    else:
        for path, finding in found:
            level = "serious" if finding.serious else "warning"
            print(one_line(f"{path}:{finding.line}: {level}: {finding.message} [{finding.rule}]"))
            print(f"  {finding.fix}")
        print(f"{count(len(found), 'finding')} in {count(len(paths), 'file')}")
    return int(any(finding.serious for _, finding in found))


def _evals_at(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = [name for name in inner if not name.startswith(".") and name not in _NOT_SOURCE]
        sources = (Path(folder, name) for name in names if name.endswith(".py"))
        yield from (source for source in sources if source.is_file() and b"pytest_vf" in source.read_bytes())


def _findings(path: Path) -> Iterator[Finding]:
    try:
        yield from find_mistakes(ast.parse(path.read_bytes()))
    except (SyntaxError, ValueError, RecursionError) as error:
        line = getattr(error, "lineno", None) or 1
        cause = getattr(error, "msg", str(error))
        yield Finding(
            line, "syntax", True, f"Python cannot read this file: {cause}", "Mend it, and review again."
        )
