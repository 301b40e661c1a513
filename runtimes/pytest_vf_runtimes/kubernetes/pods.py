"""What a sandbox's pod is, and when it is up."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import pytest_vf as vf
from pytest_vf.extend import notices
from pytest_vf_runtimes.conventions import DEFAULT_IMAGE, PROGRAMS
from pytest_vf_runtimes.kubernetes.kubectl import Kubectl
from pytest_vf_runtimes.remote import RemoteSettings

ARCHITECTURE = "kubernetes.io/arch"
# The pod ends when the server lets go of this pipe, as it does when kubectl's connection closes.
_PIPE = "/dev/shm/vf-alive"
_KEEP = f"mkfifo {_PIPE} && read -r _ < {_PIPE}; exit 0"
HOLD_THE_POD = ("sh", "-c", f'until [ -p {_PIPE} ]; do sleep 0.1; done; exec "$@" 9> {_PIPE}', "sh")
_DEFAULT_REQUESTS = {"cpu": "100m", "memory": "256Mi"}  # with no request, every pod would fit on one node
_PERMANENT = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")


class KubernetesSettings(RemoteSettings):
    context: str | None = None
    namespace: str | None = None
    volume_claim: str | None = None
    """A PersistentVolumeClaim that keeps agent programs, so that they are not sent to each pod."""
    pod: dict[str, Any] = {}
    """More fields of the pod's spec. Those of its one container go under `containers`."""


class Programs(NamedTuple):
    """The volume that a pod has at `PROGRAMS`, and the options of its mount."""

    volume: Mapping[str, object] = {"emptyDir": {}}
    mount: Mapping[str, object] = {}


def pod_of(
    sandbox: KubernetesSettings, labels: Mapping[str, str], programs: Programs, architecture: str
) -> object:
    """Return the manifest of a sandbox's pod."""
    limits = {"cpu": sandbox.cpus, "memory": sandbox.memory_mb and f"{sandbox.memory_mb}Mi"}
    limits = {name: str(value) for name, value in limits.items() if value}
    user_spec = sandbox.pod
    [user_container] = sandbox.pod.get("containers", [{}])[:1]
    container: dict[str, Any] = {
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": _DEFAULT_REQUESTS | limits, "limits": limits},
    }
    if sandbox.user:  # the relay must be root to start commands as that user
        container["securityContext"] = {"runAsUser": 0}
    container |= user_container | {
        "name": "main",
        "image": sandbox.image or DEFAULT_IMAGE,
        "command": ["sh", "-c", _KEEP],
    }
    container["volumeMounts"] = [
        *user_container.get("volumeMounts", ()),
        {"name": "vf", "mountPath": PROGRAMS, **programs.mount},
    ]
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        **user_spec,
        "containers": [container],
        "volumes": [*user_spec.get("volumes", ()), {"name": "vf", **programs.volume}],
        "nodeSelector": {ARCHITECTURE: architecture, **user_spec.get("nodeSelector", {})},
        "restartPolicy": "Never",
        "activeDeadlineSeconds": sandbox.lifetime,
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "vf-", "labels": labels},
        "spec": spec,
    }


async def wait_until_running(kubectl: Kubectl, name: str, seconds: float) -> None:
    """Wait until a pod runs. That includes waiting for a node to have room for it."""
    deadline = time.monotonic() + seconds
    pause = 0.3
    while True:
        pod = await kubectl.json("get", "pod", name)
        status = pod["status"]
        if status["phase"] == "Running":
            return
        _check_reasons(status)
        if status["phase"] != "Pending" or time.monotonic() > deadline:
            raise vf.Fault("runtime", f"The pod is {status['phase']}. {status.get('message', '')}".strip())
        pause = min(1.3 * pause, 5)
        await asyncio.sleep(pause)


def _check_reasons(status: Mapping[str, Any]) -> None:
    """Raise a `Fault` if a pod's status gives a reason for which it will not start."""
    states = [status, *status.get("conditions", ())]
    for container in status.get("containerStatuses", ()):
        states += container["state"].values()
    for state in states:
        reason = state.get("reason")
        if reason in (*_PERMANENT, "ImagePullBackOff", "StartError"):
            raise vf.Fault("runtime", f"{reason}: {state.get('message', '')}", fatal=reason in _PERMANENT)
        if reason == "Unschedulable":
            notices.info("waiting for a node of the cluster to have room for a pod")
