"""A Modal sandbox for each episode."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import modal
from modal import exception

import pytest_vf as vf
from pytest_vf.extend import notices
from pytest_vf_runtimes.conventions import DEFAULT_IMAGE
from pytest_vf_runtimes.remote import Remedy
from pytest_vf_runtimes.remote.archives import UNPACK_UPLOADED, UPLOADED
from pytest_vf_runtimes.remote.hosted import HostedRuntime
from pytest_vf_runtimes.remote.ownership import MARK, Listed
from pytest_vf_runtimes.remote.streams import SdkStreams

_APP = "pytest-vf"
# Modal ends a sandbox when its command does. The loop outlives an agent's `pkill sleep`.
_IDLE = ("sh", "-c", "while :; do sleep 3600; done")
_DISK_MB = 512 << 10  # every sandbox has this quota, and the SDK can ask for no other


class Modal(HostedRuntime):
    platform_name = "Modal"
    _sandbox: Any

    @classmethod
    def cannot_provide(cls, sandbox: vf.Sandbox) -> str | None:
        if (sandbox.storage_mb or 0) > _DISK_MB:
            return f"cannot give the task its storage_mb, which may be {_DISK_MB} at most"
        return super().cannot_provide(sandbox)

    async def build(self, archive: Path | None) -> Any:
        app = await modal.App.lookup.aio(_APP, create_if_missing=True)
        dockerfile = self.sandbox.dockerfile
        notices.info("preparing %s on Modal", dockerfile or self.sandbox.image or DEFAULT_IMAGE)
        if dockerfile:
            image = modal.Image.from_dockerfile(dockerfile, context_dir=dockerfile.parent)
        else:
            image = modal.Image.from_registry(self.sandbox.image or DEFAULT_IMAGE)
        image = image.entrypoint([])
        if archive:
            image = image.add_local_file(archive, UPLOADED, copy=True).run_commands(UNPACK_UPLOADED)
        return app, await image.build.aio(app)

    async def create(self, built: Any, labels: dict[str, str]) -> str:
        app, image = built
        # Modal refuses less than these.
        cpus = self.sandbox.cpus and max(self.sandbox.cpus, 0.125)
        memory = self.sandbox.memory_mb and max(self.sandbox.memory_mb, 128)
        self._sandbox = await modal.Sandbox.create.aio(
            *_IDLE,
            app=app,
            image=image,
            tags=labels,
            timeout=self.sandbox.lifetime,
            block_network=not self.sandbox.is_wired,
            cpu=(cpus, cpus) if cpus else None,  # a single number is a request, and no limit
            memory=(memory, memory) if memory else None,
        )
        return str(self._sandbox.object_id)

    async def attach(self, sandbox_id: str, argv: Sequence[str]) -> SdkStreams:
        self.resources.push_async_callback(self._sandbox.detach.aio)
        process = await self._sandbox.exec.aio("sh", "-c", 'exec "$@"', "sh", *argv, text=False)

        async def send(data: bytes) -> None:
            process.stdin.write(data)
            await self.retry_while_busy(process.stdin.drain.aio)

        streams = SdkStreams(send)
        self.resources.push_async_callback(streams.close)
        streams.follow(process.stdout, process.stderr)
        return streams

    async def remove(self, sandbox_id: str) -> None:
        with suppress(exception.NotFoundError):
            await modal.Sandbox.from_id(sandbox_id).terminate.aio()

    async def listed(self) -> list[Listed]:
        try:
            app = await modal.App.lookup.aio(_APP)
        except exception.NotFoundError:
            return []
        found = modal.Sandbox.list.aio(app_id=app.app_id, tags=MARK)
        return [Listed(one.object_id, await one.get_tags.aio()) async for one in found]

    def remedy(self, error: Exception) -> Remedy:
        if isinstance(error, exception.ResourceExhaustedError):
            return "wait"
        if isinstance(error, exception.ConflictError):  # it is a kind of InvalidError, but it passes
            return "retry"
        permanent = (exception.AuthError, exception.PermissionDeniedError, exception.InvalidError)
        return "stop" if isinstance(error, permanent) else "retry"
