"""Agents that need Node or Python. Each is installed once, with its interpreter, in a movable folder."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import pytest_vf as vf
from pytest_vf.extend import in_thread, make_once, notices, once, public_url
from pytest_vf_harnesses.programs import Pinned, cache_folder

_INTERPRETERS = {"npm": ("nodejs=24",), "pip": ("python=3.12", "pip")}
_NO_INSTALLER = "It needs micromamba, mamba or conda on the PATH, to get its interpreter from conda-forge."


@dataclass(frozen=True)
class Bundle:
    """An agent that is published on npm or PyPI."""

    installer: Literal["npm", "pip"]
    package: str
    version: str
    tools: tuple[str, ...] = ()
    """Other programs that it needs from conda-forge."""
    companions: tuple[str, ...] = ()
    """Other packages on PyPI that must have the same version."""

    def folder(self, version: str) -> Path:
        name = self.package.strip("@").replace("/", "-")
        return cache_folder() / "-".join([name, version, *vf.Platform.of_host()])


class Bundled(Pinned):
    """A harness whose program is a `Bundle`. Its `path` names a conda environment that holds the agent."""

    bundle: ClassVar[Bundle]

    @classmethod
    def diagnose(cls, keys: dict[str, Any]) -> str:
        own = cls.from_config(keys)
        if own.path:
            return f"your own copy, {own.path}"
        version = own.version or cls.bundle.version
        name = f"{cls.bundle.package} {version}"
        if cls.bundle.folder(version).exists():
            return f"{name} is cached"
        if _conda() is None:
            raise vf.Fault("harness", _NO_INSTALLER)
        return f"{name} will be installed on first use"

    async def install(self, platform: vf.Platform) -> Path:
        if self.path:
            return await in_thread(self.path.expanduser().resolve)
        if platform != vf.Platform.of_host():
            problem = f"{self.bundle.package} can be installed only for this machine's own platform."
            raise vf.Fault("harness", f"{problem} The harness's `path` names a copy of your own.", fatal=True)
        return await once(install, self.bundle, self.version or self.bundle.version)

    def launcher(self, session: vf.Session, script: str) -> list[str]:
        """Return the command for a script of the bundle. Its own `#!` line names a path of the host."""
        folder = f"{session.program}/bin"
        if self.bundle.installer == "npm":
            return [f"{folder}/node", f"{folder}/{script}"]
        return [f"{folder}/python", "-I", f"{folder}/{script}"]


def install(bundle: Bundle, version: str) -> Path:
    """Return the cached folder of a bundle, installing it if need be."""
    try:
        return make_once(bundle.folder(version), lambda draft: _fill(draft, bundle, version))
    except OSError as error:
        raise vf.Fault("harness", f"Cannot install {bundle.package} {version}. {error}", fatal=True) from None


def _fill(prefix: Path, bundle: Bundle, version: str) -> None:
    notices.info("installing %s %s", bundle.package, version)
    conda = _conda()
    if conda is None:
        raise OSError(_NO_INSTALLER)
    packages = (*_INTERPRETERS[bundle.installer], *bundle.tools)
    channel = ("--override-channels", "-c", "conda-forge")
    _run(prefix, conda, "create", "--yes", "--prefix", prefix, *channel, *packages)
    if bundle.installer == "npm":
        options = ("--global", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", prefix)
        _run(prefix, "npm", "install", *options, f"{bundle.package}@{version}")
    else:
        pins = [f"{package}=={version}" for package in (bundle.package, *bundle.companions)]
        _run(prefix, "python", "-s", "-m", "pip", "install", *pins)
    for unused in ("include", "share/doc", "share/man"):
        shutil.rmtree(prefix / unused, ignore_errors=True)


def _conda() -> str | None:
    return shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")


def _run(prefix: Path, *command: str | Path) -> None:
    env = {
        **os.environ,
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}",
        "PYTHONPATH": "",
    }
    done = subprocess.run(command, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise OSError(public_url((done.stderr or done.stdout).strip()[-1000:]))
