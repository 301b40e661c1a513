"""Calls kubectl, which knows the user's clusters and every way of signing in to them."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from typing import Any

import pytest_vf as vf
from pytest_vf.extend import in_thread
from pytest_vf_runtimes.remote import ANSWER_SECONDS, Remedy

# kubectl gives the API server's reason only in its text.
_BUSY = re.compile(r"exceeded quota|\(TooManyRequests\)")
_PERMANENT = re.compile(
    r"\((Forbidden|Unauthorized|BadRequest)\)|must be logged in| is invalid|namespaces .* not found"
)


class KubectlError(Exception):
    @property
    def remedy(self) -> Remedy:
        if _BUSY.search(str(self)):
            return "wait"
        return "stop" if _PERMANENT.search(str(self)) else "retry"


@dataclass(frozen=True)
class Kubectl:
    context: str | None
    namespace: str | None

    @property
    def command(self) -> list[str]:
        options = {"context": self.context, "namespace": self.namespace}
        return ["kubectl", *(f"--{name}={value}" for name, value in options.items() if value)]

    async def __call__(self, *arguments: str, given: object = None) -> str:
        """Run kubectl and return its output. `given` goes to its stdin as JSON, for `--filename=-`."""
        return await in_thread(self.run, *arguments, given=given)

    async def json(self, *arguments: str) -> Any:
        return json.loads(await self(*arguments, "--output=json"))

    def run(self, *arguments: str, given: object = None) -> str:
        _require_a_cluster(self.context, os.environ.get("KUBECONFIG"))
        done = _run([*self.command, *arguments], json.dumps(given))
        if done.returncode:
            raise KubectlError(done.stderr.strip()[-1500:])
        return done.stdout


def _run(argv: list[str], text: str = "") -> subprocess.CompletedProcess[str]:
    # In its own session, so that Ctrl-C does not cut off a request whose pod we would never hear of.
    return subprocess.run(
        argv, input=text, capture_output=True, text=True, timeout=ANSWER_SECONDS, start_new_session=True
    )


@cache
def _require_a_cluster(context: str | None, config_files: str | None) -> None:
    """Raise a `Fault` if kubectl has no cluster, since it would then try port 8080 of this machine.

    `config_files` is only a part of the cache's key.
    """
    if shutil.which("kubectl") is None:
        raise vf.Fault("runtime", "kubectl is not on the PATH. Install it.", fatal=True)
    is_in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    if not (context or is_in_a_pod) and _run(["kubectl", "config", "current-context"]).returncode:
        advice = "Choose one with `kubectl config use-context`, or set runtimes.kubernetes.context."
        raise vf.Fault("runtime", f"kubectl has no current cluster. {advice}", fatal=True)
