"""Sandboxes on another machine, which are driven through the stdin and stdout of one process there."""

import asyncio
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from copy import copy
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field

import pytest_vf as vf
from pytest_vf.extend import Count, in_thread, notices, once, public_url
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.relay import Stdio
from pytest_vf_runtimes.remote import retrying
from pytest_vf_runtimes.remote.archives import PROGRAMS, archive_of, names_in_archive
from pytest_vf_runtimes.remote.client import SERVER, RemoteClient
from pytest_vf_runtimes.remote.dockerfiles import start_settings
from pytest_vf_runtimes.remote.labels import OWNER, Listed, labels_for
from pytest_vf_runtimes.stdio import refusal_of
from pytest_vf_runtimes.stdio.served import ServedRuntime

T = TypeVar("T")
Remedy = Literal["wait", "retry", "stop"]
DEFAULT_IMAGE = "python:3.12-slim"
ANSWER_SECONDS = 120
_TRIES = 3
_UNFIT_IMAGE = re.compile(r"python3: not found|has no user|does not start as root")


class RemoteSettings(vf.Sandbox):
    lifetime: Count = Field(default=4 * 3600, exclude=True)  # so that a resume may have a longer one
    """The seconds after which the platform ends a sandbox, whatever has become of its runner."""


class RemoteRuntime(ServedRuntime):
    """A subclass makes the platform's calls. Waits, retries, labels and clean-up are here."""

    Settings: ClassVar[type[RemoteSettings]] = RemoteSettings
    remote = True
    scratch = "/tmp/.vf"
    sandbox: RemoteSettings
    _command_client: RemoteClient

    platform_name: ClassVar[str]
    lacks: ClassVar[tuple[str, ...]] = ("services", "max_processes")
    """The settings of a sandbox that it cannot honour."""
    default_folders: ClassVar[tuple[str, ...]] = ("/",)
    """Where its processes start if it knows of no working folder in the image."""
    stdout_is_text: ClassVar[bool] = False

    def __init__(self, sandbox: vf.Sandbox) -> None:
        super().__init__(sandbox)
        self.held = AsyncExitStack()
        """What a subclass puts here is closed before the sandbox is removed."""
        self._creating: asyncio.Task[str] | None = None
        self._image_user: str | None = None
        self._uid = 0

    @abstractmethod
    async def build(self, archive: Path | None) -> Any:
        """Make what sandboxes start from: the image, with this archive unpacked in `PROGRAMS`."""

    @abstractmethod
    async def create(self, built: Any, labels: dict[str, str]) -> str:
        """Ask for a sandbox with the lifetime, resources and network of the settings, and give its id."""

    @abstractmethod
    async def attach(self, sandbox_id: str, argv: Sequence[str]) -> Stdio:
        """Wait until the sandbox is up, and start a process there that has no time limit."""

    @abstractmethod
    async def remove(self, sandbox_id: str) -> None:
        """It may be gone already."""

    @abstractmethod
    async def listed(self) -> list[Listed]:
        """The sandboxes that have the labels of `labels.MARK`."""

    @abstractmethod
    def remedy(self, error: Exception) -> Remedy:
        """`wait` for a quota or a rate limit, `stop` for what every other try would meet too."""

    @classmethod
    def cannot_provide(cls, sandbox: vf.Sandbox) -> str | None:
        return refusal_of(sandbox, *cls.lacks)

    async def prepare(self) -> vf.Platform:
        if refusal := self.cannot_provide(self.sandbox):  # as for a sandbox that `fresh` was given
            raise vf.Fault("runtime", f"{self.platform_name} {refusal}.")
        if self.sandbox.dockerfile:
            self._image_user, self.image_entrypoint = await in_thread(start_settings, self.sandbox.dockerfile)
        return vf.Platform("linux", "x86_64")

    async def start(self, programs: Sequence[Path] = ()) -> list[str]:
        archive = await once(archive_of, tuple(programs)) if programs else None
        key = self.sandbox.model_dump_json(exclude={"env", "network", "setup_network", "user", "workdir"})
        building = self.shared(f"{key} {archive} {self.edition()}", lambda helper: helper.build(archive))
        try:
            built = await asyncio.wait_for(building, seconds := self.sandbox.prepare_timeout)
        except TimeoutError:
            raise vf.Fault(
                "runtime", f"The image was not ready in {seconds} s. The limit is prepare_timeout."
            ) from None
        await self.start_from(built)
        return [f"{PROGRAMS}/{name}" for name in names_in_archive(programs)]

    def edition(self) -> str:
        """What was built is used for as long as this stays the same."""
        return ""

    async def start_from(self, built: Any) -> None:
        for attempt in range(1, _TRIES + 1):
            try:
                await self._try_to_start(built)
                return
            except Exception as error:
                is_fatal = error.fatal if isinstance(error, vf.Fault) else self.remedy(error) != "retry"
                if is_fatal or attempt == _TRIES:
                    raise self._fault("did not start a sandbox", error, is_fatal) from None
            with suppress(Exception):  # the cleanup process tries again
                await self.stop()
            await asyncio.sleep(attempt * retrying.FIRST_PAUSE)

    async def shared(self, key: str, work: Callable[[Self], Awaitable[T]]) -> T:
        """All the runtimes of this kind that pass this key share one call of `work`, which gets a helper."""
        result: T = await once(_do, _SharedWork(type(self), key, self.helper(), work))
        return result

    def helper(self, **settings: object) -> Self:
        """A sandbox for our own use, which needs `start_from` and `stop`."""
        other = type(self)(self.sandbox.model_copy(update={"user": None, "workdir": None, **settings}))
        other.run_name = self.run_name
        return other

    async def unpack(self, archive: Path, folder: str = PROGRAMS) -> None:
        """Send an archive through the relay, where the platform has no better way."""
        script = 'mkdir -p "$0" && exec tar -xzof - -C "$0"'
        tar = await self._command_client.spawn("/", ["sh", "-c", script, folder], {})
        with archive.open("rb") as file:
            while data := await in_thread(file.read, 1 << 20):
                await tar.write(data)
        if (result := await tar.communicate()).exit_code:
            raise vf.Fault("runtime", f"Cannot unpack the agent's program in the sandbox: {result.stderr}")

    def as_user(self, user: str | None) -> Self:
        if self._uid and user not in (None, self.sandbox.user, str(self._uid)):
            raise vf.Fault("runtime", f"The image does not start as root, so no command can run as {user}.")
        other = copy(self)
        other._user = user or self._image_user
        return other

    async def confirm_alive(self) -> None:
        try:
            await asyncio.wait_for(self._command_client.ping(), ANSWER_SECONDS)
        except TimeoutError:
            raise vf.Fault("runtime", f"The sandbox on {self.platform_name} has stopped answering.") from None

    async def stop(self) -> None:
        creating, self._creating = self._creating, None
        try:
            await self.held.aclose()
        finally:
            if creating:  # one that takes longer is left to the cleanup process
                await asyncio.wait([creating], timeout=10)
            if creating and not creating.cancel() and not creating.exception():
                await self.retry_while_busy(lambda: self.remove(creating.result()), ANSWER_SECONDS)
                self._count_for_cleanup(made=False)

    async def retry_while_busy(self, call: Callable[[], Awaitable[T]], seconds: float | None = None) -> T:
        """Call again for as long as the platform says to wait. Within a lifetime, every sandbox has ended."""
        means_wait = lambda error: self.remedy(error) == "wait"  # noqa: E731
        return await retrying.retry_while_busy(
            call, means_wait, self.platform_name, seconds or self.sandbox.lifetime
        )

    def diagnose(self) -> str:
        found = asyncio.run(self._ours())
        advice = ["`vf clean` removes those that are left over."] if found else []
        return "\n".join(
            [f"signed in, with {len(found) or 'no'} sandboxes of ours", *map(str, found), *advice]
        )

    def clean(self, everything: bool = False) -> list[str]:
        return asyncio.run(self._remove_all(lambda one: everything or one.is_left_over))

    def remove_those_of(self, owner: str) -> None:
        """For the cleanup process."""
        asyncio.run(self._remove_all(lambda one: one.labels.get(OWNER) == owner))

    async def _try_to_start(self, built: Any) -> None:
        sandbox = self.sandbox
        sandbox_id = await self.retry_while_busy(lambda: self._create(built))
        self.sandbox_id, self._user = sandbox_id, sandbox.user or self._image_user
        client = self._command_client = RemoteClient(
            await self.retry_while_busy(lambda: self.attach(sandbox_id, SERVER))
        )
        self.held.push_async_callback(client.close)
        order = {"user": self._user, "workdir": sandbox.workdir, "scratch": self.scratch}
        starting = client.start_server(
            **order, default_folders=self.default_folders, as_text=self.stdout_is_text
        )
        try:
            state = await asyncio.wait_for(starting, ANSWER_SECONDS)
        except vf.Fault:
            if _UNFIT_IMAGE.search(said := client.last_output):
                raise vf.Fault(
                    "runtime", f"An image needs sh, python3 and its user. {said}", fatal=True
                ) from None
            raise
        client.ending = (
            f"The sandbox {sandbox_id} on {self.platform_name} was lost. It was ended or cut off, ran out of "
            f"memory, or reached its `lifetime` of {sandbox.lifetime} s."
        )
        self.workdir = state["workdir"]
        self.image_workdir = state["image_workdir"]
        self._uid = state["uid"]
        if sandbox.image and not (sandbox.workdir or self.image_workdir) and self.default_folders != ("/",):
            notices.info(
                "%s ignores the WORKDIR of an image. If a task needs it, set workdir", self.platform_name
            )

    async def _create(self, built: Any) -> str:
        """If we are cancelled, the request goes on, so that `stop` learns what to remove."""
        self._count_for_cleanup(made=True)
        self._creating = asyncio.create_task(self.create(built, labels_for(self.run_name)))
        try:
            return await asyncio.shield(self._creating)
        except Exception as error:
            if self.remedy(error) != "retry":  # after any other failure, the sandbox may exist
                self._count_for_cleanup(made=False)
            raise

    def _count_for_cleanup(self, made: bool) -> None:
        settings = self.sandbox.model_dump(mode="json", exclude=set(vf.Sandbox.model_fields))
        cleanup.count(_remove_those_of, type(self).__module__, type(self).__qualname__, settings, made=made)

    async def _ours(self) -> list[Listed]:
        try:
            found = await asyncio.wait_for(self.retry_while_busy(self.listed), ANSWER_SECONDS)
        except Exception as error:
            raise self._fault("did not list its sandboxes", error) from None
        return [one for one in found if one.is_ours]

    async def _remove_all(self, is_chosen: Callable[[Listed], bool]) -> list[str]:
        at_once = asyncio.Semaphore(16)

        async def remove(one: Listed) -> str:
            if not is_chosen(one):
                return f"kept {one}"
            async with at_once:
                await self.retry_while_busy(lambda: self.remove(one.id), ANSWER_SECONDS)
            return f"removed {one}"

        results = await asyncio.gather(*map(remove, await self._ours()), return_exceptions=True)
        for error in (result for result in results if isinstance(result, Exception)):
            raise self._fault("did not remove a sandbox", error)
        return list(map(str, results))

    def _fault(self, what: str, error: Exception, fatal: bool = False) -> vf.Fault:
        cause = str(error) if isinstance(error, vf.Fault) else f"{type(error).__name__}: {error}"
        return vf.Fault(
            "runtime", public_url(f"{self.platform_name} {what}. {cause.strip(': ')}"), fatal=fatal
        )


@dataclass(frozen=True)
class _SharedWork:
    kind: type
    key: str
    helper: RemoteRuntime = field(compare=False)
    work: Callable[[Any], Awaitable[Any]] = field(compare=False)


def _do(shared: _SharedWork) -> Any:
    """On a thread and a loop of its own, so that it outlives the episode that asked first."""
    helper = shared.helper
    try:
        return asyncio.run(helper.retry_while_busy(lambda: shared.work(helper)))
    except vf.Fault:
        raise
    except Exception as error:
        raise helper._fault("could not be prepared", error, fatal=True) from None


def _remove_those_of(owner: str, module: str, name: str, settings: dict[str, Any]) -> None:
    kind = getattr(import_module(module), name)
    kind(kind.Settings(**settings)).remove_those_of(owner)
