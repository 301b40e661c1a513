"""A container for each episode, from Apptainer, as clusters have it."""

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pytest_vf as vf
from pytest_vf.extend import in_thread, notices, once
from pytest_vf_runtimes import cleanup
from pytest_vf_runtimes.stdio import StdioRuntime, refusal_of

DEFAULT_IMAGE = "python:3.12-slim"
_PASSED_ON = ("APPTAINERENV_", "SINGULARITYENV_", "APPTAINER_BIND", "SINGULARITY_BIND", "APPTAINER_MOUNT")


class Apptainer(StdioRuntime):
    launcher = "apptainer"
    scratch = "/tmp/.vf"
    _image: Path
    _folder: Path | None = None

    @classmethod
    def cannot_provide(cls, sandbox: vf.Sandbox) -> str | None:
        return refusal_of(sandbox, "dockerfile", "user", "services")

    async def prepare(self) -> vf.Platform:
        self._image = await once(_image_for, self.sandbox.image or DEFAULT_IMAGE)
        return await super().prepare()

    def host_env(self) -> Mapping[str, str]:
        """Even with --cleanenv it passes on proxy settings, which may hold a password."""
        env = super().host_env().items()
        return {
            name: value for name, value in env if not (name.startswith(_PASSED_ON) or "proxy" in name.lower())
        }

    def command(self, mounts: Mapping[str, Path]) -> list[str]:
        sandbox = self.sandbox
        cleanup.ensure_process()
        # On the host's disk, since Apptainer's own writable layer holds only 64 MB.
        self._folder = Path(tempfile.mkdtemp(prefix=cleanup.FOLDER_PREFIX))
        for name in ("work", "home"):
            (self._folder / name).mkdir()
        argv = [
            "apptainer",
            "--silent",
            "exec",
            "--containall",
            "--no-init",
            "--no-privs",
            "--writable-tmpfs",
        ]
        argv += ["--no-mount=cwd,hostfs,bind-paths", "--pwd=/", f"--workdir={self._folder}"]
        argv += [f"--home={self._folder / 'home'}:/home/agent"]
        argv += [] if sandbox.workdir else [f"--bind={self._folder / 'work'}:{self.workdir}"]
        argv += [] if sandbox.is_wired else ["--net", "--network=none"]
        limits = {
            "cpus": sandbox.cpus,
            "memory": sandbox.memory_mb and f"{sandbox.memory_mb}M",
            "pids-limit": sandbox.max_processes,
        }
        argv += [f"--{name}={value}" for name, value in limits.items() if value]
        return [
            *argv,
            *(f"--bind={source}:{inside}:ro" for inside, source in mounts.items()),
            str(self._image),
        ]

    async def stop(self) -> None:
        await super().stop()
        if self._folder:
            await in_thread(cleanup.remove_folder, self._folder)


def _image_for(name: str) -> Path:
    """A SIF file or a folder, or else a name to pull, by default from a Docker registry."""
    from filelock import FileLock
    from platformdirs import user_cache_path

    Apptainer.call("--version")
    if (own := Path(name).expanduser()).exists() or name.endswith(".sif"):
        return own.resolve()
    cached = user_cache_path("pytest-vf") / "images" / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.sif"
    with FileLock(f"{cached}.lock"):
        if not cached.exists():
            notices.info("pulling %s", name)
            source = name if "://" in name or name.startswith(("docker-", "oci")) else f"docker://{name}"
            Apptainer.call("build", "--force", draft := cached.with_suffix(".part"), source)
            draft.rename(cached)
    return cached
