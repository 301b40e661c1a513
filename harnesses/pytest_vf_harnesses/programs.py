"""Ready-made agent programs, each fetched once at a pinned version."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

import pytest_vf as vf
from pytest_vf.extend import in_thread, make_once, notices, once, public_url


@dataclass(frozen=True, eq=False)
class Wheel:
    """A program that its makers publish inside a wheel."""

    package: str
    version: str
    sha256: Mapping[tuple[str, str], str]
    """The hashes of that version's wheels, by system and machine."""
    folder: str
    """The part of the wheel to keep."""
    executable: str
    """The program's path within that."""


class Pinned(vf.Harness):
    """A harness whose program is installed at a fixed version, unless the user names another."""

    runs_commands = True

    version: Annotated[str, Field(pattern=r"^\d[\w.]*$")] | None = None
    path: Path | None = None
    """A copy of your own, built for the runtime's platform."""


class Packaged(Pinned):
    """A harness whose program is a `Wheel`."""

    wheel: ClassVar[Wheel]

    @classmethod
    def diagnose(cls, keys: dict[str, Any]) -> str:
        own = cls.from_config(keys)
        if own.path:
            return f"your own copy, {_own_copy(own.path)}"
        version = own.version or cls.wheel.version
        if any(path.is_dir() for path in cache_folder().glob(f"{cls.wheel.package}-{version}-*")):
            return f"{cls.wheel.package} {version} is cached"
        return f"{cls.wheel.package} {version} will be fetched with pip on first use"

    async def install(self, platform: vf.Platform) -> Path:
        if self.path is None:
            return await once(_fetch, self.wheel, self.version or self.wheel.version, platform)
        return await in_thread(_own_copy, self.path)

    def executable(self, session: vf.Session) -> str:
        return f"{session.program}" if self.path else f"{session.program}/{self.wheel.executable}"


def _own_copy(path: Path) -> Path:
    found = path.expanduser().resolve()
    if not found.is_file():
        raise vf.Fault("harness", f"The harness's `path` is no file: {path}", fatal=True)
    return found


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("pytest-vf") / "programs"


def _fetch(wheel: Wheel, version: str, platform: vf.Platform) -> Path:
    """Return the cached folder of a wheel's program, downloading it if need be."""

    def fetch(draft: Path) -> None:
        notices.info("fetching %s %s", wheel.package, version)
        with tempfile.TemporaryDirectory(dir=draft.parent) as temp:
            downloaded = _download(wheel, version, platform, Path(temp))
            _unpack(downloaded, wheel, Path(temp)).rename(draft)

    try:
        return make_once(cache_folder() / "-".join([wheel.package, version, *platform]), fetch)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        problem = f"Cannot fetch {wheel.package} {version} for {' '.join(platform)}: {error}"
        advice = "The harness's `path` names a copy of your own."
        raise vf.Fault("harness", f"{problem}\n{advice}", fatal=True) from None


def _download(wheel: Wheel, version: str, platform: vf.Platform, temp: Path) -> Path:
    system, machine = platform
    tag = f"manylinux_2_17_{machine}"
    if system != "linux":
        tag = f"macosx_14_0_{machine.replace('aarch64', 'arm64')}"
    command = [sys.executable, "-m", "pip", "download", "--disable-pip-version-check", "--retries=2"]
    command += ["--no-deps", "--only-binary=:all:", f"--platform={tag}", f"--dest={temp}"]
    command += [f"{wheel.package}=={version}"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode:
        raise ValueError(public_url(done.stderr.strip().rpartition("\n")[2]))
    [path] = temp.glob("*.whl")
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if version == wheel.version and found != wheel.sha256.get(platform):
        raise ValueError(f"{path.name} does not have the pinned SHA-256")
    return path


def _unpack(path: Path, wheel: Wheel, temp: Path) -> Path:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.filename.startswith(f"{wheel.folder}/"):
                Path(archive.extract(member, temp)).chmod(0o755)
    if not shutil.which(temp / wheel.folder / wheel.executable):
        raise ValueError(f"{path.name} holds no {wheel.executable}")
    return temp / wheel.folder
