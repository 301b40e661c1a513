"""The `vf` command: everything that is not a run. A subcommand's module is imported when it is used."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from pytest_vf.cli.parser import make_parser
from pytest_vf.errors import ConfigError, DataError, Fault
from pytest_vf.text import printable

# These exit codes are pytest's.
_INTERRUPTED = 2
_USAGE = 4


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    end = len(words)
    if "--" in words and words[0] == "debug":  # what follows is a command to run in the runtime
        end = words.index("--")
    parser = make_parser()
    try:
        arguments, unknown = parser.parse_known_args(words[:end] or ["--help"])
        if unknown and arguments.name != "debug":
            parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    except SystemExit as ending:
        return _USAGE if ending.code else 0
    arguments.pytest_flags = unknown
    arguments.command = words[end + 1 :]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code: int | None = import_module(f"pytest_vf.cli.{arguments.name}").main(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ConfigError, DataError, Fault, OSError) as error:
        from pytest_vf.config.secrets import redact  # which loads pydantic

        print(f"vf: {printable(redact(str(error)))}", file=sys.stderr)
        return _USAGE
    except KeyboardInterrupt:
        return _INTERRUPTED
    return code or 0
