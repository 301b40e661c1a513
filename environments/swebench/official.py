"""The steps by which SWE-bench's own harness grades a patch, on one of our runtimes.

The package `swebench` gives the commands that apply a patch, the test script and the verdict on its log.
"""

import os
import tempfile
from importlib.util import find_spec
from pathlib import Path
from shlex import quote

import requests

import pytest_vf as vf
from pytest_vf.errors import needs_extra
from pytest_vf.sandbox.process import FATAL_BYTES, drain
from pytest_vf.threads import in_thread
from pytest_vf.timing.clock import HOOK_CLOCK, paused

_PATCH = "/tmp/patch.diff"


def import_swebench() -> None:
    """Import the package, and undo its loading of a `.env` file, which could redirect the run's models."""
    if not find_spec("swebench"):
        raise vf.DataError(needs_extra("SWE-bench", "swebench"))
    variables = set(os.environ)
    import swebench.harness.run_evaluation  # noqa: F401

    for name in os.environ.keys() - variables:
        del os.environ[name]


async def apply_patch(runtime: vf.Runtime, patch: str) -> str | None:
    """Try each official way to apply a patch. If none works, return what the first one said."""
    from swebench.harness.run_evaluation import GIT_APPLY_CMDS

    await runtime.write(_PATCH, patch)
    first, *others = GIT_APPLY_CMDS
    commands = [first, *(f"git checkout -- . ; git clean -fd; {command}" for command in others)]
    complaints = []
    for command in [*commands, "git apply --check --reverse"]:
        result = await runtime.run(f"{command} {_PATCH}")
        if result.exit_code == 0:
            return None
        complaints.append(result.stderr.strip()[-1000:] or f"exit code {result.exit_code}")
    return complaints[0]


async def run_tests(runtime: vf.Runtime, row: dict, seconds: float) -> tuple[str, bool]:
    """Run the instance's test script. Return its log, and whether it came to an end."""
    await runtime.write("/eval.sh", await _test_script(runtime, row))
    log = bytearray()
    # Not `runtime.run`, which leaves out the middle of a long log.
    process = await runtime.spawn(["sh", "-c", "exec /bin/bash /eval.sh 2>&1"])
    with paused(HOOK_CLOCK):
        exit_code = await drain(process, lambda _, data: log.extend(data), seconds, FATAL_BYTES)
    return log.decode(errors="replace"), exit_code is not None


def report_on(row: dict, patch: str, log: str) -> dict:
    """Return the official report on a test log."""
    from swebench.harness.grading import get_eval_report
    from swebench.harness.utils import make_test_spec

    prediction = {"instance_id": row["instance_id"], "model_patch": patch}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "log")
        file.write_text(log, errors="replace")  # in the locale's encoding, as it will be read
        reports = get_eval_report(make_test_spec(row), prediction, str(file), include_tests_status=True)
    return reports[row["instance_id"]]


async def _test_script(runtime: vf.Runtime, row: dict) -> str:
    """Return the script. The binary files that a row lists are copied in just before the tests."""
    from swebench.harness.constants import START_TEST_OUTPUT
    from swebench.harness.utils import make_test_spec

    spec = make_test_spec(row)
    assets = [asset for key in ("test_patch", "patch") for asset in spec.image_assets.get(key) or []]
    lines = spec.eval_script.split("\n")
    start = next((index for index, line in enumerate(lines) if START_TEST_OUTPUT in line), len(lines))
    copies = []
    for number, asset in enumerate(asset for asset in assets if asset.get("path")):
        await runtime.write(f"/image_assets/{number}", await in_thread(_download, asset["url"]))
        copies.append(f"install -D -m 644 /image_assets/{number} {quote(asset['path'])}")
    return "\n".join(lines[:start] + copies + lines[start:])


def _download(url: str) -> bytes:
    response = requests.get(url, timeout=60)
    response.raise_for_status()
    return response.content
