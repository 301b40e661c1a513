"""Ready-made agent programs, each fetched once at a pinned version."""

import base64
import hashlib
import logging
import mimetypes
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from shlex import join, quote
from typing import Annotated, ClassVar

from pydantic import Field

import pytest_vf as vf
from pytest_vf.agents.files import Entry
from pytest_vf.agents.runtime import Platform
from pytest_vf.config.base import Table, validate
from pytest_vf.config.secrets import public_url
from pytest_vf.records.messages import split_data_url
from pytest_vf.threads import once

_LONGEST_VARIABLE = 30_000
_progress = logging.getLogger("pytest_vf.progress")


@dataclass(frozen=True, eq=False)
class Wheel:
    """A program that its makers publish inside a wheel."""

    package: str
    version: str
    sha256: Mapping[tuple[str, str], str]
    """Of that version, by system and machine."""
    folder: str
    """The part of the wheel to keep."""
    executable: str
    """The program's path within that."""


class Packaged(vf.Harness):
    runs_commands = True
    wheel: ClassVar[Wheel]

    version: Annotated[str, Field(pattern=r"^\d[\w.]*$")] | None = None
    path: Path | None = None
    """A copy of your own, built for the runtime's platform."""

    @classmethod
    def diagnose(cls, keys: Table) -> str:
        own = validate(cls, keys)
        if own.path:
            return f"your own copy, {_own_copy(own.path)}"
        version = own.version or cls.wheel.version
        if any(path.is_dir() for path in cache_folder().glob(f"{cls.wheel.package}-{version}-*")):
            return f"{cls.wheel.package} {version} is cached"
        return f"{cls.wheel.package} {version} will be fetched with pip on first use"

    async def install(self, platform: Platform) -> Path:
        if self.path is None:
            return await once(_fetch, self.wheel, self.version or self.wheel.version, platform)
        return await once(_own_copy, self.path)

    def executable(self, session: vf.Session) -> str:
        return f"{session.program}" if self.path else f"{session.program}/{self.wheel.executable}"


def image_files(message: vf.Message, stem: PurePosixPath) -> list[Entry]:
    """For a program that takes images by their paths."""
    files = []
    for number, url in enumerate(message.images):
        if (inline := split_data_url(url)) is None:
            raise vf.Fault("harness", "This agent takes an image only as a data: URL.")
        name = f"{stem.name}-{number}{mimetypes.guess_extension(inline[0]) or ''}"
        files.append(Entry(stem.with_name(name), base64.b64decode(inline[1])))
    return files


async def launch_with_texts(
    session: vf.Session, texts: Mapping[PurePosixPath, str], command: str, env: Mapping[str, str]
) -> None:
    """Write files first. Short ones travel in variables: a copy into a container takes 60 ms."""
    steps, carried = [], {}
    for number, (path, text) in enumerate(texts.items()):
        if len(text) > _LONGEST_VARIABLE or "\0" in text or not text.isascii():  # which a locale could alter
            await session.runtime.write(path, text)
        else:
            carried[name := f"VF_TEXT_{number}"] = text
            steps += [join(["mkdir", "-p", str(path.parent)]), f'printf %s "${name}" >{quote(str(path))}']
            steps += [f"unset {name}"]
    await session.launch(" && ".join([*steps, command]), {**env, **carried})


def _own_copy(path: Path) -> Path:
    if not (found := path.expanduser().resolve()).is_file():
        raise vf.Fault("harness", f"The harness's `path` is no file: {path}", fatal=True)
    return found


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("pytest-vf") / "programs"


def _fetch(wheel: Wheel, version: str, platform: Platform) -> Path:
    from filelock import FileLock

    target = cache_folder() / "-".join([wheel.package, version, *platform])
    try:
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{target}.lock"), tempfile.TemporaryDirectory(dir=target.parent) as temp:
                if not target.exists():
                    _progress.info("fetching %s %s", wheel.package, version)
                    _unpack(_download(wheel, version, platform, Path(temp)), wheel, Path(temp)).rename(target)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        problem = f"Cannot fetch {wheel.package} {version} for {' '.join(platform)}: {error}"
        raise vf.Fault(
            "harness", f"{problem}\nThe harness's `path` names a copy of your own.", fatal=True
        ) from None
    return target


def _download(wheel: Wheel, version: str, platform: Platform, temp: Path) -> Path:
    system, machine = platform
    tag = (
        f"manylinux_2_17_{machine}"
        if system == "linux"
        else f"macosx_14_0_{machine.replace('aarch64', 'arm64')}"
    )
    command = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--disable-pip-version-check",
        "--no-deps",
        "--retries=2",
    ]
    command += ["--only-binary=:all:", f"--platform={tag}", f"--dest={temp}", f"{wheel.package}=={version}"]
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
