"""Runs a Harbor verifier, and reads what it wrote."""

import asyncio
import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_vf.agents.process import Result
from pytest_vf.agents.runtime import Runtime
from pytest_vf.errors import Fault
from pytest_vf.formats.harbor.spec import Healthcheck

Rewards = dict[str, float]
_LOGS = "/logs/verifier"
_EMPTY_LOGS = f"rm -rf {_LOGS} && mkdir -p {_LOGS} && chmod 777 {_LOGS}"
_OTHERS_RUNNING = "set -- /proc/[0-9]*; [ $# -gt 2 ]"
_WATCH_SECONDS = 1.5


async def as_root(runtime: Runtime, command: str) -> None:
    if (result := await runtime.as_user("0").run(["sh", "-c", command])).exit_code:
        raise Fault("task", f"Preparing the sandbox failed: {result.stderr.strip()}")


async def run_script(
    runtime: Runtime,
    user: str | None,
    script: str,
    sources: Sequence[Path],
    env: Mapping[str, str],
    timeout: float | None,
) -> Result:
    """Put `sources` in place of the script's folder, and run it in the working folder."""
    folder = script.rpartition("/")[0]
    if sources:
        await as_root(runtime, f"rm -rf {folder}")
    for source in sources:
        await runtime.as_user("0").upload(source, folder)
    await as_root(runtime, f"chmod +x {script}")
    in_bash = (
        'command -v bash >/dev/null && exec bash -c "$0"; exec "$0"'  # which also runs a script with no #!
    )
    return await runtime.as_user(user).run(["sh", "-c", in_bash, script], env=env, timeout=timeout)


async def verify(
    runtime: Runtime, user: str | None, tests: Sequence[Path], env: Mapping[str, str], timeout: float
) -> Rewards | None:
    """None if something that the agent left running writes reward files."""
    await as_root(runtime, _EMPTY_LOGS)
    result = await run_script(runtime, user, "/tests/test.sh", tests, env, timeout)
    if result.timed_out:
        raise Fault("task", f"The verifier took over its {timeout:g} s.")
    written = await _reward_file(runtime)
    await as_root(runtime, _EMPTY_LOGS)
    if not (await runtime.run(_OTHERS_RUNNING)).exit_code:
        await asyncio.sleep(_WATCH_SECONDS)
        if await _reward_file(runtime):
            return None
    if written is None:
        output = f"{result.stdout[-1500:]}\n{result.stderr[-1500:]}".strip()
        raise Fault(
            "task", f"The verifier wrote no reward file. It exited with {result.exit_code}:\n{output}"
        )
    return _parsed(*written)


async def _reward_file(runtime: Runtime) -> tuple[str, bytes] | None:
    for name in ("reward.json", "reward.txt"):  # in Harbor's order
        with suppress(FileNotFoundError):
            return name, await runtime.read(f"{_LOGS}/{name}")
    return None


def _parsed(name: str, data: bytes) -> Rewards:
    with suppress(ValueError, RecursionError, OverflowError):
        found = json.loads(data) if name.endswith(".json") else {"reward": float(data)}
        values = found.values() if isinstance(found, dict) and found else [None]
        if all(isinstance(value, int | float) and math.isfinite(value) for value in values):
            return {key: float(value) for key, value in found.items()}
    raise Fault("task", f"The verifier's {name} does not hold finite numbers: {data[:200]!r}")


async def wait_until_healthy(runtime: Runtime, check: Healthcheck | None) -> None:
    start, failures = time.monotonic(), 0
    while check and (await runtime.run(check.command, timeout=check.timeout_sec)).exit_code:
        is_starting = time.monotonic() - start < check.start_period_sec
        failures += not is_starting
        if failures >= check.retries:
            raise Fault("runtime", f"The healthcheck failed {failures} times: {check.command}")
        await asyncio.sleep(check.start_interval_sec if is_starting else check.interval_sec)
