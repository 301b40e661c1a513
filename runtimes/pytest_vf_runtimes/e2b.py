"""An E2B sandbox for each episode."""

import asyncio
import hashlib
import math
import re
import shlex
import tarfile
from collections.abc import Awaitable, Callable, Sequence
from glob import glob
from pathlib import Path
from typing import Any

import e2b
from filelock import FileLock
from platformdirs import user_cache_path
from pydantic import Field

import pytest_vf as vf
from pytest_vf.extend import Count, notices
from pytest_vf_runtimes.conventions import DEFAULT_IMAGE, short_hash
from pytest_vf_runtimes.remote import Remedy, retrying
from pytest_vf_runtimes.remote.archives import UNPACK_UPLOADED, UPLOADED
from pytest_vf_runtimes.remote.dockerfiles import last_stage
from pytest_vf_runtimes.remote.hosted import VM_MEMORY_MB, HostedRuntime, HostedSettings
from pytest_vf_runtimes.remote.image_config import ImageConfig
from pytest_vf_runtimes.remote.ownership import MARK, Listed
from pytest_vf_runtimes.remote.resuming import ResumableStreams

_FINAL = (
    e2b.CommandExitException,
    e2b.SandboxNotRunningException,
    e2b.NotFoundException,
    e2b.AuthenticationException,
)
"""The errors after which no new connection can reach the process."""
_IGNORED_FLAG = re.compile(r"(?:--\S+\s+)*--(exclude|parents|unpack)\b")


class E2bSettings(HostedSettings):
    lifetime: Count = Field(default=3600, exclude=True)  # the most that E2B's free plan allows


class E2b(HostedRuntime):
    Settings = E2bSettings
    platform_name = "E2B"
    is_vm = True
    _sandbox: Any

    async def build(self, archive: Path | None) -> str:
        image = self.sandbox.image or DEFAULT_IMAGE
        dockerfile = self.sandbox.dockerfile
        notices.info("preparing %s on E2B", dockerfile or image)
        if dockerfile:
            text = _as_docker_reads_it(dockerfile, self.base_config)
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
        sandbox = self.sandbox
        resources: dict[str, Any] = {
            "cpu_count": sandbox.cpus and (1 if sandbox.cpus <= 1 else _even(sandbox.cpus)),
            "memory_mb": max(_even(sandbox.memory_mb or VM_MEMORY_MB), 128),
            "min_free_disk_mb": sandbox.storage_mb,
        }
        name = "pytest-vf-" + short_hash(f"{identity} {resources}")  # a template fixes its resources
        with FileLock(user_cache_path("pytest-vf") / "locks" / name):  # workers take turns with one name
            await e2b.AsyncTemplate.build(template, name, **resources)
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

    async def attach(self, sandbox_id: str, argv: Sequence[str]) -> ResumableStreams:
        commands = self._sandbox.commands

        async def patiently(call: Callable[[], Awaitable[Any]]) -> Any:
            return await retrying.retry_while_cut(
                lambda: self.retry_while_busy(call), lambda error: isinstance(error, _FINAL)
            )

        async def follow(command: Any) -> None:
            while True:
                try:
                    await command.wait()
                    return
                except Exception as error:
                    if isinstance(error, _FINAL) or not streams.can_resume:
                        raise
                finally:
                    await command.disconnect()
                await asyncio.sleep(retrying.FIRST_PAUSE)
                command = await streams.resume(lambda: patiently(lambda: commands.connect(pid, **output)))

        streams = ResumableStreams(lambda data: patiently(lambda: commands.send_stdin(pid, data)))
        self.resources.push_async_callback(streams.close)
        output = {
            "timeout": 0,
            "retain_output": False,
            "on_stdout": streams.add_text,
            "on_stderr": lambda text: streams.add("stderr", text.encode()),
        }
        first = await commands.run(
            f"exec {shlex.join(argv)}",
            shell=["/bin/sh", "-c"],  # a login shell would run the image's profile
            user="root",
            background=True,
            stdin=True,
            **output,
        )
        pid = first.pid
        streams.end_with(follow(first))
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
        if isinstance(error, e2b.RateLimitException | e2b.ServiceBusyException):
            return "wait"
        is_refused = getattr(error, "status_code", None) in (400, 402, 403)
        return "stop" if is_refused or isinstance(error, e2b.AuthenticationException) else "retry"


def _even(amount: float) -> int:
    """Round up to an even number, as E2B demands of memory and of more than one CPU."""
    return 2 * math.ceil(amount / 2)


def _as_docker_reads_it(dockerfile: Path, base: ImageConfig) -> str:
    """Return a Dockerfile's text, with what Docker implies and E2B's SDK does not spelled out."""
    text = dockerfile.read_text(encoding="utf-8-sig")
    stage = last_stage(text)
    for word, value in stage.instructions:
        has_ignored_flag = word in ("COPY", "ADD") and _IGNORED_FLAG.match(value)
        has_other_shell = word == "SHELL" and not re.match(r'\[\s*"(\S*/)?(ba)?sh"', value)
        unpacks = word == "ADD" and _names_an_archive(value, dockerfile.parent)
        if has_ignored_flag or has_other_shell or unpacks:
            raise vf.Fault("runtime", f"E2B would not build `{word} {value}` as Docker does.", fatal=True)

    def with_value(found: re.Match[str]) -> str:
        value = stage.global_arguments.get(found[1])
        return found[0] if value is None else f"ARG {found[1]}={shlex.quote(value)}"

    # The SDK starts as root in `/` whatever the base says, and fills in no ARG from before FROM.
    start = f"FROM {stage.base}\nWORKDIR {shlex.quote(base.workdir or '/')}\nUSER {base.user or 'root'}"
    text = re.sub(r"(?im)^[ \t]*FROM\s(?:.*\\\n)*.*", lambda _: start, text, count=1)
    text = re.sub(r"(?im)^[ \t]*ARG[ \t]+(\w+)[ \t]*$", with_value, text)
    return text + "\nENTRYPOINT []\nCMD []\n"  # E2B would start the image's command as it builds


def _names_an_archive(arguments: str, folder: Path) -> bool:
    """Whether a source of an ADD is a tar archive, which Docker unpacks and E2B's SDK only copies."""
    sources = re.findall(r'[^\s",\[\]]+', arguments)[:-1]
    paths = [folder / name for source in sources for name in glob(source.lstrip("/"), root_dir=folder)]  # noqa: PTH207
    return any(path.is_file() and tarfile.is_tarfile(path) for path in paths)


def _contents_of(folder: Path) -> str:
    """List a folder's files with their hashes, so that two branches of a project share no template."""
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    hashes = [
        (str(path.relative_to(folder)), hashlib.sha256(path.read_bytes()).hexdigest()) for path in files
    ]
    return repr(hashes)
