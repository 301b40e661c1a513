"""Agents that need Node or Python. Each is installed once, with its interpreter, in a movable folder."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import pytest_vf as vf
from pytest_vf.extend import in_thread, notices, once, public_url
from pytest_vf_harnesses.programs import Pinned, cache_folder

_INTERPRETERS = {"npm": ("nodejs=24",), "pip": ("python=3.12", "pip")}
_NO_INSTALLER = "It needs micromamba, mamba or conda on the PATH, to get its interpreter from conda-forge."


@dataclass(frozen=True)
class Bundle:
    installer: Literal["npm", "pip"]
    package: str
    version: str
    tools: tuple[str, ...] = ()
    """More that it needs from conda-forge."""

    def folder(self, version: str) -> Path:
        return cache_folder() / "-".join(
            [self.package.strip("@").replace("/", "-"), version, *vf.Platform.of_host()]
        )


class Bundled(Pinned):
    """Its `path` is a conda environment that holds the agent."""

    bundle: ClassVar[Bundle]

    @classmethod
    def diagnose(cls, keys: dict[str, Any]) -> str:
        own = cls.from_config(keys)
        name = f"{cls.bundle.package} {(version := own.version or cls.bundle.version)}"
        if own.path or cls.bundle.folder(version).exists():
            return f"your own copy, {own.path}" if own.path else f"{name} is cached"
        if _conda() is None:
            raise vf.Fault("harness", _NO_INSTALLER)
        return f"{name} will be installed on first use"

    async def install(self, platform: vf.Platform) -> Path:
        if self.path:
            return await in_thread(Path.resolve, self.path)
        if platform != vf.Platform.of_host():
            problem = f"{self.bundle.package} can be installed only for this machine's own platform."
            raise vf.Fault("harness", f"{problem} The harness's `path` names a copy of your own.", fatal=True)
        return await once(install, self.bundle, self.version or self.bundle.version)

    def launcher(self, session: vf.Session, script: str) -> list[str]:
        """The start of a command for a program of the bundle, whose own first line names the host's path."""
        interpreter = ["node"] if self.bundle.installer == "npm" else ["python", "-I"]
        return [
            f"{session.program}/bin/{interpreter[0]}",
            *interpreter[1:],
            f"{session.program}/bin/{script}",
        ]


def install(bundle: Bundle, version: str) -> Path:
    from filelock import FileLock

    target = bundle.folder(version)
    with FileLock(f"{target}.lock"):
        if not target.exists():
            notices.info("installing %s %s", bundle.package, version)
            draft = target.with_name(f"{target.name}.part")
            shutil.rmtree(draft, ignore_errors=True)
            try:
                _fill(draft, bundle, version)
            except OSError as error:
                shutil.rmtree(draft, ignore_errors=True)  # it may be what filled the disk
                problem = f"Cannot install {bundle.package} {version}. {error}"
                raise vf.Fault("harness", problem, fatal=True) from None
            draft.rename(target)
    return target


def _fill(prefix: Path, bundle: Bundle, version: str) -> None:
    if (conda := _conda()) is None:
        raise OSError(_NO_INSTALLER)
    packages = (*_INTERPRETERS[bundle.installer], *bundle.tools)
    channel = ("--override-channels", "-c", "conda-forge")
    _run(prefix, conda, "create", "--yes", "--prefix", prefix, *channel, *packages)
    if bundle.installer == "npm":
        options = ("--global", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", prefix)
        _run(prefix, "npm", "install", *options, f"{bundle.package}@{version}")
    else:
        _run(prefix, "python", "-s", "-m", "pip", "install", f"{bundle.package}=={version}")
    for unused in ("include", "share/doc", "share/man"):
        shutil.rmtree(prefix / unused, ignore_errors=True)


def _conda() -> str | None:
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def _run(prefix: Path, *command: str | Path) -> None:
    env = {
        **os.environ,
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
        "PYTHONPATH": "",
    }
    done = subprocess.run(command, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise OSError(public_url((done.stderr or done.stdout).strip()[-1000:]))
