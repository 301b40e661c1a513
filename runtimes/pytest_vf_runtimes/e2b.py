"""An E2B sandbox for each episode."""

import hashlib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import e2b
from filelock import FileLock
from platformdirs import user_cache_path
from pydantic import Field

import pytest_vf as vf
from pytest_vf.extend import Count, notices
from pytest_vf_runtimes.conventions import DEFAULT_IMAGE, short_hash
from pytest_vf_runtimes.remote import Remedy, RemoteRuntime, RemoteSettings
from pytest_vf_runtimes.remote.archives import UNPACK_UPLOADED, UPLOADED
from pytest_vf_runtimes.remote.ownership import MARK, Listed
from pytest_vf_runtimes.remote.streams import SdkStreams


class E2bSettings(RemoteSettings):
    lifetime: Count = Field(default=3600, exclude=True)  # the most that E2B's free plan allows


class E2b(RemoteRuntime):
    Settings = E2bSettings
    platform_name = "E2B"
    default_folders = ("/", "/root", "/home/user")
    stdout_is_text = True  # the SDK replaces bytes that are not UTF-8
    _sandbox: Any

    @classmethod
    def cannot_provide(cls, sandbox: vf.Sandbox) -> str | None:
        if sandbox.cpus and sandbox.cpus % 1:
            return "cannot give the task its cpus, which must be a whole number"
        return super().cannot_provide(sandbox)

    async def build(self, archive: Path | None) -> str:
        image = self.sandbox.image or DEFAULT_IMAGE
        dockerfile = self.sandbox.dockerfile
        notices.info("preparing %s on E2B", dockerfile or image)
        if dockerfile:  # E2B would start the image's command as it builds
            text = dockerfile.read_text(encoding="utf-8-sig") + "\nENTRYPOINT []\nCMD []\n"
            template = e2b.AsyncTemplate(dockerfile.parent).from_dockerfile(text)
            name = await self._build(template, text + _contents_of(dockerfile.parent))
        else:
            name = await self._build(e2b.AsyncTemplate().from_image(image), image)
        if archive:
            template = e2b.AsyncTemplate(archive.parent).from_template(name)
            template = template.copy(archive.name, UPLOADED, user="root")
            template = template.run_cmd(UNPACK_UPLOADED, user="root")
            name = await self._build(template, name + archive.name)
        return name

    async def _build(self, template: Any, identity: str) -> str:
        """Build a template and return its name. E2B caches the layers, so a second build is quick."""
        cpus = int(self.sandbox.cpus) if self.sandbox.cpus else None
        memory = self.sandbox.memory_mb
        name = "pytest-vf-" + short_hash(f"{identity} {cpus} {memory}")  # a template fixes its resources
        with FileLock(user_cache_path("pytest-vf") / "locks" / name):  # workers take turns with one name
            await e2b.AsyncTemplate.build(template, name, cpu_count=cpus, memory_mb=memory)
        return name

    async def create(self, built: str, labels: dict[str, str]) -> str:
        self._sandbox = await e2b.AsyncSandbox.create(
            built,
            timeout=self.sandbox.lifetime,
            metadata=labels,
            allow_internet_access=self.sandbox.is_wired,
            network={"allow_public_traffic": False},
        )
        return str(self._sandbox.sandbox_id)

    async def attach(self, sandbox_id: str, argv: Sequence[str]) -> SdkStreams:
        streams = SdkStreams(lambda data: self.retry_while_busy(lambda: command.send_stdin(data)))
        self.resources.push_async_callback(streams.close)
        command = await self._sandbox.commands.run(
            f"exec {shlex.join(argv)}",
            shell=["/bin/sh", "-c"],  # a login shell would reset the image's PATH
            user="root",
            background=True,
            stdin=True,
            timeout=0,
            retain_output=False,
            on_stdout=streams.add_base64,
            on_stderr=lambda text: streams.add("stderr", text.encode()),
        )
        self.resources.push_async_callback(command.disconnect)
        streams.end_with(command.wait())
        return streams

    async def remove(self, sandbox_id: str) -> None:
        await e2b.AsyncSandbox.kill(sandbox_id)

    async def listed(self) -> list[Listed]:
        pages = e2b.AsyncSandbox.list(e2b.SandboxQuery(metadata=MARK))
        found = []
        while pages.has_next:
            found += [Listed(one.sandbox_id, one.metadata) for one in await pages.next_items()]
        return found

    def remedy(self, error: Exception) -> Remedy:
        if isinstance(error, e2b.RateLimitException):
            return "wait"
        is_refused = getattr(error, "status_code", None) in (400, 402, 403)
        return "stop" if is_refused or isinstance(error, e2b.AuthenticationException) else "retry"


def _contents_of(folder: Path) -> str:
    """List a folder's files with their hashes, so that two branches of a project share no template."""
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    hashes = [
        (str(path.relative_to(folder)), hashlib.sha256(path.read_bytes()).hexdigest()) for path in files
    ]
    return repr(hashes)
