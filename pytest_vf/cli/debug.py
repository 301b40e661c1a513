"""`vf debug` sets one task up, and opens a shell or runs a command in its runtime."""

import asyncio
import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pytest_vf.plugin.play.debugging import in_runtime_of
from pytest_vf.sandbox.runtime import Runtime
from pytest_vf.threads import in_thread

_SHELL = "command -v bash >/dev/null && exec bash -i; exec sh -i"
# A runtime gives pipes only, so the terminal is made inside it.
_ON_A_TERMINAL = (
    "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(['sh', '-c', sys.argv[1]])))"
)


def main(arguments: Namespace) -> int:
    async def visit(runtime: Runtime) -> int:
        if command := arguments.command:
            return await _attach(runtime, ["sh", "-c", *command] if len(command) == 1 else command)
        if not sys.stdin.isatty():
            return await _attach(runtime, ["sh"])
        print(f"The task is set up in {runtime.workdir}. Type exit to remove it.", file=sys.stderr)
        if (await runtime.run("command -v python3")).exit_code:
            return await _attach(runtime, ["sh", "-c", _SHELL])
        columns, rows = shutil.get_terminal_size()
        script = f"export TERM=xterm; stty rows {rows} cols {columns}; {_SHELL}"
        with _raw_terminal():
            return await _attach(runtime, ["python3", "-I", "-c", _ON_A_TERMINAL, script])

    return in_runtime_of(arguments.nodeid, arguments.pytest_flags, visit)


async def _attach(runtime: Runtime, argv: Sequence[str]) -> int:
    """Run a program in the runtime on our own stdin, stdout and stderr, and return its exit code."""
    process = await runtime.spawn(argv)

    async def feed() -> None:
        while data := await in_thread(os.read, sys.stdin.fileno(), 1 << 16):
            await process.write(data)
        await process.close_stdin()

    feeding = asyncio.create_task(feed())
    try:
        while piece := await process.read():
            name, data = piece
            stream = sys.stdout if name == "stdout" else sys.stderr
            stream.buffer.write(data)
            stream.flush()
        return await process.wait()
    finally:
        feeding.cancel()


@contextmanager
def _raw_terminal() -> Iterator[None]:
    import termios  # which Windows lacks
    import tty

    before = termios.tcgetattr(sys.stdin)
    tty.setraw(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
