"""What a sandbox's pod is, and when it is up."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import pytest_vf as vf
from pytest_vf.extend import notices
from pytest_vf_runtimes.kubernetes.kubectl import Kubectl
from pytest_vf_runtimes.remote import DEFAULT_IMAGE, RemoteSettings
from pytest_vf_runtimes.remote.archives import PROGRAMS

ARCHITECTURE = "kubernetes.io/arch"
# The pod ends when the server lets go of this pipe, as it does when kubectl's connection closes.
_PIPE = "/dev/shm/vf-alive"
_KEEP = f"mkfifo {_PIPE} && read -r _ < {_PIPE}; exit 0"
HOLD_THE_POD = ("sh", "-c", f'until [ -p {_PIPE} ]; do sleep 0.1; done; exec "$@" 9> {_PIPE}', "sh")
_SMALL = {"cpu": "100m", "memory": "256Mi"}  # with no request, every pod would fit on one node
_LASTING = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError")


class KubernetesSettings(RemoteSettings):
    context: str | None = None
    namespace: str | None = None
    volume_claim: str | None = None
    """A PersistentVolumeClaim that keeps agent programs, so that they are not sent to each pod."""
    pod: dict[str, Any] = {}
    """More fields of the pod's spec. Those of its one container go under `containers`."""


class Programs(NamedTuple):
    """What a pod has at `PROGRAMS`."""

    volume: Mapping[str, object] = {"emptyDir": {}}
    mount: Mapping[str, object] = {}


def pod_of(
    sandbox: KubernetesSettings, labels: Mapping[str, str], programs: Programs, architecture: str
) -> object:
    limits = {"cpu": sandbox.cpus, "memory": sandbox.memory_mb and f"{sandbox.memory_mb}Mi"}
    limits = {name: str(value) for name, value in limits.items() if value}
    more = sandbox.pod
    [own] = sandbox.pod.get("containers", [{}])[:1]
    container: dict[str, Any] = {
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": _SMALL | limits, "limits": limits},
    }
    container |= {"securityContext": {"runAsUser": 0}} if sandbox.user else {}  # commands then change user
    container |= own | {
        "name": "main",
        "image": sandbox.image or DEFAULT_IMAGE,
        "command": ["sh", "-c", _KEEP],
    }
    container["volumeMounts"] = [
        *own.get("volumeMounts", ()),
        {"name": "vf", "mountPath": PROGRAMS, **programs.mount},
    ]
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        **more,
        "containers": [container],
        "volumes": [*more.get("volumes", ()), {"name": "vf", **programs.volume}],
        "nodeSelector": {ARCHITECTURE: architecture, **more.get("nodeSelector", {})},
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
    """A pod for which no node has room is waited for, like a quota."""
    deadline, pause = time.monotonic() + seconds, 0.3
    while (status := (await kubectl.json("get", "pod", name))["status"])["phase"] != "Running":
        states = (state for one in status.get("containerStatuses", ()) for state in one["state"].values())
        for state in (status, *status.get("conditions", ()), *states):
            reason = state.get("reason")
            message = state.get("message", "")
            if reason in (*_LASTING, "ImagePullBackOff", "StartError"):
                raise vf.Fault("runtime", f"{reason}: {message}", fatal=reason in _LASTING)
            if reason == "Unschedulable":
                notices.info("waiting for a node of the cluster to have room for a pod")
        if status["phase"] != "Pending" or time.monotonic() > deadline:
            raise vf.Fault("runtime", f"The pod is {status['phase']}. {status.get('message', '')}".strip())
        await asyncio.sleep(pause := min(1.3 * pause, 5))
