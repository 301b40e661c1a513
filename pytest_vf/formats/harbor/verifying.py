"""Runs a Harbor verifier, and reads what it wrote."""

import asyncio
import json
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pytest_vf.errors import Fault
from pytest_vf.formats.harbor.spec import Healthcheck
from pytest_vf.sandbox.process import Result
from pytest_vf.sandbox.runtime import Runtime

Rewards = dict[str, float]
# The names are in Harbor's order. A process that writes in the folder meanwhile makes `rm -r` fail,
# though all that was there before is gone by then; only a reward file that stays is a fault.
_TAKE_REWARD_FILE = """
logs=/logs/verifier
for name in reward.json reward.txt; do
    if [ -f $logs/$name ]; then echo $name; cat $logs/$name; break; fi
done
rm -rf $logs
mkdir -p $logs && chmod 777 $logs && rm -f $logs/reward.json $logs/reward.txt
"""
_OTHERS_RUNNING = "set -- /proc/[0-9]*; [ $# -gt 2 ]"
_SETTLE_SECONDS = 1.5


async def as_root(runtime: Runtime, command: str) -> str:
    result = await runtime.as_user("0").run(["sh", "-c", command])
    if result.exit_code:
        raise Fault("task", f"Preparing the sandbox failed: {result.stderr.strip()}")
    return result.stdout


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
    # bash also runs a script that has no #! line.
    in_bash = 'command -v bash >/dev/null && exec bash -c "$0"; exec "$0"'
    return await runtime.as_user(user).run(["sh", "-c", in_bash, script], env=env, timeout=timeout)


async def verify(
    runtime: Runtime, user: str | None, tests: Sequence[Path], env: Mapping[str, str], timeout: float
) -> Rewards | None:
    """Run the tests and return their rewards, or None if a process of the agent writes reward files."""
    others_run = not (await runtime.run(_OTHERS_RUNNING)).exit_code
    planted = await _take_reward_file(runtime)
    result = await run_script(runtime, user, "/tests/test.sh", tests, env, timeout)
    if result.timed_out:
        raise Fault("task", f"The verifier took over its {timeout:g} s.")
    written = await _take_reward_file(runtime)
    if others_run:
        await asyncio.sleep(_SETTLE_SECONDS)
        if await _take_reward_file(runtime):
            return None
    if written is None:
        output = f"{result.stdout[-1500:]}\n{result.stderr[-1500:]}".strip()
        raise Fault(
            "task", f"The verifier wrote no reward file. It exited with {result.exit_code}:\n{output}"
        )
    rewards = _parsed(*written)
    if others_run and written == planted and any(rewards.values()):
        raise Fault(
            "task",
            f"The same {written[0]} was there before the verifier ran, and the agent's processes could "
            'have written it again. Grade this task with verifier.environment_mode = "separate".',
        )
    return rewards


async def _take_reward_file(runtime: Runtime) -> tuple[str, str] | None:
    """Return the reward file's name and text, and leave its folder empty."""
    name, _, text = (await as_root(runtime, _TAKE_REWARD_FILE)).partition("\n")
    return (name, text) if name else None


def _parsed(name: str, text: str) -> Rewards:
    with suppress(ValueError, RecursionError, OverflowError):
        found = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
        values = found.values() if isinstance(found, dict) and found else [None]
        if all(isinstance(value, int | float) and math.isfinite(value) for value in values):
            return {key: float(value) for key, value in found.items()}
    raise Fault("task", f"The verifier's {name} does not hold finite numbers: {text[:200]!r}")


async def wait_until_healthy(runtime: Runtime, check: Healthcheck | None) -> None:
    start = time.monotonic()
    failures = 0
    while check and (await runtime.run(check.command, timeout=check.timeout_sec)).exit_code:
        is_starting = time.monotonic() - start < check.start_period_sec
        if not is_starting:
            failures += 1
        if failures >= check.retries:
            raise Fault("runtime", f"The healthcheck failed {failures} times: {check.command}")
        await asyncio.sleep(check.start_interval_sec if is_starting else check.interval_sec)
