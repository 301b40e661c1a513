"""A Prime Intellect sandbox for each episode."""

import asyncio
import math
import shlex
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import prime_sandboxes as prime

from pytest_vf.extend import notices
from pytest_vf_runtimes.conventions import DEFAULT_IMAGE
from pytest_vf_runtimes.remote import Remedy
from pytest_vf_runtimes.remote.hosted import VM_MEMORY_MB, HostedRuntime
from pytest_vf_runtimes.remote.ownership import MARK, Listed
from pytest_vf_runtimes.remote.streams import SdkStreams

_CHECKPOINT_SECONDS = 24 * 3600
_DEFAULT_DISK_GB = 5
_clients: dict[asyncio.AbstractEventLoop, Any] = {}
_users: Counter[asyncio.AbstractEventLoop] = Counter()


class _NoRoomError(Exception):
    """Prime has accepted a sandbox, and has not placed it yet."""


class Prime(HostedRuntime):
    platform_name = "Prime"
    lacks = (*HostedRuntime.lacks, "dockerfile")
    is_vm = True

    async def build(self, archive: Path | None) -> dict[str, Any]:
        """Return the image, or else the checkpoint of a sandbox into which the programs were copied."""
        disk_gb = max(math.ceil((self.sandbox.storage_mb or 0) / 1024), _DEFAULT_DISK_GB)
        # A checkpoint keeps the size of its disk.
        image = {"docker_image": self.sandbox.image or DEFAULT_IMAGE, "disk_size_gb": disk_gb}
        if archive is None:
            return image
        notices.info("copying the agent's program into a checkpoint on Prime")
        first = self.helper(network="none")
        try:
            await first.start_from(image)
            await first.unpack(archive)
            await first.run("sync")
            async with _client() as client:
                checkpoint = await client.checkpoint(first.sandbox_id, ttl_seconds=_CHECKPOINT_SECONDS)
                await client.wait_for_checkpoint(checkpoint.id)
        finally:
            await first.stop()
        return {"checkpoint_id": checkpoint.id}

    def edition(self) -> str:
        return str(time.time() // (_CHECKPOINT_SECONDS / 2))

    async def create(self, built: dict[str, Any], labels: dict[str, str]) -> str:
        sandbox = self.sandbox
        request = prime.CreateSandboxRequest(
            name="pytest-vf",
            labels=_as_list(labels),
            timeout_minutes=math.ceil(sandbox.lifetime / 60),
            network_allowlist=None if sandbox.is_wired else [],
            cpu_cores=math.ceil(sandbox.cpus or 1),
            memory_gb=(sandbox.memory_mb or VM_MEMORY_MB) / 1024,
            **built,
        )
        async with _client() as client:
            return str((await client.create(request)).id)

    async def attach(self, sandbox_id: str, argv: Sequence[str]) -> SdkStreams:
        client = await self.resources.enter_async_context(_client())
        try:
            await client.wait_for_creation(sandbox_id)
        except prime.SandboxNotRunningError:  # the SDK waits for about two minutes
            if (await client.get(sandbox_id)).status == "PENDING":
                raise _NoRoomError("the sandbox is still pending") from None
            raise
        process = await client.open_process(sandbox_id, f"exec {shlex.join(argv)}", user="root")
        self.resources.push_async_callback(process.detach)
        streams = SdkStreams(lambda data: self.retry_while_busy(lambda: process.write_stdin(data)))
        self.resources.push_async_callback(streams.close)
        streams.follow(process.stdout, process.stderr)
        return streams

    async def remove(self, sandbox_id: str) -> None:
        async with _client() as client:
            try:
                await client.delete(sandbox_id)
            except prime.APIError as error:
                if not str(error).startswith("HTTP 404"):
                    raise

    async def listed(self) -> list[Listed]:
        found = []
        cursor = None
        async with _client() as client:
            while True:
                page = await client.list(labels=_as_list(MARK), exclude_terminated=True, cursor=cursor)
                found += [Listed(one.id, _as_dict(one.labels)) for one in page.sandboxes]
                if not (page.has_next and page.next_cursor):
                    return found
                cursor = page.next_cursor

    def remedy(self, error: Exception) -> Remedy:
        if isinstance(error, _NoRoomError):
            return "wait"
        text = str(error)  # the SDK's errors hold a status nowhere else
        if text.startswith(("HTTP 429", "HTTP 503")) or "RPC failed (resource_exhausted)" in text:
            return "wait"
        permanent = (prime.UnauthorizedError, prime.PaymentRequiredError, prime.SandboxImagePullError)
        is_refused = text.startswith(("HTTP 400", "HTTP 403", "HTTP 422", "No API key"))
        return "stop" if is_refused or isinstance(error, permanent) else "retry"


def _as_list(labels: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in labels.items()]


def _as_dict(labels: list[str]) -> dict[str, str]:
    parts = [label.partition("=") for label in labels]
    return {name: value for name, _, value in parts}


@asynccontextmanager
async def _client() -> AsyncIterator[Any]:
    """Lend the client that all sandboxes of this loop share, since it batches their requests."""
    loop = asyncio.get_running_loop()
    if loop not in _clients:
        _clients[loop] = prime.AsyncSandboxClient()
    _users[loop] += 1
    try:
        yield _clients[loop]
    finally:
        _users[loop] -= 1
        if not _users[loop]:
            del _users[loop]
            await _clients.pop(loop).aclose()
