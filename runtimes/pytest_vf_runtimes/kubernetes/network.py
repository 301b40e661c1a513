"""Closes the network of pods, and checks that the cluster really does so.

A cluster accepts a NetworkPolicy even if nothing in it enforces one.
"""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any

from pytest_vf.extend import notices
from pytest_vf_runtimes.kubernetes.kubectl import Kubectl, KubectlError
from pytest_vf_runtimes.remote import RemoteRuntime
from pytest_vf_runtimes.remote.ownership import MARK

LABEL = "pytest-vf-network"
LONGEST_WAIT = 20
_PORT = 8765
_LISTEN = f"import socket\ns = socket.create_server(('', {_PORT}))\nprint(flush=True)\nwhile 1: s.accept()"
_CONNECT = (
    f"import socket, sys\ns = socket.socket()\ns.settimeout(2)\nprint(s.connect_ex((sys.argv[1], {_PORT})))"
)
_ADVICE = 'Use a cluster that enforces NetworkPolicy, or allow all with runtimes.kubernetes.network="open".'
_PROBES = {"podSelector": {"matchLabels": {LABEL: "probe"}}}
_RULES = {
    "none": {},
    # So that the check also works in a namespace that denies all by default.
    "probe": {"ingress": [{"from": [{"podSelector": {"matchLabels": MARK}}]}], "egress": [{"to": [_PROBES]}]},
}


async def close_network(
    kubectl: Kubectl, start_pod: Callable[[str], Any], labels: Mapping[str, str]
) -> float | str:
    """Install the network policies, and test them with pods.

    Return the seconds for which a new pod could still connect, or else why its network cannot be trusted.
    `start_pod` takes a value of `LABEL`.
    """
    notices.info("checking that the cluster enforces network policies")
    for name, rules in _RULES.items():
        await _ensure_policy(kubectl, name, rules)
    for policy in (await kubectl.json("get", "networkpolicies"))["items"]:
        if policy["spec"].get("egress") and selects(policy["spec"].get("podSelector", {}), labels):
            problem = f"The NetworkPolicy {policy['metadata']['name']} would let our pods connect out."
            return f"{problem} Set runtimes.kubernetes.namespace to another one."
    async with AsyncExitStack() as pods:
        server = await pods.enter_async_context(start_pod("probe"))
        listener = await server.spawn(["python3", "-c", _LISTEN])
        await listener.read()  # it prints a line once it listens
        address = (await kubectl.json("get", "pod", server.sandbox_id))["status"]["podIP"]
        async with start_pod("probe") as control:
            if await _seconds_until(control, address, connects=True) is None:
                problem = "Two pods that may reach each other did not, so no network policy can be checked."
                return f"{problem} {_ADVICE}"
        closed = await pods.enter_async_context(start_pod("none"))
        delay = await _seconds_until(closed, address, connects=False)
        await server.confirm_alive()
    if delay is None:
        problem = "This cluster does not enforce network policies: a closed pod reached another one."
        return f"{problem} {_ADVICE}"
    return delay


async def _ensure_policy(kubectl: Kubectl, name: str, rules: Mapping[str, object]) -> None:
    """Create a policy unless it exists. An administrator may have made it, for users who may not."""
    spec = {"podSelector": {"matchLabels": {LABEL: name}}, "policyTypes": ["Ingress", "Egress"], **rules}
    metadata = {"name": f"pytest-vf-{name}", "labels": MARK}
    if not await kubectl("get", "networkpolicy", f"pytest-vf-{name}", "--ignore-not-found"):
        policy = {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "NetworkPolicy",
            "metadata": metadata,
            "spec": spec,
        }
        try:
            await kubectl("create", "--filename=-", given=policy)
        except KubectlError as error:
            if "(AlreadyExists)" not in str(error):  # by another worker
                raise


async def _seconds_until(pod: RemoteRuntime, address: str, *, connects: bool) -> float | None:
    """Return how long it takes until the pod does, or does not, reach the address. None means never."""
    start = time.monotonic()
    waited = 0.0
    while waited < LONGEST_WAIT:
        result = await pod.run(["python3", "-c", _CONNECT, address])
        has_connected = int(result.stdout) == 0
        if has_connected == connects:
            return waited
        await asyncio.sleep(0.5)
        waited = time.monotonic() - start
    return None


def selects(selector: Mapping[str, Any], labels: Mapping[str, str]) -> bool:
    """Whether a label selector of Kubernetes matches these labels."""

    def holds(key: str, operator: str, values: tuple[str, ...] = ()) -> bool:
        found = labels.get(key) in values if operator.endswith("In") else key in labels
        return found == (operator in ("In", "Exists"))

    matches = selector.get("matchLabels", {}).items() <= labels.items()
    return bool(matches) and all(holds(**term) for term in selector.get("matchExpressions", ()))
