"""A pod for each episode, on the cluster that kubectl names."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple, Self

import pytest_vf as vf
from pytest_vf.extend import notices, once
from pytest_vf_runtimes.conventions import PROGRAMS
from pytest_vf_runtimes.host_process import HostProcess
from pytest_vf_runtimes.kubernetes import network, pods
from pytest_vf_runtimes.kubernetes.kubectl import Kubectl, KubectlError
from pytest_vf_runtimes.kubernetes.pods import KubernetesSettings, Programs
from pytest_vf_runtimes.remote import Remedy, RemoteRuntime
from pytest_vf_runtimes.remote.ownership import MARK, Listed, labels_for


class Built(NamedTuple):
    """What a pod is made from."""

    programs: Programs = Programs()
    to_send: Path | None = None
    """The archive that each pod must be sent, where there is no volume for it."""
    network: str | None = None
    """The value of a helper pod's network label. An episode's pod has it from the sandbox's settings."""


class Kubernetes(RemoteRuntime):
    Settings = KubernetesSettings
    platform_name = "Kubernetes"
    lacks = (*RemoteRuntime.lacks, "dockerfile")
    sandbox: KubernetesSettings

    @property
    def kubectl(self) -> Kubectl:
        return Kubectl(self.sandbox.context, self.sandbox.namespace)

    async def prepare(self) -> vf.Platform:
        await super().prepare()
        return vf.Platform.named("linux", await self._architecture())

    async def build(self, archive: Path | None) -> Built:
        if not (archive and self.sandbox.volume_claim):
            return Built(to_send=archive)
        claim = {"persistentVolumeClaim": {"claimName": self.sandbox.volume_claim}}
        final = f"{PROGRAMS}/{archive.stem}"
        draft = f"{PROGRAMS}/.{token_hex(8)}"
        async with self._helper_pod(Built(Programs(claim), network="none")) as pod:
            if (await pod.run(["test", "-d", final])).exit_code:
                notices.info("copying the agent's program into the volume %s", self.sandbox.volume_claim)
                await pod.unpack(archive, draft)
                await pod.run(f"mv -T {draft} {final} || rm -r {draft}")  # another worker may have been first
        return Built(Programs(claim, {"subPath": archive.stem, "readOnly": True}))

    async def start_from(self, built: Built) -> None:
        delay = 0.0
        if not (self.sandbox.is_wired or built.network):
            delay = await self._policy_delay()
        await super().start_from(built)
        await asyncio.sleep(2 * delay)  # so that the policy holds before the first command runs
        if built.to_send:
            notices.info(
                "sending the agent's program to each pod; runtimes.kubernetes.volume_claim avoids that"
            )
            await self.unpack(built.to_send)

    async def create(self, built: Built, labels: dict[str, str]) -> str:
        labels[network.LABEL] = built.network or ("open" if self.sandbox.is_wired else "none")
        pod = pods.pod_of(self.sandbox, labels, built.programs, await self._architecture())
        return await self.kubectl("create", "--filename=-", "--output=jsonpath={.metadata.name}", given=pod)

    async def attach(self, sandbox_id: str, argv: Sequence[str]) -> HostProcess:
        seconds = self.sandbox.prepare_timeout or self.sandbox.lifetime
        await pods.wait_until_running(self.kubectl, sandbox_id, seconds)
        command = [*self.kubectl.command, "exec", "--stdin", "--container=main", sandbox_id, "--"]
        process = HostProcess([*command, *pods.HOLD_THE_POD, *argv], "/", os.environ, token_hex(8))
        self.resources.push_async_callback(process.close)
        self.resources.push_async_callback(process.communicate, 10)
        return process

    async def remove(self, sandbox_id: str) -> None:
        await self.kubectl("delete", "pod", sandbox_id, "--ignore-not-found", "--wait=false")

    async def listed(self) -> list[Listed]:
        selector = ",".join(f"{name}={value}" for name, value in MARK.items())
        listing = await self.kubectl.json("get", "pods", f"--selector={selector}")
        found = []
        for pod in listing["items"]:
            metadata = pod["metadata"]
            if "deletionTimestamp" not in metadata:
                has_ended = pod["status"]["phase"] in ("Succeeded", "Failed")
                found.append(Listed(metadata["name"], metadata["labels"], has_ended))
        return found

    def remedy(self, error: Exception) -> Remedy:
        if isinstance(error, vf.Fault):
            return "stop" if error.fatal else "retry"
        return error.remedy if isinstance(error, KubectlError) else "retry"

    async def _architecture(self) -> str:
        chosen: str | None = self.sandbox.pod.get("nodeSelector", {}).get(pods.ARCHITECTURE)
        return chosen or await once(_architecture_of, self.kubectl)

    async def _policy_delay(self) -> float:
        """Return how long the cluster takes to close a new pod's network. It is measured once."""
        key = self.sandbox.model_dump_json(include={"context", "namespace", "pod"})
        try:
            delay = await self.shared(key, Kubernetes._close_network)
        except vf.Fault:  # the check may have been made with another task's image, which is unfit
            delay = await self.shared(f"{key} {self.sandbox.image}", Kubernetes._close_network)
        if isinstance(delay, str):
            raise vf.Fault("runtime", delay, fatal=True)
        return delay

    async def _close_network(self) -> float | str:
        labels = labels_for(self.run_name) | {network.LABEL: "none"}
        return await network.close_network(
            self.kubectl, lambda name: self._helper_pod(Built(network=name)), labels
        )

    @asynccontextmanager
    async def _helper_pod(self, built: Built) -> AsyncIterator[Self]:
        pod = self.helper(cpus=None, memory_mb=None)
        try:
            await pod.start_from(built)
            yield pod
        finally:
            await pod.stop()


def _architecture_of(kubectl: Kubectl) -> str:
    """Return the architecture of the control plane, since most users may not list the nodes."""
    try:
        version = json.loads(kubectl.run("version", "--output=json"))
    except KubectlError as error:
        raise vf.Fault("runtime", f"kubectl cannot reach the cluster: {error}", fatal=True) from None
    return str(version["serverVersion"]["platform"].partition("/")[2])
