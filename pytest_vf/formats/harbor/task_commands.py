"""Runs a Harbor task's commands, and our own, in its sandbox."""

import asyncio
import errno
import time
from collections.abc import Sequence

from pytest_vf.errors import Fault
from pytest_vf.formats.harbor.spec import Healthcheck
from pytest_vf.sandbox.entries import MAX_FETCHED_BYTES
from pytest_vf.sandbox.process import drain
from pytest_vf.sandbox.runtime import Runtime


def in_bash(command: str) -> list[str]:
    """Return the words that run a command in bash, as Harbor does, or in sh if the image has no bash."""
    return ["sh", "-c", 'command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0"', command]


async def as_root(runtime: Runtime, script: str, *arguments: str) -> str:
    """Run a script of our own that must succeed, and return what it printed."""
    result = await runtime.as_user("0").run(["sh", "-c", script, "sh", *arguments])
    if result.exit_code:
        raise Fault("task", f"Preparing the sandbox failed: {result.stderr.strip()}")
    return result.stdout


async def raw_output(runtime: Runtime, script: str, arguments: Sequence[str] = ()) -> tuple[bytes, bytes]:
    """Run a script as root, and return all of its stdout and stderr. `Runtime.run` cuts and decodes them."""
    process = await runtime.as_user("0").spawn(["sh", "-c", script, "sh", *arguments])
    output = {"stdout": bytearray(), "stderr": bytearray()}
    exit_code = await drain(process, lambda name, data: output[name].extend(data), None, MAX_FETCHED_BYTES)
    if exit_code is None:
        raise OSError(errno.EFBIG, f"Over the limit of {MAX_FETCHED_BYTES >> 20} MiB read from a runtime")
    if exit_code:
        problem = output["stderr"][-1000:].decode(errors="replace").strip()
        raise OSError(f"Reading from the sandbox failed with {exit_code}: {problem}")
    return bytes(output["stdout"]), bytes(output["stderr"])


async def wait_until_healthy(runtime: Runtime, check: Healthcheck) -> None:
    start = time.monotonic()
    failures = 0
    while True:
        is_starting = time.monotonic() - start < check.start_period_sec
        result = await runtime.run(in_bash(check.command), timeout=check.timeout_sec)
        if not result.exit_code:
            return
        if not is_starting:
            failures += 1
            if failures >= check.retries:
                problem = f"The healthcheck failed {failures} times: {check.command}\n{result.stderr[-1500:]}"
                raise Fault("runtime", problem.strip())
        await asyncio.sleep(check.start_interval_sec if is_starting else check.interval_sec)
